#include "kernels/gpu/stream_order.h"

namespace qr::gpu {

Result<uint64_t> capture_id(Stream stream) {
  QR_GPU(StreamCaptureStatus) status{};
  unsigned long long id = 0;
  QR_TRY(check(QR_GPU(StreamGetCaptureInfo)(stream, &status, &id), "use this stream"));
  return status == QR_GPU(StreamCaptureStatusNone) ? 0 : id + 1;
}

Result<StreamOrder> StreamOrder::create(const Gpu& gpu) {
  StreamOrder order;
  order.eager_.event = QR_TRY(gpu.make_event());
  order.captured_.event = QR_TRY(gpu.make_event());
  return order;
}

Result<> StreamOrder::before_call(Stream stream) {
  capture_ = QR_TRY(capture_id(stream));
  // A new stream may get the handle of one that was destroyed with calls pending, though not
  // within one capture.
  stream_ = capture_ == 0 ? vendor::stream_id(stream) : reinterpret_cast<uintptr_t>(stream);
  const Chain& chain = capture_ == 0 ? eager_ : captured_;
  if (!chain.recorded || chain.capture != capture_ || (stream_ != 0 && chain.stream == stream_)) {
    return Ok{};
  }
  return check(QR_GPU(StreamWaitEvent)(stream, chain.event.get(), 0), "order two streams");
}

Result<> StreamOrder::after_call(Stream stream) {
  Chain& chain = capture_ == 0 ? eager_ : captured_;
  chain.capture = capture_;
  chain.stream = stream_;
  chain.recorded = true;
  return check(QR_GPU(EventRecord)(chain.event.get(), stream), "record an event");
}

}  // namespace qr::gpu

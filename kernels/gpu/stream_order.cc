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
  // The per-thread handle names another stream in each thread.
  if (stream == last_stream_ && stream == last_eager_stream_ && stream != QR_GPU(StreamPerThread)) {
    return Ok{};
  }
  const uint64_t capture = QR_TRY(capture_id(stream));
  const Chain& chain = chain_of(capture);
  if (!chain.recorded || chain.capture != capture) return Ok{};
  return check(QR_GPU(StreamWaitEvent)(stream, chain.event.get(), 0), "order two streams");
}

Result<> StreamOrder::after_call(Stream stream) {
  const uint64_t capture = QR_TRY(capture_id(stream));
  Chain& chain = chain_of(capture);
  chain.capture = capture;
  chain.recorded = true;
  last_stream_ = stream;
  if (capture == 0) last_eager_stream_ = stream;
  return check(QR_GPU(EventRecord)(chain.event.get(), stream), "record an event");
}

}  // namespace qr::gpu

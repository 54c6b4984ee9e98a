#include "kernels/gpu/host/stream_order.h"

#include "proto/base/error.h"

namespace qr::gpu {

Result<uint64_t> capture_id(Stream stream) {
  QR_GPU(StreamCaptureStatus) status{};
  unsigned long long id = 0;
  QR_TRY(check(QR_GPU(StreamGetCaptureInfo)(stream, &status, &id), "use this stream"));
  return status == QR_GPU(StreamCaptureStatusNone) ? 0 : id + 1;
}

Result<StreamOrder> StreamOrder::create(const Gpu& gpu, bool orders_graphs) {
  StreamOrder order;
  order.orders_graphs_ = orders_graphs;
  order.eager_.event = QR_TRY(gpu.make_event());
  order.captured_.event = QR_TRY(gpu.make_event());
  order.joined_ = QR_TRY(gpu.make_event());
  return order;
}

Result<> StreamOrder::before_call(Stream stream) {
  capture_ = QR_TRY(capture_id(stream));
  // Compare ids: a new stream may reuse the handle of one that was destroyed with calls pending.
  // Within one capture that cannot happen, so there the handle serves.
  stream_ = capture_ == 0 ? vendor::stream_id(stream) : reinterpret_cast<uintptr_t>(stream);
  const Chain& chain = capture_ == 0 ? eager_ : captured_;
  if (orders_graphs_ && chain.capture != capture_) {
    record_node_ = nullptr;
    return vendor::wait_in_graph(stream, eager_.event.get());
  }
  const bool may_follow_replay = orders_graphs_ && capture_ == 0 && captured_.recorded;
  const bool follows_other_stream =
      chain.recorded && chain.capture == capture_ && (stream_ == 0 || chain.stream != stream_);
  if (!may_follow_replay && !follows_other_stream) return Ok{};
  return check(QR_GPU(StreamWaitEvent)(stream, chain.event.get(), 0), "order two streams");
}

Result<> StreamOrder::after_call(Stream stream) {
  Chain& chain = capture_ == 0 ? eager_ : captured_;
  chain.capture = capture_;
  chain.stream = stream_;
  chain.recorded = true;
  if (orders_graphs_ && capture_ != 0) {
    QR_TRY(vendor::record_in_graph(stream, eager_.event.get(), record_node_));
  }
  return check(QR_GPU(EventRecord)(chain.event.get(), stream), "record an event");
}

Result<> StreamOrder::join(std::span<void* const> streams) const {
  if (streams.size() < 2) return Ok{};
  const auto follow = [&](void* waiting, void* awaited) -> Result<> {
    QR_TRY(check(QR_GPU(EventRecord)(joined_.get(), static_cast<Stream>(awaited)), "join streams"));
    return check(QR_GPU(StreamWaitEvent)(static_cast<Stream>(waiting), joined_.get(), 0),
                 "join streams");
  };
  const uint64_t capture = QR_TRY(capture_id(static_cast<Stream>(streams[0])));
  for (void* const stream : streams.subspan(1)) {
    if (QR_TRY(capture_id(static_cast<Stream>(stream))) == capture) continue;
    return error(Status::kInvalidArgument, "the streams are not all in the same graph capture");
  }
  for (void* const stream : streams.subspan(1)) QR_TRY(follow(streams[0], stream));
  for (void* const stream : streams.subspan(1)) QR_TRY(follow(stream, streams[0]));
  return Ok{};
}

Result<> StreamOrder::await_last_call() const {
  return check(QR_GPU(EventSynchronize)(eager_.event.get()), "finish its work");
}

}  // namespace qr::gpu

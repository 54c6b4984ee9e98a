// One channel of one flow: a thread block moves its pieces, for as long as the FIFO lets it.
#pragma once

#include "kernels/codec/numbers.h"
#include "kernels/gpu/algorithm/message_args.h"
#include "kernels/gpu/channel/fifo_channel.cuh"
#include "kernels/gpu/channel/waiter.cuh"
#include "kernels/gpu/device/span.cuh"

namespace qr::gpu {

QR_DEVICE void fill(std::byte* to, uint32_t size_bytes, uint64_t pattern) {
  QR_NO_UNROLL
  for (uint32_t at = threadIdx.x; pattern != 0 && at < size_bytes; at += kThreads)
    store_to(to + at, static_cast<uint8_t>(pattern >> at % 8 * 8));
}

// It is also the Diagnosis of its own wait. All threads of the block call alike, unless noted.
class MessageJob {
 public:
  enum class Outcome : uint8_t { kDone, kMoved, kStuck };

  QR_DEVICE MessageJob(const MessageArgs& args, uint32_t job)
      : args_(args),
        flow_(flow_of(args, job)),
        channel_(job - flow_.first_job),
        fifo_(flow_.own, flow_.peers, args.channels, channel_) {
    // Another block may have run this job last.
    const volatile Cursor& saved = flow_.state->cursors[channel_];
    at_ = {saved.steps, saved.ll_steps, saved.message, saved.round};
  }

  // Stops at a piece for which `polls` tries are not enough. With `admits_next`, the next kernel
  // may start once the last wait is over.
  QR_DEVICE Outcome run(uint32_t polls, bool admits_next) {
    const uint32_t first_step = at_.steps;
    polls_ = polls;
    admits_next_ = admits_next;
    bool is_done = true;
    QR_NO_UNROLL
    for (; find_piece(); ++at_.round, ++at_.steps) {
      const bool is_ll = message().piece_bytes == kLlPieceBytes;
      is_done = flow_.sends ? (is_ll ? send_ll() : send()) : (is_ll ? receive_ll() : receive());
      if (!is_done) break;
    }
    save(is_done);
    return is_done ? Outcome::kDone : at_.steps != first_step ? Outcome::kMoved : Outcome::kStuck;
  }

  // A replayed graph cannot check a status, so what has not arrived becomes NaN.
  QR_DEVICE void poison() {
    QR_NO_UNROLL
    for (; !flow_.sends && find_piece(); ++at_.round)
      fill(piece_data(), piece_bytes(), nan_pattern(message().header.dtype()));
    sync_block();
    save(true);
  }

  // ---- For one thread, while the job is stuck.

  QR_DEVICE bool has_arrived() const { return fifo_.header_unfenced(at_.steps).is_at(at_.steps); }

  // False if the group has failed.
  QR_DEVICE bool may_succeed(bool is_keeper, uint64_t since, uint64_t now) {
    if (has_failed_by_now(group())) return false;
    return !find_piece() ||
           may_still_succeed(*this, 1U << flow_.peer, flow_.state->stalls[channel_],
                             is_keeper || channel_ == 0, since, now);
  }

  QR_DEVICE const GroupView& group() const { return args_.group; }

  QR_DEVICE Suspects suspects() const {
    const uint32_t peer = 1U << flow_.peer;
    if (flow_.sends) return {fifo_.may_put(at_.steps) ? 0 : peer, 0};
    const Header theirs = fifo_.header_unfenced(at_.steps);
    if (!theirs.is_at(at_.steps)) return {peer, 0};
    return {0, is_expected(theirs) ? 0 : peer};
  }

  QR_DEVICE void describe(Failure& record) const {
    record.subject = Subject::kMessage;
    record.ours[0] = message().header.bits;
    record.theirs[0] = fifo_.header_unfenced(at_.steps).bits;
  }

 private:
  using Piece = Packet<1>[kKernelPieceBytes / kPassBytes];

  static QR_DEVICE const FlowView& flow_of(const MessageArgs& args, uint32_t job) {
    uint32_t flow = 0;
    QR_NO_UNROLL
    while (job >= args.flows[flow].end_job) ++flow;
    return args.flows[flow];
  }

  QR_DEVICE const MessageView& message() const {
    return args_.messages[flow_.first_message + at_.message];
  }
  QR_DEVICE uint32_t piece() const { return at_.round * args_.channels + channel_; }
  QR_DEVICE uint64_t piece_start() const { return uint64_t{piece()} * message().piece_bytes; }
  QR_DEVICE std::byte* piece_data() const { return message().data + piece_start(); }
  QR_DEVICE uint32_t piece_bytes() const {
    const uint64_t rest = message().header.size_bytes() - piece_start();
    return rest < message().piece_bytes ? static_cast<uint32_t>(rest) : message().piece_bytes;
  }
  QR_DEVICE Window slot(std::byte* start) const {
    return {start, round_up(piece_bytes(), kAtomBytes)};
  }
  QR_DEVICE bool is_expected(Header theirs) const {
    return theirs.bits == message().header.at(at_.steps).bits;
  }

  // Passes over the messages that have no more pieces for this channel. False after the last.
  QR_DEVICE bool find_piece() {
    QR_NO_UNROLL
    for (; flow_.first_message + at_.message < flow_.end_message; ++at_.message, at_.round = 0) {
      if (piece() < message().pieces) return true;
    }
    return false;
  }

  // Whether `is_ready` came to hold in every thread. A barrier. A header that differs counts as not
  // yet there, and the slow path reports it.
  template <class IsReady>
  QR_DEVICE bool await(IsReady is_ready) const {
    uint32_t polls = polls_;
    QR_NO_UNROLL
    while (polls != 0 && !is_ready()) --polls;
    if (!all_of_block(polls != 0)) return false;
    if (admits_next_ && piece() + args_.channels >= message().pieces &&
        flow_.first_message + at_.message + 1 == flow_.end_message) {
      admit_next_kernel();
    }
    return true;
  }
  QR_DEVICE bool await_room() const {
    return await([&] { return threadIdx.x != 0 || fifo_.may_put(at_.steps); });
  }

  QR_DEVICE bool send() const {
    Piece values;
    Span<>(piece_data(), piece_bytes()).load(threadIdx.x, values);
    if (!await_room()) return false;
    const Window to = slot(fifo_.outgoing(at_.steps));
    QR_UNROLL
    for (uint32_t i = 0; i < kKernelPieceBytes / kPassBytes; ++i)
      store<Sharing::kStaging>(to, i * kPassBytes + threadIdx.x * kAtomBytes, values[i].atom[0]);
    finish_own_accesses();
    sync_block();
    // The other warps load the next piece during its fence.
    if (threadIdx.x == kThreads - 1) fifo_.signal(at_.steps, message().header);
    return true;
  }

  QR_DEVICE bool receive() const {
    if (!await([&] { return threadIdx.x != 0 || is_expected(fifo_.header(at_.steps)); }))
      return false;
    const Window from = slot(fifo_.incoming(at_.steps));
    Piece values;
    QR_UNROLL
    for (uint32_t i = 0; i < kKernelPieceBytes / kPassBytes; ++i) {
      values[i].atom[0] =
          load<Sharing::kStaging, Atom>(from, i * kPassBytes + threadIdx.x * kAtomBytes);
    }
    Span<>(piece_data(), piece_bytes()).store(threadIdx.x, values);
    sync_block();
    if (threadIdx.x == kThreads - 1) fifo_.free_slots(at_.steps + 1);
    return true;
  }

  QR_DEVICE bool send_ll() {
    Packet<1> value[1];
    Span<>(piece_data(), piece_bytes()).load(threadIdx.x, value);
    if (!await_room()) return false;
    fifo_.put_flagged(at_.ll_steps++, value[0].atom[0]);
    if (threadIdx.x == kThreads - 1) fifo_.signal_unfenced(at_.steps, message().header);
    return true;
  }

  QR_DEVICE bool receive_ll() {
    Packet<1> value[1];
    const bool has_come = await([&] {
      const bool has_header = threadIdx.x != 0 || is_expected(fifo_.header_unfenced(at_.steps));
      return fifo_.get_flagged(at_.ll_steps, value[0].atom[0]) && has_header;
    });
    if (!has_come) return false;
    ++at_.ll_steps;
    if (threadIdx.x == kThreads - 1) fifo_.free_slots(at_.steps + 1);
    Span<>(piece_data(), piece_bytes()).store(threadIdx.x, value);
    return true;
  }

  // Every thread has read the old cursor, since each piece has a barrier.
  QR_DEVICE void save(bool is_done) const {
    if (threadIdx.x != 0) return;
    flow_.state->cursors[channel_] = {at_.steps, at_.ll_steps, is_done ? 0 : at_.message,
                                      is_done ? 0 : at_.round};
  }

  const MessageArgs& args_;
  const FlowView& flow_;
  const uint32_t channel_;
  const FifoChannel fifo_;
  Cursor at_{};
  uint32_t polls_ = 0;
  bool admits_next_ = false;
};

}  // namespace qr::gpu

#include "kernels/cpu/inline_calls.h"

#include <cstring>

#include "kernels/cpu/eager.h"
#include "kernels/cpu/float_mode.h"

namespace qr::cpu {
namespace {

template <class T>
Result<> post_value(Handshake& handshake, const T& value) {
  return handshake.post(reinterpret_cast<const std::byte*>(&value), sizeof value);
}

template <class T>
T value_of(const Handshake& handshake, int rank) {
  T value;
  std::memcpy(&value, handshake.data_of(rank), sizeof value);
  return value;
}

// What schedule.h asks of its peers. The handshake is completed in the first wait, so that sending
// the first tile overlaps it.
struct StepsAfter {
  bool wait(uint32_t) {
    outcome = handshake.complete();
    if (outcome) outcome = steps.wait();
    return outcome.has_value();
  }
  void signal() { steps.signal(); }

  Handshake& handshake;
  Steps& steps;
  Result<> outcome = Ok{};
};

}  // namespace

InlineCalls::InlineCalls(const Workspace& space, ControlBlock& control, SingleCopy single_copy)
    : space_(space),
      control_(control),
      fifos_(space.plan, space.staging, control),
      peer_memory_(fifos_, control.rank(), single_copy),
      helpers_(space.plan.tuning.blocks) {
  for (uint32_t thread = 0; thread < space.plan.tuning.blocks; ++thread)
    steps_.emplace_back(control, fifos_, thread, space.plan.first_counter);
}

Result<> InlineCalls::run(const EagerTask& task, const Signature& signature) {
  const uint64_t number = control_.own().calls;
  const auto tag = static_cast<uint32_t>(mix(eager_digest(signature), number) << 2 | kEagerTag);
  const EagerCall call{task, control_, fifos_, number, tag};
  return reduces(task.call.collective) ? reduce_eagerly(call) : copy_eagerly(call, peer_memory_);
}

template <class Body>
Result<> InlineCalls::declinable(Body body) {
  const uint64_t first_step = steps_[0].count();
  Result<> outcome = body();
  // Some ranks may have signalled a step before they learnt of it, so all count one.
  if (!outcome && outcome.error().status == Status::kDeclined && steps_[0].count() == first_step)
    steps_[0].signal();
  return outcome;
}

Result<> InlineCalls::run(const ShortCall& call, const std::byte* in, std::byte* out) {
  return declinable([&] { return run_short(call, in, out); });
}

Result<> InlineCalls::run(const ResolvedCall& resolved, const Task& task) {
  const bool declines = task.call.collective == Collective::kDecline;
  if (resolved.route.protocol == Protocol::kLl && !declines)
    return run(short_call(resolved, control_.rank(), control_.world()), task.in.data,
               task.out.data);
  return declinable([&] {
    Handshake handshake(meeting_, declines ? kDeclines : digest_of(resolved));
    return run_after(handshake, resolved, task);
  });
}

Result<> InlineCalls::run_after(Handshake& handshake, const ResolvedCall& resolved,
                                const Task& task) {
  const Route& route = resolved.route;
  if (task.call.collective == Collective::kDecline) {
    QR_TRY(handshake.post(nullptr, 0));
    return handshake.complete();
  }
  if (route.protocol == Protocol::kZeroCopy) return run_on_group_buffers(handshake, route, task);
  if (is_lossy(task.call.codec))
    return run_pipeline(handshake, route, task, QR_TRY(agree_on_scales(handshake, task)));
  if (resolved.heap_route != nullptr && peer_memory_.can_map()) {
    Pointers pointers;
    if (QR_TRY(map_heaps(handshake, task, pointers)))
      return run_zero_copy(*resolved.heap_route, task, pointers);
  } else {
    QR_TRY(handshake.post(nullptr, 0));
  }
  return run_pipeline(handshake, route, task);
}

Result<> InlineCalls::run_short(const ShortCall& resolved, const std::byte* in, std::byte* out) {
  Handshake handshake(meeting_, resolved.digest);
  QR_TRY(handshake.post(in, resolved.in_bytes));

  const Call& call = resolved.call;
  const Extent& own = resolved.own;
  const int world = control_.world();
  const size_t share_bytes = own.size_bytes;
  const auto reduce_into = [&](std::byte* to) {
    if (share_bytes == 0) return;
    std::array<const std::byte*, kMaxRanks> sources;
    for (int peer = 0; peer < world; ++peer) sources[peer] = handshake.data_of(peer) + own.offset;
    const DefaultFloatMode mode;
    Reducer(call, resolved.combiner, world)(Sources(sources).first(world),
                                            {{&to, 1}, Writes::kCached}, share_bytes);
  };
  const bool all_get_the_same =
      call.collective == Collective::kAllReduce || call.collective == Collective::kBarrier;
  if (all_get_the_same && world > kTeamRanks) {
    cpu::copy(out, QR_TRY(handshake.through_leader(reduce_into)), share_bytes);
    return Ok{};
  }
  QR_TRY(handshake.complete());
  if (out == nullptr) return Ok{};
  if (reduces(call.collective)) {
    reduce_into(out);
  } else if (gathers(call.collective)) {
    // The rank's own share comes first: in place, a peer's may overwrite it.
    each_rank(all_ranks(world), control_.rank() - 1, [&](int peer) {
      cpu::copy(out + peer * share_bytes, handshake.data_of(peer) + own.offset, share_bytes);
    });
  } else {
    cpu::copy(out, handshake.data_of(call.root), share_bytes);
  }
  return Ok{};
}

Result<> InlineCalls::run_on_group_buffers(Handshake& handshake, const Route& route,
                                           const Task& task) {
  using Offsets = std::array<uint64_t, 2>;
  const Offsets own{task.in.offset, task.out.offset};
  QR_TRY(post_value(handshake, own));
  QR_TRY(handshake.complete());
  Pointers pointers;
  for (int rank = 0; rank < control_.world(); ++rank) {
    const auto [in, out] = value_of<Offsets>(handshake, rank);
    pointers.in[rank] = task.in.parts[rank].get() + in;
    pointers.out[rank] = task.out.parts[rank].get() + out;
  }
  return run_zero_copy(route, task, pointers);
}

// All zero unless peers can use both in place.
InlineCalls::Places InlineCalls::places_in_heap(const Task& task) const {
  const size_t in_bytes = task.call.size_bytes() * task.prologue.layout.shares;
  const size_t out_bytes = task.call.size_bytes() * task.epilogue.layout.shares;
  const Places places{host_heap::locate(task.in.data, in_bytes),
                      host_heap::locate(task.out.data, out_bytes)};
  // A sharded call in place could overwrite input that peers have yet to read.
  const bool is_in_place = places.in.address < places.out.address + out_bytes &&
                           places.out.address < places.in.address + in_bytes;
  const bool suits = places.in.is_in_heap() && places.out.is_in_heap() &&
                     !(is_sharded(task.call.collective) && is_in_place);
  return suits ? places : Places{};
}

Result<bool> InlineCalls::map_heaps(Handshake& handshake, const Task& task, Pointers& pointers) {
  const Places own = places_in_heap(task);
  QR_TRY(post_value(handshake, own));
  if (!own.in.is_in_heap()) return false;
  QR_TRY(handshake.complete());
  for (int rank = 0; rank < control_.world(); ++rank) {
    if (!value_of<Places>(handshake, rank).in.is_in_heap()) return false;
  }
  for (int rank = 0; rank < control_.world(); ++rank) {
    const auto [in, out] = value_of<Places>(handshake, rank);
    const bool is_own = rank == control_.rank();
    pointers.in[rank] = is_own ? task.in.data : QR_TRY(peer_memory_.map(rank, in));
    pointers.out[rank] = is_own ? task.out.data : QR_TRY(peer_memory_.map(rank, out));
  }
  return true;
}

// The handshake was the entry barrier: all inputs are ready, and all outputs may be written.
Result<> InlineCalls::run_zero_copy(const Route& route, const Task& task,
                                    const Pointers& pointers) {
  // A peer that has aborted may already be reusing its buffers. So check before writing to them,
  // and again before trusting what was read.
  QR_TRY(control_.status());
  const auto work = [&](uint32_t thread) {
    const DefaultFloatMode mode;
    Pipeline(space_, task, route, control_.rank(), thread, 0)
        .run_zero_copy(pointers.in, pointers.out);
  };
  helpers_.run(route.blocks, std::cref(work));
  std::atomic_thread_fence(std::memory_order_acquire);
  QR_TRY(control_.status());
  steps_[0].signal();
  return steps_[0].wait();
}

// Empty unless all ranks have rows of one length. Peers have read this rank's last offer, since
// they did so before that call's first step.
Result<std::span<const float>> InlineCalls::agree_on_scales(Handshake& handshake,
                                                            const Task& task) {
  const DefaultFloatMode mode;
  if (task.row_length != 0) scales_.offer(task, control_.rank());
  QR_TRY(post_value(handshake, task.row_length));
  if (task.row_length == 0) return std::span<const float>();
  QR_TRY(handshake.complete());
  for (int rank = 0; rank < control_.world(); ++rank) {
    if (value_of<uint32_t>(handshake, rank) != task.row_length) return std::span<const float>();
  }
  return scales_.adopt(task.row_length);
}

Result<> InlineCalls::run_pipeline(Handshake& handshake, const Route& route, const Task& task,
                                   std::span<const float> scales) {
  if (route.blocks > 1) QR_TRY(handshake.complete());
  Result<> own = Ok{};
  std::atomic<bool> has_helper_failed = false;
  const auto work = [&](uint32_t thread) {
    const DefaultFloatMode mode;
    StepsAfter peers{handshake, steps_[thread]};
    const Pipeline pipeline(space_, task, route, control_.rank(), thread, peers.steps.count(),
                            scales);
    for (uint32_t step = 0; step < pipeline.steps() && pipeline.run_step(step, peers);) ++step;
    if (thread == 0) {
      own = std::move(peers.outcome);
    } else if (!peers.outcome) {
      has_helper_failed = true;
    }
  };
  helpers_.run(route.blocks, std::cref(work));
  return has_helper_failed ? control_.status() : own;
}

}  // namespace qr::cpu

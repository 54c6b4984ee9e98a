#include "client/core/repeats.h"

namespace qr::client {

void Repeats::remember(const qr_call& request, const ResolvedCall& resolved, int rank,
                       uint32_t world) {
  const Task& task = resolved.task;
  const bool has_combiner = task.combiner != nullptr;
  // A root's addresses have rules of their own, and arrays could change unseen.
  if (resolved.route.protocol != Protocol::kLl || !is_exchanged(task.call.collective) ||
      has_root(task.call.collective) || task.call.is_unequal ||
      (has_combiner && request.combiner->struct_size != sizeof(qr_combiner))) {
    return;
  }
  Known& known = known_[index_of(request)];
  known = {request,
           has_combiner ? *request.combiner : qr_combiner{},
           has_combiner ? *task.combiner : Combiner{},
           resolved.signature,
           short_call(resolved, rank, world),
           task.call.size_bytes() * task.call.out_shares(world)};
  known.request.struct_size = sizeof request;
  if (has_combiner) known.call.combiner = &known.combiner;
}

}  // namespace qr::client

// A call's exact reduction: one of the library's, or the caller's own.
#pragma once

#include "kernels/cpu/arithmetic.h"
#include "kernels/select/task.h"

namespace qr::cpu {

class Reducer {
 public:
  Reducer(const Call& call, const Combiner* combiner, uint32_t world)
      : dtype_(call.dtype), rule_{call.op, call.saturate, world}, combiner_(combiner) {}

  const Rule& rule() const { return rule_; }

  // For a result to which more ranks will be added: it neither divides nor saturates.
  Reducer partial() const {
    Reducer part = *this;
    part.rule_ = {rule_.op == Op::kAvg ? Op::kSum : rule_.op, false, rule_.world};
    return part;
  }

  void operator()(Sources sources, const Targets& targets, size_t size_bytes) const {
    if (combiner_ != nullptr) return combine(sources, targets, size_bytes);
    reduce_exact(dtype_, rule_, sources, targets, size_bytes / size_of(dtype_));
  }

 private:
  void combine(Sources sources, const Targets& targets, size_t size_bytes) const;

  Dtype dtype_;
  Rule rule_;
  const Combiner* combiner_;
};

}  // namespace qr::cpu

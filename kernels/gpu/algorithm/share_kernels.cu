#include "kernels/gpu/algorithm/direct.cuh"
#include "kernels/gpu/algorithm/select.cuh"

namespace qr::gpu {
namespace {

template <class Sum, class Link, class Shape, class Input = Sharded<true>>
const void* reduce_scatter() {
  return kernel_of<OneShot<Steps<Sum, Link, Shape, Input>, Exchange::kShares>>();
}

template <class Sum, class Input>
const void* general_reduce_scatter(Form form) {
  return form == Form::kWords ? reduce_scatter<Sum, WordLink, Shape<1, 2>, Input>()
                              : reduce_scatter<Sum, TileLink, Shape<2, 2>, Input>();
}

template <class Float>
const void* float_reduce_scatter(const KernelChoice& choice) {
  using Sum = FloatSum<Float, true>;
  if (!is_plain_sum(choice.rule) || choice.fusion != Fusion::kNone) {
    return general_reduce_scatter<FloatSum<Float>, Any>(choice.form);
  }
  if (choice.form == Form::kWords) return reduce_scatter<Sum, WordLink, Shape<1, 4>>();
  return choice.rule.world <= 2 ? reduce_scatter<Sum, TileLink, Shape<4, 2>>()
                                : reduce_scatter<Sum, TileLink, Shape<2, 4>>();
}

// These move bytes, whatever their type.
template <class Link, class Shape, uint32_t kWorld = 0>
const void* keeping(Collective collective) {
  using Gather = Steps<void, Link, Shape, Dense, Sharded<false>>;
  using AllToAll = Steps<void, Link, Shape, Uneven<true>, Uneven<false>>;
  return collective == Collective::kAllGather
             ? kernel_of<OneShot<Gather, Exchange::kInputs, false>, kWorld>()
             : kernel_of<OneShot<AllToAll, Exchange::kShares, false>, kWorld>();
}

const void* keeping(const KernelChoice& choice) {
  if (choice.rule.world == 2) {
    return choice.form == Form::kWords ? keeping<WordLink, Shape<1, 2>, 2>(choice.collective)
                                       : keeping<TileLink, Shape<4, 2>, 2>(choice.collective);
  }
  return choice.form == Form::kWords ? keeping<WordLink, Shape<1, 4>>(choice.collective)
                                     : keeping<TileLink, Shape<2, 4>>(choice.collective);
}

const void* broadcast(const KernelChoice& choice) {
  if (choice.form == Form::kWords)
    return kernel_of<OneShot<Steps<RootsValue, WordLink, Shape<1, 1>>>>();
  return either_algorithm<Steps<RootsValue, TileLink, Shape<8, 1>>, 0,
                          Steps<RootsValue, TileLink, Shape<2, 4>>>(choice);
}

}  // namespace

const void* share_kernel(const KernelChoice& choice) {
  if (choice.collective == Collective::kReduceScatter) {
    if (choice.form == Form::kDirect) return exact_kernel(choice);
    return by_type(
        choice.dtype, [&]<class Float>() { return float_reduce_scatter<Float>(choice); },
        [&]<class Sum>() { return general_reduce_scatter<Sum, Sharded<true>>(choice.form); });
  }
  if (choice.form == Form::kDirect) return kernel_of<Direct<void, Shape<8, 1>>>();
  return choice.collective == Collective::kBroadcast ? broadcast(choice) : keeping(choice);
}

}  // namespace qr::gpu

#include "kernels/gpu/algorithm/select.cuh"
#include "kernels/gpu/algorithm/zero_copy.cuh"

namespace qr::gpu {
namespace {

template <class Sum, class Link, class Shape, class Input = Sharded<true>>
const void* reduce_scatter() {
  return kernel_of<OneShot<Primitives<Sum, Link, Shape, Input>, Exchange::kShares>>();
}

template <class Sum, class Input>
const void* general_reduce_scatter(Protocol protocol) {
  return protocol == Protocol::kLl ? reduce_scatter<Sum, LlProtocol, Shape<1, 2>, Input>()
                                   : reduce_scatter<Sum, SimpleProtocol, Shape<2, 2>, Input>();
}

template <class Float>
const void* float_reduce_scatter(const KernelChoice& choice) {
  using Sum = FloatSum<Float, true>;
  if (!is_plain_sum(choice.rule) || choice.fusion != Fusion::kNone) {
    return general_reduce_scatter<FloatSum<Float>, Any>(choice.protocol);
  }
  if (choice.protocol == Protocol::kLl) return reduce_scatter<Sum, LlProtocol, Shape<1, 4>>();
  return choice.rule.world <= 2 ? reduce_scatter<Sum, SimpleProtocol, Shape<4, 2>>()
                                : reduce_scatter<Sum, SimpleProtocol, Shape<2, 4>>();
}

// These move bytes, whatever their type.
template <class Link, class Shape, uint32_t kWorld = 0>
const void* keeping(Collective collective) {
  using Gather = Primitives<void, Link, Shape, Dense, Sharded<false>>;
  using AllToAll = Primitives<void, Link, Shape, Uneven<true>, Uneven<false>>;
  return collective == Collective::kAllGather
             ? kernel_of<OneShot<Gather, Exchange::kInputs, false>, kWorld>()
             : kernel_of<OneShot<AllToAll, Exchange::kShares, false>, kWorld>();
}

const void* keeping(const KernelChoice& choice) {
  if (choice.rule.world == 2) {
    return choice.protocol == Protocol::kLl
               ? keeping<LlProtocol, Shape<1, 2>, 2>(choice.collective)
               : keeping<SimpleProtocol, Shape<4, 2>, 2>(choice.collective);
  }
  return choice.protocol == Protocol::kLl ? keeping<LlProtocol, Shape<1, 4>>(choice.collective)
                                          : keeping<SimpleProtocol, Shape<2, 4>>(choice.collective);
}

const void* broadcast(const KernelChoice& choice) {
  if (choice.protocol == Protocol::kLl)
    return kernel_of<OneShot<Primitives<RootsValue, LlProtocol, Shape<1, 1>>>>();
  return either_algorithm<Primitives<RootsValue, SimpleProtocol, Shape<8, 1>>, 0,
                          Primitives<RootsValue, SimpleProtocol, Shape<2, 4>>>(choice);
}

}  // namespace

const void* share_kernel(const KernelChoice& choice) {
  if (choice.collective == Collective::kReduceScatter) {
    if (choice.protocol == Protocol::kZeroCopy) return exact_kernel(choice);
    return by_type(
        choice.dtype, [&]<class Float>() { return float_reduce_scatter<Float>(choice); },
        [&]<class Sum>() { return general_reduce_scatter<Sum, Sharded<true>>(choice.protocol); });
  }
  if (choice.protocol == Protocol::kZeroCopy) return kernel_of<ZeroCopy<void, Shape<8, 1>>>();
  return choice.collective == Collective::kBroadcast ? broadcast(choice) : keeping(choice);
}

}  // namespace qr::gpu

#include "kernels/gpu/algorithm/select.cuh"
#include "kernels/gpu/algorithm/zero_copy.cuh"

namespace qr::gpu {
namespace {

template <class Sum, uint32_t kWorld, class Tiles, int kWordSources, class InPlace = Tiles,
          class End = Dense>
const void* select(const KernelChoice& choice) {
  if (choice.protocol == Protocol::kZeroCopy) return kernel_of<ZeroCopy<Sum, InPlace>, kWorld>();
  if (choice.protocol == Protocol::kLl) {
    return either_algorithm<Primitives<Sum, LlProtocol, Shape<1, kWordSources>, End, End>, kWorld>(
        choice);
  }
  return either_algorithm<Primitives<Sum, SimpleProtocol, Tiles, End, End>, kWorld>(choice);
}

template <class Sum, class End>
const void* select_general(const KernelChoice& choice) {
  return select<Sum, 0, Shape<2, 2>, 2, Shape<2, 2>, End>(choice);
}

// What models mostly ask for gets kernels of its own, which are short and keep more in flight.
template <class Float>
const void* select_float(const KernelChoice& choice) {
  using Sum = FloatSum<Float, true>;
  if (!is_plain_sum(choice.rule) || choice.fusion != Fusion::kNone) {
    return select_general<FloatSum<Float>, Any>(choice);
  }
  if (choice.rule.world == 2) return select<Sum, 2, Shape<4, 2>, 2>(choice);
  if (choice.rule.world == 4) return select<Sum, 4, Shape<2, 4>, 4, Shape<4, 2>>(choice);
  if (choice.rule.world == 8) return select<Sum, 8, Shape<1, 8>, 8>(choice);
  return select<Sum, 0, Shape<2, 4>, 4>(choice);
}

}  // namespace

const void* exact_kernel(const KernelChoice& choice) {
  return by_type(
      choice.dtype, [&]<class Float>() { return select_float<Float>(choice); },
      [&]<class Sum>() { return select_general<Sum, Dense>(choice); });
}

}  // namespace qr::gpu

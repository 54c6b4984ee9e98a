// The kernels of the Ordering tests, compiled from source with one fault. The linker keeps the
// first copy of each template, so these replace the sound ones.
#include "kernels/gpu/algorithm/instantiate.cuh"

namespace qr::gpu {

constexpr uint32_t row_for(Dtype dtype, Codec codec, Algorithm algorithm, Protocol protocol) {
  const Call call{.dtype = dtype, .codec = codec};
  const auto found = find_kernel(kernel_key(call, 2, algorithm, protocol, Fusion::kNone));
  return static_cast<uint32_t>(found.value_or(KernelId{}));
}

constexpr uint32_t integer_row(Algorithm algorithm, Protocol protocol) {
  return row_for(Dtype::kI32, Codec::kExact, algorithm, protocol);
}

template struct KernelOfRow<integer_row(Algorithm::kOneShot, Protocol::kSimple)>;
template struct KernelOfRow<integer_row(Algorithm::kTwoShot, Protocol::kSimple)>;
template struct KernelOfRow<integer_row(Algorithm::kTwoShot, Protocol::kZeroCopy)>;
#ifdef WITH_CODEC
template struct KernelOfRow<row_for(Dtype::kF16, Codec::kQ4, Algorithm::kOneShot,
                                    Protocol::kSimple)>;
#endif

}  // namespace qr::gpu

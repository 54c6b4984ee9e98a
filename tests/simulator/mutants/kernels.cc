// The kernels of the Ordering tests, compiled from source with one fault. The linker keeps the
// first copy of each template, so these replace the sound ones.
#include "kernels/gpu/algorithm/lossy_algorithm.cuh"
#include "kernels/gpu/algorithm/select.cuh"
#include "kernels/gpu/algorithm/zero_copy.cuh"

namespace qr::gpu {

using Sum = IntegerSum<int32_t>;
using Staged = Primitives<Sum, SimpleProtocol, Shape<2, 2>>;

template const void* kernel_of<OneShot<Staged>>();
template const void* kernel_of<TwoShot<Staged>>();
template const void* kernel_of<ZeroCopy<Sum, Shape<2, 2>>>();
#ifdef WITH_CODEC
template const void* kernel_of<LossyAlgorithm<Codec::kQ4, 2>>();
#endif

}  // namespace qr::gpu

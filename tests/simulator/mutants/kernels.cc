// The kernels of the Ordering tests, compiled from source with one fault. The linker keeps the
// first copy of each template, so these replace the sound ones.
#include "kernels/gpu/algorithm/direct.cuh"
#include "kernels/gpu/algorithm/lossy_steps.cuh"
#include "kernels/gpu/algorithm/select.cuh"

namespace qr::gpu {

using Sum = IntegerSum<int32_t>;
using Staged = Steps<Sum, TileLink, Shape<2, 2>>;

template const void* kernel_of<OneShot<Staged>>();
template const void* kernel_of<TwoShot<Staged>>();
template const void* kernel_of<Direct<Sum, Shape<2, 2>>>();
#ifdef WITH_CODEC
template const void* kernel_of<LossySteps<Codec::kQ4, 2>>();
#endif

}  // namespace qr::gpu

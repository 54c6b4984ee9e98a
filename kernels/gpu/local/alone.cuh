// Stand-alone kernels for the split-K sum and the permutation, over either loader of loaders.cuh.
#pragma once

#include "kernels/gpu/device/floats.cuh"
#include "kernels/gpu/device/loaders.cuh"
#include "kernels/gpu/local/local_kernels.h"

namespace qr::gpu {

// A grid-stride loop: cuts `size` into parts, and calls `body` with the start of each part that
// falls to this block.
template <class Body>
QR_DEVICE void each_part(uint64_t size, uint32_t part, Body body) {
  QR_NO_UNROLL
  for (uint64_t at = uint64_t{blockIdx.x} * part; at < size; at += uint64_t{gridDim.x} * part)
    body(at);
}

template <class Float, class Loader>
__global__ __launch_bounds__(kThreads) void sum_slabs_alone(QR_KERNEL_ARGUMENT(MoveArgs) args) {
  constexpr int kAtoms = Float::kValues / 4;
  await_previous_kernel();
  each_part(args.size_bytes, kSlabsBlockBytes, [&](uint64_t start) {
    SlabSum<kAtoms> sum;
    Loader::stream(
        args.prologue.slabs.count,
        [&](uint32_t slab, uint32_t atom) -> AtomSource {
          const uint64_t at = start * kAtoms + atom * kAtomBytes;
          return {args.from + slab * args.prologue.slabs.pitch_bytes + at,
                  at < args.size_bytes * kAtoms};
        },
        [&](uint32_t, const Packet<kAtoms>& packet) { sum.add(packet.atom); });
    const uint64_t at = start + threadIdx.x * kAtomBytes;
    if (at < args.size_bytes) store_to(args.to + at, sum.template round<Float>(args.saturate));
  });
}

// For aligned rows of whole atoms.
template <class Loader>
__global__ __launch_bounds__(kThreads) void permute_atoms(QR_KERNEL_ARGUMENT(Permutation) args) {
  constexpr uint32_t kPartAtoms = kPermuteBlockBytes / kAtomBytes;
  const uint64_t row_atoms = args.row_bytes / kAtomBytes;
  const uint64_t atoms = args.rows() * row_atoms;
  each_part(atoms, kPartAtoms, [&](uint64_t first) {
    Loader::stream(
        kPartAtoms / kThreads,
        [&](uint32_t tile, uint32_t atom) -> AtomSource {
          const uint64_t at = first + tile * kThreads + atom;
          const uint64_t from = args.source_of(at / row_atoms) * row_atoms + at % row_atoms;
          return {args.in + from * kAtomBytes, at < atoms};
        },
        [&](uint32_t tile, const Packet<1>& packet) {
          const uint64_t at = first + tile * kThreads + threadIdx.x;
          if (at < atoms) store_to(args.out + at * kAtomBytes, packet.atom[0]);
        });
  });
}

}  // namespace qr::gpu

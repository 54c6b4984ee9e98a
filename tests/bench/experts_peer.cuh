// Routing by NCCL, for bf16: an all-gather and a reduce-scatter as in vLLM, or all-to-alls with
// padding. Each way has the fewest permuting kernels that it can.
#pragma once

#include <cuda_bf16.h>
#include <nccl.h>

#include <stdexcept>

#include "client/tools/bench/platform.h"

namespace qr::bench {

inline constexpr unsigned kHidden = 7168;
inline constexpr unsigned kTopK = 8;
inline constexpr unsigned kExperts = 256;
inline constexpr unsigned kRowAtoms = kHidden * sizeof(nv_bfloat16) / sizeof(uint4);
inline constexpr unsigned kPartAtoms = 224;  // a block of the kernels that sum takes a quarter row

struct PeerView {
  unsigned rank, world, tokens, capacity;
  const uint4* in;
  const int* ids;
  const float* weights;
  uint4* out;
  uint4* rows;
  // For all ranks' tokens.
  uint4* arrived;
  uint4* leaving;
  int* all_ids;
  float* all_weights;
  int* row_of;
  int* counts;

  __device__ unsigned owner(int id) const { return id / (kExperts / world); }
  __device__ bool needs(unsigned token, unsigned peer) const {
    bool any = false;
    for (unsigned k = 0; k < kTopK; ++k) any |= owner(ids[token * kTopK + k]) == peer;
    return any;
  }
};

struct Sums {
  float values[8] = {};

  __device__ void add(const uint4& atom, float weight) {
    for (int i = 0; i < 8; ++i)
      values[i] += weight * float(reinterpret_cast<const nv_bfloat16*>(&atom)[i]);
  }
  __device__ uint4 rounded() const {
    uint4 atom;
    for (int i = 0; i < 8; ++i) reinterpret_cast<nv_bfloat16*>(&atom)[i] = values[i];
    return atom;
  }
};

// A block for each of all ranks' tokens, and a thread for each atom.
__global__ void permute(const PeerView view) {
  __shared__ int rows[kTopK];
  const unsigned token = blockIdx.x;
  int row = -1;
  if (threadIdx.x < kTopK) {
    const int id = view.all_ids[token * kTopK + threadIdx.x];
    const unsigned expert = id % (kExperts / view.world);
    if (view.owner(id) == view.rank)
      row = expert * view.capacity + atomicAdd(&view.counts[expert], 1);
    view.row_of[token * kTopK + threadIdx.x] = rows[threadIdx.x] = row;
  }
  if (!__syncthreads_or(row >= 0)) return;
  const uint4 atom = view.arrived[size_t{token} * kRowAtoms + threadIdx.x];
  for (const int to : rows) {
    if (to >= 0) view.rows[size_t(to) * kRowAtoms + threadIdx.x] = atom;
  }
}

// It also clears the counts for the next call.
__global__ void unpermute(const PeerView view, bool writes_zeros) {
  const unsigned token = blockIdx.x;
  const unsigned at = blockIdx.y * kPartAtoms + threadIdx.x;
  if (token == 0 && at < kExperts) view.counts[at] = 0;
  uint4 atoms[kTopK];
  int rows[kTopK];
  for (unsigned k = 0; k < kTopK; ++k) {
    rows[k] = view.row_of[token * kTopK + k];
    if (rows[k] >= 0) atoms[k] = view.rows[size_t(rows[k]) * kRowAtoms + at];
  }
  Sums sums;
  for (unsigned k = 0; k < kTopK; ++k) {
    if (rows[k] >= 0) sums.add(atoms[k], view.all_weights[token * kTopK + k]);
    writes_zeros |= rows[k] >= 0;
  }
  if (writes_zeros) view.leaving[size_t{token} * kRowAtoms + at] = sums.rounded();
}

__global__ void pad(const PeerView view) {
  const unsigned at = blockIdx.y * kPartAtoms + threadIdx.x;
  const uint4 atom = view.in[size_t{blockIdx.x} * kRowAtoms + at];
  for (unsigned peer = 0; peer < view.world; ++peer) {
    if (view.needs(blockIdx.x, peer))
      view.leaving[(size_t{peer} * view.tokens + blockIdx.x) * kRowAtoms + at] = atom;
  }
}

__global__ void sum_ranks(const PeerView view) {
  const unsigned at = blockIdx.y * kPartAtoms + threadIdx.x;
  Sums sums;
  for (unsigned peer = 0; peer < view.world; ++peer) {
    if (view.needs(blockIdx.x, peer))
      sums.add(view.arrived[(size_t{peer} * view.tokens + blockIdx.x) * kRowAtoms + at], 1);
  }
  view.out[size_t{blockIdx.x} * kRowAtoms + at] = sums.rounded();
}

inline void must(ncclResult_t code) {
  if (code != ncclSuccess) throw std::runtime_error(ncclGetLastError(nullptr));
}

inline void route_by_nccl(const PeerView& view, bool pads, ncclComm_t comm, cudaStream_t stream) {
  const size_t values = size_t{view.tokens} * kHidden;
  const dim3 own(view.tokens, kRowAtoms / kPartAtoms);
  if (pads) pad<<<own, kPartAtoms, 0, stream>>>(view);
  must(ncclGroupStart());
  must(pads ? ncclAlltoAll(view.leaving, view.arrived, values, ncclBfloat16, comm, stream)
            : ncclAllGather(view.in, view.arrived, values, ncclBfloat16, comm, stream));
  must(ncclAllGather(view.ids, view.all_ids, view.tokens * kTopK, ncclInt32, comm, stream));
  must(ncclAllGather(view.weights, view.all_weights, view.tokens * kTopK, ncclFloat32, comm,
                     stream));
  must(ncclGroupEnd());
  permute<<<view.world * view.tokens, kRowAtoms, 0, stream>>>(view);
  unpermute<<<dim3(view.world * view.tokens, own.y), kPartAtoms, 0, stream>>>(view, !pads);
  if (!pads)
    return must(
        ncclReduceScatter(view.leaving, view.out, values, ncclBfloat16, ncclSum, comm, stream));
  must(ncclAlltoAll(view.leaving, view.arrived, values, ncclBfloat16, comm, stream));
  sum_ranks<<<own, kPartAtoms, 0, stream>>>(view);
}

}  // namespace qr::bench

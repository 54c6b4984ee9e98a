// The bytes of each collective, for the report: this rank's larger buffer, and in an all-to-all its
// receive buffer. Each takes the arguments of a call that has succeeded, and reads only those that
// MPI has read on this rank.
#pragma once

#include <mpi.h>

#include <cstdint>
#include <functional>
#include <numeric>

namespace qr::mpi::sizes {

uint64_t bytes_of(MPI_Count count, MPI_Datatype type);
// How many ranks a rank receives from.
int peers(MPI_Comm comm);
int neighbors(MPI_Comm comm);
int local_ranks(MPI_Comm comm);
bool is_root(int root, MPI_Comm comm);

template <class Count>
MPI_Count total(const Count* counts, int ranks) {
  return std::accumulate(counts, counts + ranks, MPI_Count{0});
}

// On an inter-communicator, the other ranks of the root's side take no part.
inline uint64_t beside_root(MPI_Count count, MPI_Datatype type, int root) {
  return root == MPI_PROC_NULL ? 0 : bytes_of(count, type);
}

inline uint64_t nothing(MPI_Comm) { return 0; }

uint64_t broadcast(auto, MPI_Count count, MPI_Datatype type, int root, MPI_Comm) {
  return beside_root(count, type, root);
}

uint64_t reduce(auto, auto, MPI_Count count, MPI_Datatype type, MPI_Op, int root, MPI_Comm) {
  return beside_root(count, type, root);
}

uint64_t reduced(auto, auto, MPI_Count count, MPI_Datatype type, MPI_Op, MPI_Comm) {
  return bytes_of(count, type);
}

uint64_t reduce_scatter(auto, auto, MPI_Count count, MPI_Datatype type, MPI_Op, MPI_Comm comm) {
  return bytes_of(count * local_ranks(comm), type);
}

uint64_t reduce_scatter_v(auto, auto, const auto* counts, MPI_Datatype type, MPI_Op,
                          MPI_Comm comm) {
  return bytes_of(total(counts, local_ranks(comm)), type);
}

uint64_t gather(auto, MPI_Count own_count, MPI_Datatype own_type, auto, MPI_Count count,
                MPI_Datatype type, int root, MPI_Comm comm) {
  return is_root(root, comm) ? bytes_of(count * peers(comm), type)
                             : beside_root(own_count, own_type, root);
}

uint64_t gather_v(auto, MPI_Count own_count, MPI_Datatype own_type, auto, const auto* counts, auto,
                  MPI_Datatype type, int root, MPI_Comm comm) {
  return is_root(root, comm) ? bytes_of(total(counts, peers(comm)), type)
                             : beside_root(own_count, own_type, root);
}

uint64_t scatter(auto all, MPI_Count count, MPI_Datatype type, auto own, MPI_Count own_count,
                 MPI_Datatype own_type, int root, MPI_Comm comm) {
  return gather(own, own_count, own_type, all, count, type, root, comm);
}

uint64_t scatter_v(auto all, const auto* counts, auto offsets, MPI_Datatype type, auto own,
                   MPI_Count own_count, MPI_Datatype own_type, int root, MPI_Comm comm) {
  return gather_v(own, own_count, own_type, all, counts, offsets, type, root, comm);
}

template <auto kSources>
uint64_t from_each(auto, auto, auto, auto, MPI_Count count, MPI_Datatype type, MPI_Comm comm) {
  return bytes_of(count * kSources(comm), type);
}

template <auto kSources>
uint64_t all_gather_v(auto, auto, auto, auto, const auto* counts, auto, MPI_Datatype type,
                      MPI_Comm comm) {
  return bytes_of(total(counts, kSources(comm)), type);
}

template <auto kSources>
uint64_t all_to_all_v(auto, auto, auto, auto, auto, const auto* counts, auto, MPI_Datatype type,
                      MPI_Comm comm) {
  return bytes_of(total(counts, kSources(comm)), type);
}

template <auto kSources>
uint64_t all_to_all_w(auto, auto, auto, auto, auto, const auto* counts, auto,
                      const MPI_Datatype* types, MPI_Comm comm) {
  return std::inner_product(counts, counts + kSources(comm), types, uint64_t{0}, std::plus<>(),
                            bytes_of);
}

}  // namespace qr::mpi::sizes

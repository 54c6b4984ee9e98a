// What the files of the test program share.
#pragma once

#include <mpi.h>

#include <cstdio>
#include <string>

inline int rank_in(MPI_Comm comm = MPI_COMM_WORLD) {
  int rank = 0;
  MPI_Comm_rank(comm, &rank);
  return rank;
}

inline int size_of(MPI_Comm comm = MPI_COMM_WORLD) {
  int size = 0;
  MPI_Comm_size(comm, &size);
  return size;
}

inline void expect(bool holds, const std::string& what) {
  if (holds) return;
  (void)std::fprintf(stderr, "rank %d: wrong: %s\n", rank_in(), what.c_str());
  MPI_Abort(MPI_COMM_WORLD, 1);
}

void tolerated_calls();
void erroneous_calls();
void barrier_while_freeing();
void many_barriers();
void failure_after_finalize();

// Makes seeded calls twice, as MPI_ and as PMPI_ functions, and compares every byte.
void random_calls(bool on_gpu);

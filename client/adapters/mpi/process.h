// State that all communicators of this process share: its daemon and its one warning.
#pragma once

#include <cstdint>
#include <string>

namespace qr::mpi {

// Call before MPI starts. Exits if the program's MPI is not the one that this library was built for
// (Open MPI or MPICH).
void check_mpi_kind();
// Call after MPI has started. Agrees with all of MPI_COMM_WORLD on whether qreduce can be used.
void agree_on_daemons(int world_rank);

inline constexpr const char* kSingleCopyVariable = "QREDUCE_SINGLE_COPY";

// The id of this process's daemon, or 0 if it has none or has given up.
uint64_t daemon_id();
// Falls back to plain MPI for new communicators: daemon_id() becomes 0. The first call prints its
// `warning`, unless that is empty.
void give_up(const std::string& warning);
void warn(const std::string& warning);

}  // namespace qr::mpi

// What holds for all communicators of this process: its daemon, its warning and its report.
#pragma once

#include <string>

#include "client/adapters/mpi/request.h"

namespace qr::mpi {

// Before MPI starts: exits if it is not the kind that this library was built for.
void check_mpi_kind();
// After MPI has started: finds out with all of MPI_COMM_WORLD whether qreduce can be used.
void agree_on_daemons();

// 0 if this process makes no more groups.
uint64_t daemon_id();
// From now on daemon_id() is 0. The first `warning` that is not empty is printed.
void give_up(const std::string& warning);
void warn(const std::string& warning);

void count_call(Way way);
// If QREDUCE_MPI_REPORT asks for it.
void print_report();

}  // namespace qr::mpi

#include "client/adapters/mpi/process.h"

#include <mpi.h>

#include <array>
#include <atomic>
#include <chrono>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <string_view>
#include <thread>

#include "qreduce.hpp"

namespace qr::mpi {
namespace {

using namespace std::chrono_literals;

// Counted in naps and not by a clock, so that time for which the job is suspended is left out.
constexpr auto kAllStartWithin = 60s;
constexpr auto kNap = 500us;

std::atomic<bool> has_given_up;

struct Probe {
  uint64_t id = 0;
  std::string problem;
};

const Probe& probe() {
  static const Probe& found = *[] {
    auto* const result = new Probe;
    if (qr_daemon_probe(nullptr, &result->id) != QR_OK) result->problem = qr_last_error();
    return result;
  }();
  return found;
}

}  // namespace

void check_mpi_kind() {
  // MPICH's version string may be this long, whichever MPI's header we were built with.
  std::array<char, 8192> version{};
  int length = 0;
  PMPI_Get_library_version(version.data(), &length);
  const bool runs_open_mpi = std::string_view(version.data()).find("Open MPI") != std::string::npos;
#ifdef OPEN_MPI
  if (runs_open_mpi) return;
#else
  if (!runs_open_mpi) return;
#endif
  warn(std::string("this libqreduce_mpi.so was built for ") +
       (runs_open_mpi ? "MPICH, and the program uses Open MPI"
                      : "Open MPI, and the program uses another MPI") +
       "; build it with the program's MPI");
  std::_Exit(EXIT_FAILURE);
}

void agree_on_daemons(int world_rank) {
  int first_without = probe().id == 0 ? world_rank : INT_MAX;
  MPI_Request request = MPI_REQUEST_NULL;
  PMPI_Iallreduce(MPI_IN_PLACE, &first_without, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD, &request);
  auto naps = kAllStartWithin / kNap;
  for (int done = 0; PMPI_Test(&request, &done, MPI_STATUS_IGNORE), done == 0;) {
    std::this_thread::sleep_for(kNap);
    if (--naps > 0) continue;
    warn(
        "some ranks have not loaded libqreduce_mpi.so; across nodes, pass -x LD_PRELOAD to mpirun");
    PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
  }
  if (first_without == INT_MAX) return;
  give_up(first_without == world_rank ? probe().problem : "");
}

uint64_t daemon_id() { return has_given_up ? 0 : probe().id; }

void give_up(const std::string& warning) {
  if (!has_given_up.exchange(true) && !warning.empty()) warn("running on plain MPI: " + warning);
}

void warn(const std::string& warning) {
  (void)std::fprintf(stderr, "qreduce: warning: %s\n", warning.c_str());
}

}  // namespace qr::mpi

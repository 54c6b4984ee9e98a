// The machine's CPU sockets, as hwloc shows them when the daemon starts.
#pragma once

#include <sched.h>

#include <cstdint>
#include <span>
#include <vector>

namespace qr::daemon {

// How many equal runs the ranks form, each on a socket of its own; 0 if they form no such runs, or
// only one. `sockets` has each rank's, or -1.
uint8_t count_runs(std::span<const int> sockets);

class Sockets {
 public:
  Sockets();

  // The same, for the sockets to which these processes are bound.
  uint8_t runs_of(std::span<const pid_t> ranks) const;

 private:
  int socket_of(pid_t process) const;

  std::vector<cpu_set_t> cores_;  // by socket
};

}  // namespace qr::daemon

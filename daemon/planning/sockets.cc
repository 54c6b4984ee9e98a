#include "daemon/planning/sockets.h"

#include <hwloc.h>
#include <hwloc/glibc-sched.h>

#include <algorithm>

namespace qr::daemon {

uint8_t count_runs(std::span<const int> sockets) {
  const auto length = static_cast<size_t>(std::ranges::count(sockets, sockets[0]));
  for (size_t rank = 0; rank < sockets.size(); ++rank) {
    const bool is_in_run =
        sockets[rank] == sockets[rank - rank % length] &&
        static_cast<size_t>(std::ranges::count(sockets, sockets[rank])) == length;
    if (sockets[rank] < 0 || !is_in_run) return 0;
  }
  // With one rank on each socket, there is no traffic to keep within it.
  return length == 1 || length == sockets.size() ? 0 : sockets.size() / length;
}

// If hwloc fails, the machine counts as one socket.
Sockets::Sockets() {
  hwloc_topology_t machine = nullptr;
  if (hwloc_topology_init(&machine) != 0) return;
  // Ranks may run on cores that the daemon's cgroup lacks.
  hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
  if (hwloc_topology_load(machine) == 0) {
    for (hwloc_obj_t socket = hwloc_get_obj_by_type(machine, HWLOC_OBJ_PACKAGE, 0);
         socket != nullptr; socket = socket->next_cousin) {
      hwloc_cpuset_to_glibc_sched_affinity(machine, socket->cpuset, &cores_.emplace_back(),
                                           sizeof(cpu_set_t));
    }
  }
  hwloc_topology_destroy(machine);
}

// -1 unless the process may run on just one.
int Sockets::socket_of(pid_t process) const {
  cpu_set_t allowed;
  // A process outside the daemon's pid namespace has the pid 0.
  if (process == 0 || sched_getaffinity(process, sizeof allowed, &allowed) != 0) return -1;
  const auto found = std::ranges::find_if(cores_, [&](const cpu_set_t& cores) {
    cpu_set_t both;
    CPU_AND(&both, &allowed, &cores);
    return CPU_EQUAL(&both, &allowed);
  });
  return found != cores_.end() ? static_cast<int>(found - cores_.begin()) : -1;
}

uint8_t Sockets::runs_of(std::span<const pid_t> ranks) const {
  if (cores_.size() < 2) return 0;
  std::vector<int> sockets(ranks.size());
  std::ranges::transform(ranks, sockets.begin(), [&](pid_t rank) { return socket_of(rank); });
  return count_runs(sockets);
}

}  // namespace qr::daemon

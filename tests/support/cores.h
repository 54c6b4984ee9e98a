#pragma once

#include <gtest/gtest.h>
#include <sched.h>

#include <string>
#include <vector>

#include "tests/support/setting.h"

namespace qr::test {

inline std::vector<int> allowed_cores() {
  cpu_set_t allowed;
  sched_getaffinity(0, sizeof allowed, &allowed);
  std::vector<int> cores;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (CPU_ISSET(core, &allowed)) cores.push_back(core);
  }
  return cores;
}

// The calling thread.
inline void bind_to(int core) {
  cpu_set_t one{};
  CPU_SET(core, &one);
  EXPECT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
}

// While this lives, hwloc shows each core as a socket.
inline ScopedVariable socket_for_each_core() {
  const std::string machine = "package:" + std::to_string(allowed_cores().back() + 1) + " pu:1";
  return {"HWLOC_SYNTHETIC", machine.c_str()};
}

}  // namespace qr::test

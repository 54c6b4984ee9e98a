// What a process has used and holds.
#pragma once

#include <fstream>
#include <thread>

#include "tests/fault/job.h"

namespace qr::test {

inline std::chrono::nanoseconds cpu_time(pid_t pid) {
  clockid_t clock = 0;
  timespec time{};
  EXPECT_EQ(clock_getcpuclockid(pid, &clock), 0);
  EXPECT_EQ(clock_gettime(clock, &time), 0);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

struct Holdings {
  ptrdiff_t descriptors = 0;
  int shared_mappings = 0;
  size_t resident_bytes = 0;

  explicit Holdings(pid_t pid) {
    const std::filesystem::path folder = "/proc/" + std::to_string(pid);
    descriptors = std::distance(std::filesystem::directory_iterator(folder / "fd"), {});
    std::ifstream maps(folder / "maps");
    for (std::string line; std::getline(maps, line);) {
      if (line.find("memfd:") != std::string::npos) ++shared_mappings;
    }
    std::ifstream(folder / "statm") >> resident_bytes >> resident_bytes;
    resident_bytes *= getpagesize();
  }

  // The allocator keeps some memory for later.
  bool is_within(const Holdings& earlier) const {
    return descriptors <= earlier.descriptors && shared_mappings <= earlier.shared_mappings &&
           resident_bytes <= earlier.resident_bytes + 16 * kMiB;
  }
};

// The daemon frees a group a moment after its last rank has gone.
inline Holdings settled_holdings(pid_t pid) {
  std::this_thread::sleep_for(300ms);
  return Holdings(pid);
}

}  // namespace qr::test

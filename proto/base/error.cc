#include "proto/base/error.h"

#include <sys/resource.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <span>
#include <vector>

#include "proto/base/limits.h"
#include "proto/base/quoting.h"

namespace qr {
namespace {

struct Limit {
  int resource;
  char flag;            // ulimit's option letter
  const char* setting;  // the key in a systemd unit
  bool is_size;
};

constexpr Limit kOpenFiles{RLIMIT_NOFILE, 'n', "LimitNOFILE", false};
constexpr Limit kFileSize{RLIMIT_FSIZE, 'f', "LimitFSIZE", true};
constexpr Limit kAddressSpace{RLIMIT_AS, 'v', "LimitAS", true};
constexpr Limit kData{RLIMIT_DATA, 'd', "LimitDATA", true};
constexpr Limit kProcesses{RLIMIT_NPROC, 'u', "LimitNPROC", false};

// Describes each of `limits` that is not unlimited, with its current value.
std::vector<std::string> in_force(std::initializer_list<Limit> limits) {
  std::vector<std::string> found;
  for (const Limit& limit : limits) {
    rlimit now{};
    if (getrlimit(limit.resource, &now) != 0 || now.rlim_cur == RLIM_INFINITY) continue;
    // The kernel does not enforce RLIMIT_NPROC for root.
    if (limit.resource == RLIMIT_NPROC && getuid() == 0) continue;
    found.push_back(fmt::format("`ulimit -{}` or {} (now {}{})", limit.flag, limit.setting,
                                now.rlim_cur / (limit.is_size ? kKiB : 1),
                                limit.is_size ? " KiB" : ""));
  }
  return found;
}

// The lowest pids.max of this process's cgroup and of those above it; 0 if there is none.
uint64_t tasks_max() {
  uint64_t lowest = 0;
  std::ifstream groups("/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const bool is_v1 = line.find(":pids:") != std::string::npos;
    if (!is_v1 && !line.starts_with("0::")) continue;
    std::filesystem::path folder = is_v1 ? "/sys/fs/cgroup/pids" : "/sys/fs/cgroup";
    for (const auto& part : std::filesystem::path(line.substr(line.find('/')))) {
      folder /= part.relative_path();
      uint64_t most = 0;
      if (std::ifstream(folder / "pids.max") >> most && (lowest == 0 || most < lowest))
        lowest = most;
    }
  }
  return lowest;
}

// Appends the limits to raise. Names this program, since another process may show the message.
std::string with_cure(const std::string& cause, std::span<const std::string> limits) {
  if (limits.empty()) return cause;
  return fmt::format("{}; raise {} for {}", cause, fmt::join(limits, ", or "),
                     printable(program_invocation_short_name));
}

}  // namespace

std::string describe_errno(int code) {
  std::string cause = std::generic_category().message(code);
  switch (code) {
    case EMFILE:
      return with_cure(cause, in_force({kOpenFiles}));
    case ETOOMANYREFS:
      return with_cure("Too many open files are in transit between this user's processes",
                       in_force({kOpenFiles}));
    case ENFILE:
      return cause + "; raise the sysctl fs.file-max";
    case ENOMEM:
    case ENOBUFS: {
      const auto limits = in_force({kAddressSpace, kData});
      if (!limits.empty()) return with_cure(cause, limits);
      return cause + "; free some memory, or raise MemoryMax or the sysctl vm.max_map_count";
    }
    case EFBIG:
      return with_cure(cause, in_force({kFileSize}));
    default:
      return cause;
  }
}

std::string describe_thread_limits() {
  // Memory limits count too: pthread_create also returns EAGAIN if it cannot map a stack.
  std::vector<std::string> limits = in_force({kProcesses, kAddressSpace, kData});
  if (const uint64_t most = tasks_max(); most != 0)
    limits.insert(limits.begin(), fmt::format("TasksMax or the cgroup's pids.max (now {})", most));
  if (limits.empty()) return "out of threads; raise the sysctl kernel.threads-max or pid_max";
  return with_cure("out of threads", limits);
}

std::string describe_exception(const std::exception& failure) {
  if (dynamic_cast<const std::bad_alloc*>(&failure) != nullptr) return describe_errno(ENOMEM);
  const auto* const of_system = dynamic_cast<const std::system_error*>(&failure);
  if (of_system != nullptr && of_system->code() == std::errc::resource_unavailable_try_again)
    return describe_thread_limits();
  if (of_system != nullptr && of_system->code() == std::errc::not_enough_memory)
    return describe_errno(ENOMEM);
  return failure.what();
}

}  // namespace qr

// The back-end interface: all that the daemon and the library know of CUDA, HIP and the CPU.
#pragma once

#include <algorithm>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "kernels/api/permutation.h"
#include "kernels/select/operands.h"
#include "proto/base/fd.h"
#include "proto/base/host_memory.h"
#include "proto/base/result.h"
#include "proto/shared/control_block.h"
#include "proto/wire/attach.h"
#include "proto/wire/call.h"
#include "proto/wire/plan.h"

namespace qr {

// Base of the interfaces below, which are owned through pointers.
class Interface {
 public:
  Interface() = default;
  Interface(const Interface&) = delete;
  Interface& operator=(const Interface&) = delete;
  virtual ~Interface() = default;
};

// Where a call's input or output lies.
struct Place {
  std::byte* data = nullptr;  // null if this rank has no such side, as beside a root
  // In a group buffer: every rank's part of it, as mapped here, and the offset in this rank's.
  std::span<const Mapping> parts;
  uint64_t offset = 0;
  std::span<const Extent> extents;  // by rank, if the shares are unequal

  // How many of `size_bytes` from `position` on this share has.
  uint64_t bytes_in(uint32_t share, uint64_t position, uint64_t size_bytes) const {
    if (extents.empty()) return data != nullptr ? size_bytes : 0;
    const uint64_t end = extents[share].size_bytes;
    return std::min(size_bytes, end - std::min(end, position));
  }
};

// One rank's part in one call.
struct Task {
  Call call;
  Route route;
  Ends ends;
  Place in;
  Place out;
};

// One request to the daemon executor, which the library has already posted.
struct HandOff {
  uint64_t ticket;  // the value of `ready` and `done` that stands for this request
  uint64_t call;
  // The stretch of every share that it covers.
  uint64_t position;
  uint64_t size_bytes;
  // In the bounce buffer. Null if the daemon reaches the task's input and output itself.
  std::byte* in;
  std::byte* out;
};

// Memory that a call reads or writes, under the name that the caller knows it by.
struct Region {
  const char* role;
  const std::byte* data;
  size_t size_bytes;
};

// A rank's side of a running group. GPU executors queue the work on `stream`; the CPU's does it.
class RankExecutor : public Interface {
 public:
  // Refuses what the device could not do, before anything is queued.
  virtual Result<> check(std::span<const Region> regions, void* stream) = 0;
  // The inline executor. It does all of the task, a norm too.
  virtual Result<> run(const Task& task, void* stream) = 0;
  // The daemon executor: the load step, the daemon's turn, and the store step.
  virtual Result<> hand_off(const Task& task, const HandOff& piece, void* stream) = 0;
  // These need no peer: the split-K sum of a lone rank, a norm's rows, and a permutation.
  virtual Result<> run_alone(const Task& task, void* stream) = 0;
  virtual Result<> normalize(const Task& task, void* stream) = 0;
  virtual Result<> permute(const Permutation& permutation, void* stream) = 0;
  // Stands in for a call on a failed group.
  virtual void poison(const Task& task, void* stream) = 0;
  // Whether the stream has done all that was queued.
  virtual Result<bool> is_idle(void* stream) = 0;
  // Makes each stream wait for what is queued on the others.
  virtual Result<> join_streams(std::span<void* const> streams) = 0;
  // Waits for all queued calls.
  virtual Result<> drain() = 0;
};

// What an executor works on. The control block outlives the executor.
struct GroupView {
  Plan plan;
  ControlBlock* control;
  std::vector<Mapping> staging;  // by rank
  bool orders_graphs = false;
};

// A GPU, or the CPU, as one rank uses it.
class Device : public Interface {
 public:
  virtual const DeviceInfo& info() const = 0;
  // Before all that follows. It takes a minute if the driver must compile them.
  virtual Result<> load_kernels() = 0;
  // An error once the application has reset the device. Quick enough to ask in every call.
  virtual Result<> check_alive() const = 0;

  // GPU memory that no other process can map.
  virtual Result<Mapping> allocate(size_t size_bytes) = 0;
  // Maps GPU memory that the daemon allocated. A back end uses the descriptor or the handle.
  virtual Result<Mapping> import_memory(const Fd& fd, const IpcHandle& handle,
                                        size_t size_bytes) = 0;
  // The device's address for host memory.
  virtual Result<Mapping> pin(Mapping host, size_t size_bytes) = 0;
  // These three return when the device has done them.
  virtual Result<> zero(std::byte* memory, size_t size_bytes) = 0;
  virtual Result<> write_word(uint64_t* word, uint64_t value) = 0;
  virtual Result<uint64_t> read_word(const uint64_t* word) = 0;

  virtual Result<std::unique_ptr<RankExecutor>> make_rank_executor(GroupView group) = 0;
};

// GPU memory that the daemon owns.
class Allocation : public Interface {
 public:
  virtual size_t size_bytes() const = 0;
  virtual int fd() const = 0;  // -1 if the back end uses handles
  virtual IpcHandle handle() const = 0;
  // For the daemon's own kernels on these GPUs.
  virtual Result<Mapping> map(std::span<const Uuid> readers) = 0;
};

// One call of all ranks at once, with addresses that the daemon has checked.
struct GroupTask {
  Call call;
  Route route;
  std::vector<const std::byte*> in;
  std::vector<std::byte*> out;
};

// The daemon executor's side of a group. It never waits for a rank.
class DaemonExecutor : public Interface {
 public:
  // Returns when every rank's output is written.
  virtual Result<> run(const GroupTask& task) = 0;
};

// What `qreduce tune` needs around its calls.
class Stopwatch : public Interface {
 public:
  using Work = std::function<void(void* stream)>;

  virtual std::string model() const = 0;
  // Plain memory on the device.
  virtual Result<Mapping> allocate(size_t size_bytes) = 0;
  virtual Result<> write(std::byte* to, std::span<const std::byte> bytes) = 0;
  // The times of `runs` runs, after one that warms up.
  virtual Result<std::vector<double>> time_us(const Work& work, bool by_graph, int runs) = 0;
};

struct GpuDescription {
  DeviceInfo info;
  std::vector<Uuid> peers;  // by the driver's word
  // Whether a peer's flag cannot overtake the data that the peer wrote before it.
  bool orders_peer_writes = true;
};

class Backend : public Interface {
 public:
  virtual BackendKind kind() const = 0;
  // In the order of this process's ordinals. It is an error for a GPU back end to have none.
  virtual Result<std::vector<GpuDescription>> gpus() = 0;
  // Between two ordinals.
  virtual Result<Path> path_between(int gpu, int peer) = 0;
  // The ordinal of the GPU that this thread is using. Never starts the driver.
  virtual std::optional<int> current_gpu() = 0;

  // For the library.
  virtual std::optional<int> gpu_holding(const void* memory) = 0;
  // Between this GPU and any memory. It returns when the bytes are there.
  virtual Result<> copy(int ordinal, void* to, const void* from, size_t size_bytes) = 0;
  virtual Result<std::unique_ptr<Device>> open(int ordinal) = 0;
  virtual Result<std::unique_ptr<Stopwatch>> make_stopwatch(int ordinal) = 0;

  // For the daemon. `devices` and `staging` go by rank.
  virtual Result<std::unique_ptr<Allocation>> allocate(const Uuid& gpu, size_t size_bytes) = 0;
  virtual Result<> clear(const Uuid& gpu, std::byte* memory, size_t size_bytes) = 0;
  virtual Result<std::unique_ptr<DaemonExecutor>> make_daemon_executor(
      const Plan& plan, std::span<const Uuid> devices, std::vector<Mapping> staging) = 0;
};

// Loads the plug-in on first use. Back ends live as long as the process.
Result<Backend*> load_backend(BackendKind kind);

// Whether this process has loaded the vendor's library, as any process that uses such a GPU has.
bool vendor_library_is_loaded(BackendKind kind);

// Rises whenever this process loads a library.
uint64_t libraries_loaded();

// A plug-in's one exported function. It returns null if it is of another release than its caller.
inline constexpr const char* kPluginEntryName = "qr_plugin_backend";
using PluginEntry = Backend* (*)(const char* release);

}  // namespace qr

// What the library needs of a back end.
#pragma once

#include <memory>
#include <optional>

#include "kernels/api/experts.h"
#include "kernels/api/interface.h"
#include "kernels/api/messages.h"
#include "kernels/api/permutation.h"
#include "kernels/select/resolver.h"
#include "proto/shared/control_block.h"

namespace qr {

// Memory that a call reads or writes, under the name that the caller knows it by.
struct Region {
  const char* role;
  const std::byte* data;
  size_t size_bytes;
};

// One work request to the daemon executor, which the library has already posted.
struct HandOff {
  uint64_t ticket;  // the value of `ready` and `done` that stands for this request
  uint64_t call;
  // The stretch of every share that it covers.
  uint64_t position;
  uint64_t size_bytes;
  // In the bounce buffer. Null if the daemon reaches the task's input and output itself.
  std::byte* in;
  std::byte* out;
  std::byte* carry;

  // The piece of carry_task().
  HandOff of_carry() const { return {ticket, call, position, size_bytes, carry, carry, nullptr}; }
};

// Runs the steps of a ResolvedCall. A GPU's queues them on `stream`, and the CPU's does them at
// once.
class RankExecutor : public Interface {
 public:
  // Refuses memory or a stream that the device cannot use, before anything is queued.
  virtual Result<> check(std::span<const Region> regions, void* stream) = 0;

  virtual Result<> sum_slabs(const SlabPhase& phase, void* stream) = 0;
  // The exchange under the inline executor.
  virtual Result<> exchange(const ResolvedCall& resolved, const Task& task, void* stream) = 0;
  // A piece of it under the daemon executor: the prologue, the wait for the daemon, the epilogue.
  virtual Result<> hand_off(const Task& task, const HandOff& piece, void* stream) = 0;
  virtual Result<> normalize(const Task& task, NormPhase phase, void* stream) = 0;

  virtual Result<> permute(const Permutation& permutation, void* stream) = 0;

  // `inboxes` go by rank. The result must not outlive this executor.
  virtual Result<std::unique_ptr<ExpertExecutor>> make_experts(const ExpertShape& shape,
                                                               std::vector<Mapping> inboxes) = 0;
};

// What only a GPU's has, since its calls return before they have run.
class StreamExecutor : public RankExecutor {
 public:
  // Around the steps of each call. They keep calls on different streams in the host's order.
  virtual Result<> begin_call(void* stream) = 0;
  virtual Result<> end_call(void* stream) = 0;

  // Fills the output of a failed call with NaN.
  virtual Result<> poison(const Task& task, void* stream) = 0;
  // Copies GPU memory to the host once the stream has done all that was queued. False if the stream
  // is being captured, or is still busy after `patience`.
  virtual Result<bool> read_when_idle(std::span<std::byte> to, const std::byte* from, void* stream,
                                      std::chrono::milliseconds patience) = 0;
  // Whether the stream has done all that was queued.
  virtual Result<bool> is_idle(void* stream) = 0;
  // Makes each stream wait for what is queued on the others.
  virtual Result<> join_streams(std::span<void* const> streams) = 0;
  // Waits for all queued calls.
  virtual Result<> drain() = 0;

  // Any thread may call it. The result must not outlive this executor.
  virtual std::unique_ptr<GpuMessenger> make_messenger() const = 0;
};

// Whether CPU ranks copy straight from each other's memory. kAuto does where that is faster.
enum class SingleCopy : uint8_t { kOff, kOn, kAuto };

// What a rank executor is made from. The control block outlives it.
struct JoinedGroup {
  Plan plan;
  ControlBlock* control;
  std::vector<Mapping> staging;  // by rank
  bool orders_graphs = false;
  SingleCopy single_copy = SingleCopy::kOff;
  bool uses_copy_engines = false;
};

// What only the CPU's has. These need the inline executor.
class CpuExecutor : public RankExecutor {
 public:
  // Two steps of the join, each once all ranks have done the one before. The first tries to reach
  // the peers' memory. The second settles the group's outcome, and says why single copies are off.
  virtual void probe_peers() = 0;
  virtual Result<> settle_single_copy() = 0;

  // What exchange() does for such a call.
  virtual Result<> run_short(const ShortCall& call, const std::byte* in, std::byte* out) = 0;
  // A share of an unexpected size is an error for its receiver, and does not fail the group.
  virtual Result<> run_eager(const EagerTask& task, const Signature& signature) = 0;
};

std::unique_ptr<CpuExecutor> make_cpu_rank_executor(JoinedGroup group);

struct ExportedMemory {
  Export description;
  Fd fd;  // if the description says so
};

// A word with which a join checks that one GPU's kernels really reach another's memory.
struct Probe {
  uint64_t* word;
  uint64_t value;
};
inline constexpr size_t kMostProbes = size_t{2} * kMaxGpuRanks;

// A GPU as one rank uses it.
class RankGpu : public Interface {
 public:
  virtual const DeviceInfo& info() const = 0;
  // The file that a cgroup allows or denies for this GPU, like /dev/nvidia3. Empty if unknown.
  virtual std::string device_file() const = 0;
  // Before all that follows. It takes a minute if the driver must compile them.
  virtual Result<> load_kernels() = 0;
  // An error once the application has reset the device. Quick enough to ask in every call.
  virtual Result<> check_alive() const = 0;

  // A range of this thread in NVTX or ROCTX, for profilers.
  virtual void push_range(const char* name) const = 0;
  virtual void pop_range() const = 0;

  // GPU memory that no other process can map.
  virtual Result<Mapping> allocate(size_t size_bytes) = 0;
  // Maps GPU memory of the daemon or of a peer, by its descriptor or else its handle.
  virtual Result<Mapping> import_memory(const Fd& fd, const IpcHandle& handle,
                                        size_t size_bytes) = 0;
  // Maps `memory` a second time, in place of what lies `at` an address. Both were imported by
  // descriptor, with this size.
  virtual Result<> alias_memory(std::byte* at, std::byte* memory, size_t size_bytes) = 0;
  // For the application's own memory. The error is kUnsupported if peers cannot map it.
  virtual Result<ExportedMemory> export_memory(const std::byte* memory, size_t size_bytes) = 0;
  // A number that no other allocation of this process has had; 0 if nothing lies at the address.
  virtual uint64_t allocation_id(const std::byte* memory) = 0;
  // The GPU's address for host memory.
  virtual Result<Mapping> pin(Mapping host, size_t size_bytes) = 0;
  // These four return when the GPU has done them.
  virtual Result<> copy(std::byte* to, const std::byte* from, size_t size_bytes) = 0;
  virtual Result<> zero(std::byte* memory, size_t size_bytes) = 0;
  virtual Result<> write_probes(std::span<const Probe> probes) = 0;
  // What lies at each one's address. There are kMostProbes at most.
  virtual Result<std::vector<uint64_t>> read_probes(std::span<const Probe> probes) = 0;

  virtual Result<std::unique_ptr<StreamExecutor>> make_executor(JoinedGroup group) = 0;
};

// A GPU vendor, as the library uses it. GPUs go by this process's ordinals.
class RankBackend : public Interface {
 public:
  // It is an error to have none.
  virtual Result<std::vector<GpuDescription>> gpus() = 0;
  // The GPU that this thread is using. Never starts the driver.
  virtual std::optional<int> current_gpu() = 0;
  virtual std::optional<int> gpu_holding(const void* memory) = 0;
  // Between this GPU and any memory. It returns when the bytes are there.
  virtual Result<> copy(int ordinal, void* to, const void* from, size_t size_bytes) = 0;
  virtual Result<std::unique_ptr<RankGpu>> open(int ordinal) = 0;
};

}  // namespace qr

// One rank's membership of one group.
#pragma once

#include <map>
#include <memory>
#include <string_view>

#include "client/core/arguments.h"
#include "client/core/device_choice.h"
#include "client/core/eager_arguments.h"
#include "client/core/repeats.h"
#include "client/core/sampler.h"
#include "client/core/session.h"
#include "client/core/settings.h"
#include "client/core/shared_memory.h"
#include "client/core/watcher.h"
#include "kernels/api/rank.h"
#include "qreduce.h"

namespace qr::client {

class Communicator {
 public:
  static Result<std::unique_ptr<Communicator>> join(std::string_view group, int rank, int world,
                                                    const qr_comm_options& options);

  Communicator(Settings settings, std::unique_ptr<Session> session, ChosenDevice chosen, int rank);
  Communicator(const Communicator&) = delete;
  Communicator& operator=(const Communicator&) = delete;
  // Leaves the group.
  ~Communicator();

  bool is_of_this_process() const { return generation_ == fork_generation(); }
  void log(LogLevel level, std::string_view message) const;

  Result<> submit(const qr_call& request, void* stream);
  // Counts a call that was rejected for its arguments. If peers made the call, the next one is then
  // reported as a mismatch.
  Error refuse(Error reason);

  Result<> synchronize(void* stream);
  Result<> join_streams(std::span<void* const> streams);
  // 0 restores the timeout that was given at the join.
  void set_timeout(uint32_t timeout_ms);

  Result<std::byte*> allocate(size_t size_bytes);
  // Returns whether peers have mapped it.
  Result<bool> register_memory(std::byte* memory, size_t size_bytes);
  Result<> deregister_memory(const void* memory);
  Result<> free(const void* buffer);

  void finish();
  void abort();
  Result<> status();
  qr_comm_info info();

 private:
  Result<> enter(const Join& join);
  Result<> get_ready(const Answer& welcome);
  Result<SharedMemory> take_new_buffer(size_t size_bytes);
  Result<> check_peers_allocate();
  Result<> check_new_memory(const std::byte* memory, size_t size_bytes) const;
  Result<> share(std::byte* memory, SharedMemory& buffer);
  Result<bool> add_registered(std::byte* memory, size_t size_bytes);
  Error end_request(Error failure);
  Result<> check_not_finished() const;
  Member member() { return {*session_, gpu_.get(), rank_}; }

  bool gpu_was_reset() const { return gpu_ != nullptr && !gpu_->check_alive(); }
  Result<> drain() { return streams_ != nullptr ? streams_->drain() : Ok{}; }

  void add_own_state(const qr_call& request, Call& call) const;
  Result<> choose_codec(const qr_call& request, Task& task) const;
  void sample(const qr_call& request, const Task& task, void* stream);
  Result<> check_within_buffers(std::span<const Region> regions) const;
  Result<> prepare(const qr_call& request, EagerArguments& arguments);
  Result<> prepare(const qr_call& request, Arguments& arguments, void* stream);
  Result<BufferId> locate(const Region& region, Place& place) const;
  Result<> allow_one_buffer(Task& task) const;
  Result<> submit_new(const qr_call& request, void* stream);
  Result<> repeat(const Repeats::Known& known, const qr_call& request);
  Result<> run(const qr_call& request, Task& task, uint64_t input_bytes, void* stream);
  Result<uint64_t> agree_on_counts(const Task& task, uint64_t input_bytes);
  void count_call(const Call& call, const Signature& signature, uint64_t input_bytes);
  Result<> run_phases(const ResolvedCall& resolved, void* stream);
  Result<> hand_off(const ResolvedCall& resolved, const Task& task, void* stream);
  Error fail(const Error& cause);
  Error fail(const Task& task, const Error& cause, void* stream);
  Result<> check_inline_on_cpu(const char* what) const;
  Result<> submit_eagerly(const qr_call& request);
  Result<> decline(const qr_call& request);
  Result<> permute(const qr_call& request, void* stream);
  template <class Phases>
  Result<> in_stream_order(void* stream, Phases phases);

  // Members are destroyed in reverse order, so memory is unmapped before the session closes.
  const uint64_t generation_ = fork_generation();
  const Settings settings_;
  const int rank_;
  const int ordinal_;
  const std::unique_ptr<Session> session_;
  const std::unique_ptr<RankGpu> gpu_;  // null on the CPU
  Plan plan_{};
  std::unique_ptr<ControlBlock> control_;
  SharedMemory bounce_;
  std::map<const std::byte*, SharedMemory> buffers_;  // by the address of this rank's part
  std::unique_ptr<RankExecutor> executor_;
  StreamExecutor* streams_ = nullptr;  // executor_ on a GPU; null on the CPU
  CpuExecutor* cpu_ = nullptr;         // executor_ if it is the CPU's inline one
  std::unique_ptr<Watcher> watcher_;

  std::optional<Sampler> sampler_;
  Resolver resolver_{plan_};
  Repeats repeats_;  // empty unless cpu_ is set
  uint64_t calls_ = 0;
  uint64_t bytes_ = 0;
  uint64_t posted_ = 0;
  uint64_t unequal_calls_ = 0;
  std::atomic<uint32_t> timeout_ms_;  // a copy of control_'s timeout that any thread may read
  uint16_t refused_ = 0;
  bool has_finished_ = false;
};

}  // namespace qr::client

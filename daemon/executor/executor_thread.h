// The daemon executor: one thread for each group that uses it.
//
// It trusts nothing in the group page. It copies each request once, checks the copy, and gives the
// kernels addresses from its own records. Deadlines are the ranks' business, not its own.
#pragma once

#include <future>
#include <map>
#include <mutex>

#include "daemon/group/group_memory.h"

namespace qr::daemon {

class ExecutorThread {
 public:
  ExecutorThread(const Plan& plan, std::shared_ptr<ControlBlock> control,
                 std::unique_ptr<DaemonExecutor> executor, std::shared_ptr<GroupMemory> bounce);
  ExecutorThread(const ExecutorThread&) = delete;
  ExecutorThread& operator=(const ExecutorThread&) = delete;
  ~ExecutorThread();

  void add_buffer(BufferId id, std::shared_ptr<GroupMemory> buffer);
  void remove_buffer(BufferId id);

 private:
  struct Work {
    GroupTask task;
    // They must outlive the kernels, even if the ranks free them meanwhile.
    std::shared_ptr<GroupMemory> in;
    std::shared_ptr<GroupMemory> out;
  };

  void run();
  bool await(uint64_t RankPage::* counter, uint64_t ticket, bool rung);
  Result<Work> take_requests(uint64_t ticket);
  Result<std::shared_ptr<GroupMemory>> find_buffer(BufferId id);

  const Plan plan_;
  const std::shared_ptr<ControlBlock> control_;
  const std::unique_ptr<DaemonExecutor> executor_;
  const std::shared_ptr<GroupMemory> bounce_;

  std::mutex buffers_mutex_;
  std::map<BufferId, std::shared_ptr<GroupMemory>> buffers_;

  std::atomic<bool> stopping_ = false;
  std::future<void> thread_;
};

}  // namespace qr::daemon

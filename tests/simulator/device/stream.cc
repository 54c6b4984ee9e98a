#include "tests/simulator/device/stream.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <csignal>
#include <mutex>
#include <thread>

#include "tests/simulator/device/block.h"
#include "tests/simulator/device/gpu.h"
#include "tests/simulator/device/memory.h"

namespace qr::sim {
namespace {

// It guards every stream's queue.
struct Queues {
  std::mutex mutex;
  std::condition_variable has_work;
  std::condition_variable has_finished;
  std::vector<std::shared_ptr<Stream>> busy;
  bool has_thread = false;
};
Queues& queues = *new Queues;

std::atomic<uint64_t> last_id = 0;

// Peers may need this core to bring about what we wait for.
void rest(uint32_t idle_rounds) {
  if (idle_rounds <= 2) return std::this_thread::yield();
  std::this_thread::sleep_for(std::chrono::microseconds(std::min(10 * idle_rounds, 500U)));
}

void await_work(std::unique_lock<std::mutex>& lock) {
  constexpr auto kBlocksKeptFor = std::chrono::milliseconds(200);
  const auto has_work = [] { return !queues.busy.empty(); };
  if (queues.has_work.wait_for(lock, kBlocksKeptFor, has_work)) return;
  lock.unlock();
  Block::destroy_all();
  lock.lock();
  queues.has_work.wait(lock, has_work);
}

}  // namespace

Stream::Stream(int on_gpu) : gpu(on_gpu), id(++last_id) {}

void Stream::push(Operation operation) {
  const std::scoped_lock lock(queues.mutex);
  if (!std::exchange(queues.has_thread, true)) std::thread(serve).detach();
  if (queue_.empty()) queues.busy.push_back(shared_from_this());
  queue_.push_back(std::move(operation));
  ++pushed_;
  queues.has_work.notify_one();
}

bool Stream::is_idle() const {
  const std::scoped_lock lock(queues.mutex);
  return queue_.empty();
}

void Stream::synchronize() const {
  uint64_t awaited = 0;
  await([&] {
    if (awaited == 0) awaited = pushed_;
    return finished_ >= awaited;
  });
}

void Stream::synchronize_all(int gpu) {
  std::unique_lock lock(queues.mutex);
  const std::vector busy = queues.busy;
  lock.unlock();
  for (const auto& stream : busy) {
    if (stream->gpu == gpu) stream->synchronize();
  }
}

void Stream::await(const std::function<bool()>& condition) {
  std::unique_lock lock(queues.mutex);
  queues.has_finished.wait(lock, [&] { return condition() || fault() != nullptr; });
}

void Stream::serve() {
  // A signal's handler would run on a fiber's small stack.
  sigset_t signals;
  sigfillset(&signals);
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  for (uint32_t idle_rounds = 0; fault() == nullptr;) {
    std::unique_lock lock(queues.mutex);
    await_work(lock);
    const std::vector busy = queues.busy;
    lock.unlock();
    bool has_worked = false;
    for (const auto& stream : busy) has_worked |= stream->advance();
    idle_rounds = has_worked ? 0 : idle_rounds + 1;
    if (!has_worked) rest(idle_rounds);
  }
  const std::scoped_lock lock(queues.mutex);
  queues.has_finished.notify_all();
}

bool Stream::advance() {
  const auto memory = AddressSpace::of_process().hold();
  Leftovers& leftovers = Gpu::numbered(gpu).leftovers;
  std::unique_lock lock(queues.mutex);
  const Operation& operation = queue_.front();
  lock.unlock();
  // Events, copies and the host all see a kernel's stores at system scope.
  if (!operation.is_kernel) leftovers.write_back_all();
  const Progress progress = operation.advance();
  if (progress != Progress::kDone) return progress == Progress::kWorked;

  lock.lock();
  queue_.pop_front();
  ++finished_;
  if (queue_.empty()) {
    leftovers.write_back_all();
    std::erase(queues.busy, shared_from_this());
  }
  queues.has_finished.notify_all();
  return true;
}

}  // namespace qr::sim

#include "client/adapters/nccl/directory.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "client/adapters/nccl/real.h"
#include "proto/base/quiet_thread.h"

namespace qr::nccl {
namespace {

struct Directory {
  std::mutex asking;
  std::mutex mutex;
  std::condition_variable settled;
  std::map<Comm, std::shared_ptr<ShadowComm>> shadows;
  PendingInits settling;
  std::map<std::pair<std::string, int>, uint64_t> uses;  // inits so far, by unique id and rank
};

// Never destroyed: at exit, the GPU's driver may have gone already.
Directory& directory() {
  static auto* const instance = new Directory;
  return *instance;
}

Comm handle_of(PendingInit& init) { return std::atomic_ref(init.comm).load(); }

bool concerns(PendingInit& init, Comm comm) {
  return init.parent == comm || handle_of(init) == comm;
}

Code ask_real(Comm comm, Code& state) {
  // Two inits may poll one parent, and NCCL crashes if two threads see it become ready.
  const std::scoped_lock lock(directory().asking);
  return QR_REAL(ncclCommGetAsyncError, comm, &state);
}

// Polls until NCCL calls `comm` ready and `also()` holds. False on a failure or `give_up`.
template <class Condition>
bool becomes_ready(Comm comm, const PendingInit& init, Condition also) {
  Code state = Code::kInProgress;
  while (!init.give_up && ask_real(comm, state) == Code::kSuccess) {
    if (state == Code::kSuccess && also()) return true;
    if (state != Code::kSuccess && state != Code::kInProgress) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

void attend(const std::shared_ptr<PendingInit>& init) {
  // A parent may report that it is ready before NCCL has written its child's handle.
  const bool has_handle = init->parent == nullptr || becomes_ready(init->parent, *init, [&] {
                            return handle_of(*init) != nullptr;
                          });
  const auto shadow = std::make_shared<ShadowComm>(init->name, init->max_blocks);
  Comm comm = handle_of(*init);
  const bool is_ready =
      has_handle && comm != nullptr && becomes_ready(comm, *init, [] { return true; });
  if (is_ready) shadow->join(comm, !init->is_in_background, init->give_up);

  Directory& all = directory();
  const std::scoped_lock lock(all.mutex);
  if (is_ready) all.shadows[comm] = shadow;
  // Leaked on purpose: NCCL may yet write the handle to `init->comm`.
  if (!has_handle) new std::shared_ptr(init);
  init->tell();
  std::erase(all.settling, init);
  all.settled.notify_all();
}

}  // namespace

void PendingInit::tell() {
  if (is_told || wanted_at == nullptr) return;
  Comm made = handle_of(*this);
  std::atomic_ref(*wanted_at).store(made);
  is_told = made != nullptr;
}

void settle(const PendingInits& inits, Code code) {
  if (code != Code::kSuccess && code != Code::kInProgress) return;
  // One thread may hold several ranks, which must all join at once.
  std::vector<std::jthread> threads;
  const std::scoped_lock lock(directory().mutex);
  for (const auto& init : inits) {
    init->is_in_background = code == Code::kInProgress;
    directory().settling.push_back(init);
    threads.push_back(start_quiet_thread([init] { attend(init); }));
    if (init->is_in_background) threads.back().detach();
  }
}

bool is_settling(Comm comm) {
  const std::scoped_lock lock(directory().mutex);
  return std::ranges::any_of(directory().settling, [&](const auto& init) {
    return init->is_in_background && concerns(*init, comm);
  });
}

Code state_of(Comm comm) {
  const std::scoped_lock lock(directory().mutex);
  const auto found = directory().shadows.find(comm);
  return found != directory().shadows.end() ? found->second->status() : Code::kSuccess;
}

std::shared_ptr<ShadowComm> shadow_of(Comm comm, bool give_up) {
  if (comm == nullptr) return nullptr;
  Directory& all = directory();
  std::unique_lock lock(all.mutex);
  const auto is_awaited = [&](auto& init) { return concerns(*init, comm); };
  for (auto& init : all.settling) {
    if (give_up && is_awaited(init)) init->give_up = true;
  }
  all.settled.wait(lock, [&] { return std::ranges::none_of(all.settling, is_awaited); });
  const auto found = all.shadows.find(comm);
  return found != all.shadows.end() ? found->second : nullptr;
}

std::optional<Place> place_if_alone(Comm comm) {
  const std::scoped_lock lock(directory().mutex);
  const auto found = directory().shadows.find(comm);
  return found != directory().shadows.end() ? found->second->place_if_alone() : std::nullopt;
}

void add_shadow(Comm comm, std::shared_ptr<ShadowComm> shadow) {
  const std::scoped_lock lock(directory().mutex);
  directory().shadows[comm] = std::move(shadow);
}

std::shared_ptr<ShadowComm> remove_shadow(Comm comm) {
  const std::scoped_lock lock(directory().mutex);
  auto node = directory().shadows.extract(comm);
  return node ? std::move(node.mapped()) : nullptr;
}

std::string name_of_new(const UniqueId& id, int rank) {
  const std::string bytes(id.bytes.begin(), id.bytes.end());
  const std::scoped_lock lock(directory().mutex);
  // NCCL_COMM_ID gives every communicator the same id.
  return digest(bytes + std::to_string(directory().uses[{bytes, rank}]++));
}

}  // namespace qr::nccl

#include "client/adapters/nccl/directory.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "client/adapters/nccl/real.h"
#include "client/core/quiet_thread.h"

namespace qr::nccl {
namespace {

struct Directory {
  std::mutex asking;
  std::mutex mutex;
  std::condition_variable settled;
  std::map<Comm, std::shared_ptr<Twin>> twins;
  Births settling;
  std::map<std::pair<std::string, int>, uint64_t> uses;  // of an id, by a rank
};

// Never destroyed: at exit, the GPU's driver may have gone already.
Directory& directory() {
  static auto* const instance = new Directory;
  return *instance;
}

Comm handle_of(Birth& birth) { return std::atomic_ref(birth.comm).load(); }

bool concerns(Birth& birth, Comm comm) { return birth.parent == comm || handle_of(birth) == comm; }

Code ask_real(Comm comm, Code& state) {
  // Two births may have one parent.
  const std::scoped_lock lock(directory().asking);
  return QR_REAL(ncclCommGetAsyncError, comm, &state);
}

// False if `comm` fails first, or the wait is given up.
template <class Condition>
bool becomes_ready(Comm comm, const Birth& birth, Condition also) {
  Code state = Code::kInProgress;
  while (!birth.give_up && ask_real(comm, state) == Code::kSuccess) {
    if (state == Code::kSuccess && also()) return true;
    if (state != Code::kSuccess && state != Code::kInProgress) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  return false;
}

void attend(const std::shared_ptr<Birth>& birth) {
  // A parent may call itself ready before its child's handle is written.
  const bool has_handle = birth->parent == nullptr || becomes_ready(birth->parent, *birth, [&] {
                            return handle_of(*birth) != nullptr;
                          });
  const auto twin = std::make_shared<Twin>(birth->name);
  Comm comm = handle_of(*birth);
  const bool is_ready =
      has_handle && comm != nullptr && becomes_ready(comm, *birth, [] { return true; });
  if (is_ready) twin->join(comm, birth->give_up);

  Directory& all = directory();
  const std::scoped_lock lock(all.mutex);
  if (is_ready) all.twins[comm] = twin;
  // NCCL may yet write to it.
  if (!has_handle) new std::shared_ptr(birth);
  birth->tell();
  std::erase(all.settling, birth);
  all.settled.notify_all();
}

}  // namespace

void Birth::tell() {
  if (is_told || wanted_at == nullptr) return;
  Comm made = handle_of(*this);
  std::atomic_ref(*wanted_at).store(made);
  is_told = made != nullptr;
}

void settle(const Births& births, Code code) {
  if (code != Code::kSuccess && code != Code::kInProgress) return;
  // One thread may hold several ranks, which must all join at once.
  std::vector<std::jthread> threads;
  const std::scoped_lock lock(directory().mutex);
  for (const auto& birth : births) {
    birth->is_in_background = code == Code::kInProgress;
    directory().settling.push_back(birth);
    threads.push_back(start_quiet_thread([birth] { attend(birth); }));
    if (birth->is_in_background) threads.back().detach();
  }
}

bool is_settling(Comm comm) {
  const std::scoped_lock lock(directory().mutex);
  return std::ranges::any_of(directory().settling, [&](const auto& birth) {
    return birth->is_in_background && concerns(*birth, comm);
  });
}

Code state_of(Comm comm) {
  const std::scoped_lock lock(directory().mutex);
  const auto found = directory().twins.find(comm);
  return found != directory().twins.end() ? found->second->status() : Code::kSuccess;
}

std::shared_ptr<Twin> twin_of(Comm comm, bool give_up) {
  if (comm == nullptr) return nullptr;
  Directory& all = directory();
  std::unique_lock lock(all.mutex);
  const auto is_awaited = [&](auto& birth) { return concerns(*birth, comm); };
  for (auto& birth : all.settling) {
    if (give_up && is_awaited(birth)) birth->give_up = true;
  }
  all.settled.wait(lock, [&] { return std::ranges::none_of(all.settling, is_awaited); });
  const auto found = all.twins.find(comm);
  return found != all.twins.end() ? found->second : nullptr;
}

std::shared_ptr<Twin> remove_twin(Comm comm) {
  const std::scoped_lock lock(directory().mutex);
  auto node = directory().twins.extract(comm);
  return node ? std::move(node.mapped()) : nullptr;
}

std::string name_of_new(const UniqueId& id, int rank) {
  const std::string bytes(id.bytes.begin(), id.bytes.end());
  const std::scoped_lock lock(directory().mutex);
  // NCCL_COMM_ID gives every communicator the same id.
  return digest(bytes + std::to_string(directory().uses[{bytes, rank}]++));
}

}  // namespace qr::nccl

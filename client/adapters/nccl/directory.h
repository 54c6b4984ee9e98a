// The process's shadow communicators, and the communicators that NCCL is still making.
#pragma once

#include <memory>
#include <vector>

#include "client/adapters/nccl/shadow_comm.h"

namespace qr::nccl {

// A communicator that NCCL was asked for. NCCL may make it at the end of a group, or in a thread.
struct PendingInit {
  std::string name;
  Comm* wanted_at;  // the caller's variable
  Comm parent = nullptr;
  Comm comm = nullptr;  // NCCL writes it, perhaps later
  std::atomic<bool> give_up = false;
  bool is_told = false;
  bool is_in_background = false;

  // Passes the handle on, once NCCL has given one.
  void tell();
};

using PendingInits = std::vector<std::shared_ptr<PendingInit>>;

// Gives each its shadow communicator. `code` is what NCCL said; if that is kInProgress, so is the
// work here.
void settle(const PendingInits& inits, Code code);

// Whether a thread of ours is still making this communicator, or a child of it.
bool is_settling(Comm comm);
// As ncclCommGetAsyncError means it. Neither of these waits.
Code state_of(Comm comm);
// Null if it has none. It waits until the communicator, and any that is split from it, is settled,
// which `give_up` hastens.
std::shared_ptr<ShadowComm> shadow_of(Comm comm, bool give_up = false);
std::shared_ptr<ShadowComm> remove_shadow(Comm comm);

std::string name_of_new(const UniqueId& id, int rank);

}  // namespace qr::nccl

// The process's shadow communicators, and the communicators that NCCL is still making.
#pragma once

#include <memory>
#include <vector>

#include "client/adapters/nccl/shadow_comm.h"

namespace qr::nccl {

// A communicator that NCCL was asked to create. NCCL may finish it later: at ncclGroupEnd, or in a
// thread of its own.
struct PendingInit {
  std::string name;
  Comm* wanted_at;  // where the caller wants the handle
  Comm parent = nullptr;
  Comm comm = nullptr;  // NCCL writes it, perhaps later
  int max_blocks = 0;
  std::atomic<bool> give_up = false;
  bool is_told = false;
  bool is_in_background = false;

  // Copies the handle to `wanted_at`, once NCCL has written one.
  void tell();
};

using PendingInits = std::vector<std::shared_ptr<PendingInit>>;

// "Settles" each init: waits for NCCL to finish it, and joins its shadow communicator. `code` is
// NCCL's result. If that is kInProgress, the work goes on in the background.
void settle(const PendingInits& inits, Code code);

// Whether a background thread of ours is still settling this communicator, or a child of it.
bool is_settling(Comm comm);
// The shadow communicator's state, for ncclCommGetAsyncError. Like is_settling(), it never waits.
Code state_of(Comm comm);
// Null if `comm` has no shadow communicator. Waits until `comm` and its children are settled;
// `give_up` cancels their joins.
std::shared_ptr<ShadowComm> shadow_of(Comm comm, bool give_up = false);
// Never waits. Empty unless `comm` is a stand-in: see alone.h.
std::optional<Place> place_if_alone(Comm comm);
void add_shadow(Comm comm, std::shared_ptr<ShadowComm> shadow);
std::shared_ptr<ShadowComm> remove_shadow(Comm comm);

std::string name_of_new(const UniqueId& id, int rank);

}  // namespace qr::nccl

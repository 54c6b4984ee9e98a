// The ranks of one communicator that share a daemon, and their qreduce groups.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "client/adapters/mpi/memory.h"

namespace qr::mpi {

// A node's CPU or GPU group, as an algorithm uses it.
struct Group {
  qr_comm* comm;
  bool is_on_gpu;

  // False if a rank has declined the call: see qr_decline().
  bool submit(const qr_call& call) const;
  void wait() const;
};

class Node {
 public:
  // Joins the CPU group. Waits probe `progress` to drive MPI; no peer sends on it.
  Node(std::string name, int rank, int world, MPI_Comm progress);

  int rank() const { return rank_; }
  int world() const { return world_; }
  Group cpu() const { return {cpu_->get(), false}; }

  // Calls `algorithm(group, request)` on the group that suits all ranks' memory, unless a rank has
  // an objection. `algorithm` must start with a call on that group, and return false if it is
  // declined.
  template <class Algorithm>
  Way run(const Request& request, Algorithm algorithm) {
    const Homes homes = request.objection == Way::kTaken ? homes_of(request) : Homes{};
    // Host memory and no objection is the usual case, and needs no vote. Any other rank declines,
    // which brings all ranks to the vote.
    if (request.objection != Way::kTaken || homes.has_gpu()) {
      decline();
    } else if (algorithm(cpu(), request)) {
      return Way::kTaken;
    }
    const bool needs_mpi = homes.has_gpu() && request.is_host_only();
    const Vote vote = take_vote(needs_mpi ? Way::kGpuMemory : request.objection, homes);
    if (vote.objection != Way::kTaken) return vote.objection;
    if (vote.gpu_turn) {
      algorithm(Group{gpu_->get(), true}, request);
    } else {
      const OnHost host(request, homes);
      algorithm(cpu(), host.request());
      host.copy_back();
    }
    return Way::kTaken;
  }

  // The ranks' greatest objection. Collective, and only a barrier if none has one.
  Way poll(Way objection) const;

  bool has_failed() const;

  // Ends the peers' waits, after a local failure that they cannot see.
  void abort() const;

 private:
  struct Vote {
    Way objection;
    std::unique_lock<std::mutex> gpu_turn;  // held if all ranks use the GPU group
  };

  static int on_wait(void* node);
  // `gives_up` is polled during the wait for the other ranks, and ends it by returning true.
  qreduce::Communicator join(const std::string& name, Home home, std::function<bool()> gives_up);
  qreduce::Communicator join_cpu(const std::string& name);
  void decline() const;
  Vote take_vote(Way objection, Homes homes);
  void join_gpu(Home home);

  const std::string name_;
  const int rank_;
  const int world_;
  MPI_Comm progress_;
  std::function<bool()> gives_up_;  // set only during a join
  std::optional<qreduce::Communicator> cpu_;
  std::optional<qreduce::Communicator> gpu_;
  std::optional<Home> gpu_home_;  // set once the GPU join has been tried
  int gpu_joins_ = 0;
};

}  // namespace qr::mpi

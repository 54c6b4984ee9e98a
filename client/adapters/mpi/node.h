// The ranks of one communicator that share a daemon, and their qreduce groups.
#pragma once

#include <functional>
#include <mutex>
#include <optional>
#include <string>

#include "client/adapters/mpi/memory.h"

namespace qr::mpi {

// One of a node's groups, as an algorithm uses it.
struct Group {
  qr_comm* comm;
  bool is_on_gpu;

  // False if a rank has declined.
  bool submit(const qr_call& call) const;
  void wait() const;
};

class Node {
 public:
  // Joins the CPU group. `progress` is a communicator on which no message is ever sent.
  Node(std::string name, int rank, int world, MPI_Comm progress);

  int rank() const { return rank_; }
  int world() const { return world_; }
  Group cpu() const { return {cpu_->get(), false}; }

  // Calls `algorithm(group, request)` with the group that suits all ranks' memory, unless one has
  // an objection. It must start with a call on that group, and return false if that is declined.
  template <class Algorithm>
  Way run(const Request& request, Algorithm algorithm) {
    const Homes homes = request.objection == Way::kTaken ? homes_of(request) : Homes{};
    // The usual case needs no vote: a rank for which it does not hold declines.
    if (request.objection != Way::kTaken || homes.has_gpu()) {
      decline();
    } else if (algorithm(cpu(), request)) {
      return Way::kTaken;
    }
    const Vote vote = take_vote(request.objection, homes);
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

  // Collective.
  bool all_are_on_host(const Request& request) const;

  // Ends the peers' waits, after a failure that they cannot know of.
  void abort() const;

 private:
  struct Vote {
    Way objection;
    std::unique_lock<std::mutex> gpu_turn;  // held if all ranks use the GPU group
  };

  static int on_wait(void* node);
  // `gives_up` can end the wait for the other ranks.
  qreduce::Communicator join(const std::string& name, Home home, std::function<bool()> gives_up);
  qreduce::Communicator join_cpu(const std::string& name);
  void decline() const;
  Vote take_vote(Way objection, Homes homes);
  void join_gpu(Home home);

  const std::string name_;
  const int rank_;
  const int world_;
  MPI_Comm progress_;
  std::function<bool()> gives_up_;  // while it joins
  std::optional<qreduce::Communicator> cpu_;
  std::optional<qreduce::Communicator> gpu_;
  std::optional<Home> gpu_home_;  // set once that join has been tried
  int gpu_joins_ = 0;
};

}  // namespace qr::mpi

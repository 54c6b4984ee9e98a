// A team is the drop-in's state for one MPI communicator. It lives as an attribute of it.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "client/adapters/mpi/cluster.h"
#include "client/adapters/mpi/movement.h"

namespace qr::mpi {

class Team {
 public:
  // Not collective. Null if MPI refuses the handle.
  static Team* of(MPI_Comm comm);
  // MPI_Init and each MPI_Session_init count as one use of MPI. Finalizing need not free the
  // communicators, so the end of the last use leaves all groups that remain.
  static void begin_use();
  static void begin_session();
  static bool is_last_use();
  // `finalize` is MPI's own call. Returns whether that was the last use.
  static bool end_use(const std::function<void()>& finalize);
  // An attribute's callback may make collectives on a communicator that `original` is freeing. MPI
  // would never delete a team made then, so those calls must have none.
  static int free(MPI_Comm* comm, int (*original)(MPI_Comm*));
  static bool is_being_freed(MPI_Comm comm);

  explicit Team(MPI_Comm comm);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  int rank() const { return rank_; }
  int world() const { return world_; }

  // These run the call, or say why all ranks leave it to MPI. They throw if it fails.
  Way run(Request& request);
  Way run(Movement&& movement);
  Way barrier();

 private:
  static Team* look_up(MPI_Comm comm);
  bool mpi_is_faster(const Request& request) const;
  Way reach_single_node();
  Way run_on_node(const Request& request);
  bool votes_on(const Movement& movement) const;
  template <class Body>
  Way guarded(Body body);
  void join(bool for_request);
  void enter_group(const Layout& layout, uint64_t token);
  void leave();
  MPI_Comm split(int color) const;

  MPI_Comm comm_;
  int is_inter_ = 0;
  int rank_ = 0;
  int world_ = 0;
  std::optional<Layout> layout_;  // set once the ranks have tried to join
  bool is_settled_ = false;       // they will not try again
  bool can_combine_ = true;       // every rank can call MPI_Reduce_local
  bool has_run_ahead_ = false;    // there has been an eager call since the ranks last met
  int descriptors_ = 0;
  bool expects_gpu_memory_ = false;  // the same on all ranks
  MPI_Comm all_ = MPI_COMM_NULL;     // a private copy of comm_, sorted by node
  MPI_Comm rail_ = MPI_COMM_NULL;
  std::unique_ptr<Node> node_;
};

}  // namespace qr::mpi

// A team is the drop-in's state for one MPI communicator. It lives as an attribute of it.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "client/adapters/mpi/cluster.h"

namespace qr::mpi {

class Team {
 public:
  // Not collective. Null if MPI refuses the handle.
  static Team* of(MPI_Comm comm);
  // MPI_Init and each MPI_Session_init count as one use of MPI. Finalizing need not free the
  // communicators, so the end of the last use leaves all groups that remain.
  static void begin_use();
  // `finalize` is MPI's own call. Returns whether that was the last use.
  static bool end_use(const std::function<void()>& finalize);

  explicit Team(MPI_Comm comm);
  Team(const Team&) = delete;
  Team& operator=(const Team&) = delete;
  ~Team();

  // Runs the call, or says why all ranks leave it to MPI. Throws if it fails.
  Way run(Request& request);

 private:
  static Team* look_up(MPI_Comm comm);
  bool mpi_is_faster(const Request& request) const;
  void join();
  void leave();
  MPI_Comm split(int color) const;

  MPI_Comm comm_;
  int is_inter_ = 0;
  int rank_ = 0;
  int world_ = 0;
  std::optional<Layout> layout_;  // set once the ranks have tried to join
  int descriptors_ = 0;
  MPI_Comm all_ = MPI_COMM_NULL;  // a private copy of comm_, sorted by node
  MPI_Comm rail_ = MPI_COMM_NULL;
  std::unique_ptr<Node> node_;
};

}  // namespace qr::mpi

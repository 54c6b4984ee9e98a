// What the drop-in keeps for one MPI communicator. It lives as an attribute of it.
#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "client/adapters/mpi/cluster.h"

namespace qr::mpi {

class Team {
 public:
  // Null if MPI refuses the handle. It involves no other rank.
  static Team* of(MPI_Comm comm);
  // The world model and each session count as a use of MPI. Ending one need not free its
  // communicators, so the groups that remain are left when the last has ended.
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
  std::optional<Layout> layout_;  // once the ranks have tried to join
  int descriptors_ = 0;
  MPI_Comm all_ = MPI_COMM_NULL;  // a private copy
  MPI_Comm rail_ = MPI_COMM_NULL;
  std::unique_ptr<Node> node_;
};

}  // namespace qr::mpi

// A relay is one pipelined all-reduce over several nodes. Each piece is reduce-scattered within the
// node, all-reduced by MPI along the rails (see Layout), and all-gathered within the node. The next
// pieces are summed while one is on the network.
#pragma once

#include <array>

#include "client/adapters/mpi/node.h"

namespace qr::mpi {

class Relay {
 public:
  Relay(const Node& node, Group group, const Request& request, MPI_Comm rail, int rails)
      : node_(node), group_(group), request_(request), rail_(rail), rails_(rails) {}
  Relay(const Relay&) = delete;
  Relay& operator=(const Relay&) = delete;
  // Waits for pending transfers: MPI must be done with the buffers, even after a failure.
  ~Relay();

  // False if a rank of this node has declined.
  bool run();

 private:
  struct Piece {
    size_t first = 0;  // the index of its first value
    size_t share_count = 0;
    int rails = 0;
    MPI_Request transfer = MPI_REQUEST_NULL;
    Scratch on_host;  // a host copy of a GPU's share, since MPI may not be GPU-aware
  };

  size_t offset_of(const Piece& piece, int rail) const;
  qr_call call_for(qr_collective collective, const Piece& piece) const;
  bool sum_within_node(const Piece& piece) const;
  void start_transfer(Piece& piece) const;
  void finish(Piece& piece) const;

  const Node& node_;
  const Group group_;
  const Request& request_;
  MPI_Comm rail_;
  const int rails_;
  std::array<Piece, 3> under_way_;
};

}  // namespace qr::mpi

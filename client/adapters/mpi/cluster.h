// Collectives over several nodes: qreduce within each, and MPI between them.
#pragma once

#include <vector>

#include "client/adapters/mpi/node.h"

namespace qr::mpi {

// Which ranks of a communicator share a node.
struct Layout {
  // `daemons` has each rank's daemon id. A daemon with more ranks than a group can hold counts as
  // several nodes.
  explicit Layout(const std::vector<uint64_t>& daemons);

  struct Place {
    int node;
    int local_rank;
  };
  std::vector<Place> places;  // by rank
  std::vector<int> sizes;     // by node
  std::vector<int> firsts;    // by node: the number of ranks on the nodes before it
  // A rail is an MPI communicator of the ranks that have the same local rank, one on each node.
  // There are as many rails as the smallest node has ranks.
  int rails = 0;

  // A rank's index when the ranks are sorted by node.
  int position(int rank) const { return firsts[places[rank].node] + places[rank].local_rank; }
};

class Cluster {
 public:
  // `rail` is this rank's rail, ordered by node, or MPI_COMM_NULL if it is on none.
  Cluster(Node& node, const Layout& layout, MPI_Comm all, MPI_Comm rail)
      : node_(node), layout_(layout), all_(all), rail_(rail) {}

  Way run(Request request) const;

 private:
  void reduce_scatter(const Request& request) const;
  void all_gather(const Request& request) const;
  void broadcast(const Request& request) const;

  bool is_leader() const { return node_.rank() == 0; }
  bool is_sorted() const;
  void spread(std::byte* data, size_t size_bytes, int root) const;

  Node& node_;
  const Layout& layout_;
  MPI_Comm all_;
  MPI_Comm rail_;
};

}  // namespace qr::mpi

#include "client/adapters/mpi/cluster.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>

#include "client/adapters/mpi/errors.h"
#include "client/adapters/mpi/relay.h"

namespace qr::mpi {
namespace {

std::vector<int> scaled(std::vector<int> numbers, size_t factor) {
  for (int& number : numbers) number *= static_cast<int>(factor);
  return numbers;
}

}  // namespace

Layout::Layout(const std::vector<uint64_t>& daemons) {
  std::map<uint64_t, int> totals;
  for (const uint64_t daemon : daemons) ++totals[daemon];
  std::map<uint64_t, int> seen;
  std::map<std::pair<uint64_t, int>, int> nodes;
  for (const uint64_t daemon : daemons) {
    const int parts = (totals[daemon] + kMaxNodeRanks - 1) / kMaxNodeRanks;
    const int part = seen[daemon]++ * parts / totals[daemon];
    const int node = nodes.try_emplace({daemon, part}, nodes.size()).first->second;
    sizes.resize(nodes.size());
    places.push_back({node, sizes[node]++});
  }
  firsts.resize(sizes.size());
  std::exclusive_scan(sizes.begin(), sizes.end(), firsts.begin(), 0);
  rails = std::ranges::min(sizes);
}

Way Cluster::run(Request request) const {
  // An all-reduce has the same type on all ranks, so it needs no vote across nodes. The only
  // objection left is overlapping buffers, which is an error in MPI.
  if (request.collective == QR_ALL_REDUCE) {
    if (request.objection != Way::kTaken) return request.objection;
    return node_.run(request, [&](Group group, const Request& own) {
      return Relay(node_, group, own, rail_, layout_.rails).run();
    });
  }
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &request.objection, 1, MPI_UINT8_T, MPI_MAX, all_));
  if (request.objection != Way::kTaken) return request.objection;
  const OnHost host(request, homes_of(request));
  if (request.collective == QR_REDUCE_SCATTER) reduce_scatter(host.request());
  if (request.collective == QR_ALL_GATHER) all_gather(host.request());
  if (request.collective == QR_BROADCAST) broadcast(host.request());
  host.copy_back();
  return Way::kTaken;
}

bool Cluster::is_sorted() const {
  return std::ranges::is_sorted(layout_.places, {}, &Layout::Place::node);
}

void Cluster::spread(std::byte* data, size_t size_bytes, int root) const {
  qreduce::check(qr_broadcast(node_.cpu().comm, data, data, size_bytes, QR_U8, root, nullptr));
}

void Cluster::reduce_scatter(const Request& request) const {
  const size_t share = request.share_bytes();
  const Scratch sums = make_scratch(is_leader() ? request.in_bytes() : share * node_.world());
  const Scratch sorted = is_sorted() ? nullptr : make_scratch(request.in_bytes());
  for (int rank = 0; sorted && rank < request.world; ++rank) {
    std::memcpy(&sorted[layout_.position(rank) * share], request.in() + rank * share, share);
  }
  qreduce::check(qr_reduce(node_.cpu().comm, sorted ? sorted.get() : request.in(), sums.get(),
                           request.count * request.world, request.operation->call.dtype,
                           request.operation->call.op, QR_CODEC_AUTO, 0, nullptr));
  if (is_leader()) {
    check_mpi(PMPI_Reduce_scatter(MPI_IN_PLACE, sums.get(),
                                  scaled(layout_.sizes, request.count).data(),
                                  request.operation->mpi_type, request.operation->mpi_op, rail_));
  }
  spread(sums.get(), share * node_.world(), 0);
  std::memcpy(request.out(), &sums[node_.rank() * share], share);
}

void Cluster::all_gather(const Request& request) const {
  const size_t share = request.share_bytes();
  const Scratch scratch = is_sorted() ? nullptr : make_scratch(request.out_bytes());
  std::byte* const sorted = scratch ? scratch.get() : request.out();
  const size_t own_node = layout_.position(request.rank) - node_.rank();
  qreduce::check(qr_all_gather(node_.cpu().comm, request.in(), sorted + own_node * share, share,
                               QR_U8, QR_CODEC_EXACT, nullptr));
  if (is_leader()) {
    check_mpi(PMPI_Allgatherv(MPI_IN_PLACE, 0, MPI_BYTE, sorted,
                              scaled(layout_.sizes, share).data(),
                              scaled(layout_.firsts, share).data(), MPI_BYTE, rail_));
  }
  const size_t after = own_node + node_.world();
  spread(sorted, own_node * share, 0);
  spread(sorted + after * share, (request.world - after) * share, 0);
  for (int rank = 0; scratch && rank < request.world; ++rank) {
    std::memcpy(request.out() + rank * share, sorted + layout_.position(rank) * share, share);
  }
}

void Cluster::broadcast(const Request& request) const {
  const Layout::Place root = layout_.places[request.root];
  const bool has_root = root.node == layout_.places[request.rank].node;
  if (has_root) spread(request.out(), request.count, root.local_rank);
  if (is_leader()) {
    check_mpi(
        PMPI_Bcast(request.out(), static_cast<int>(request.count), MPI_BYTE, root.node, rail_));
  }
  if (!has_root) spread(request.out(), request.count, 0);
}

}  // namespace qr::mpi

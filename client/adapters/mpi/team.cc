#include "client/adapters/mpi/team.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <random>
#include <set>
#include <utility>

#include "client/adapters/mpi/process.h"

namespace qr::mpi {
namespace {

struct Teams {
  std::mutex mutex;
  std::set<Team*> all;
  int uses = 0;
  // The keyval of the Team attribute. It ends with MPI, so a later session needs a new one.
  int key = MPI_KEYVAL_INVALID;
};

// Never destroyed: a program may finalize from a static destructor.
Teams& teams() {
  static auto* const instance = new Teams;
  return *instance;
}

std::atomic<uint64_t> teams_ended;
thread_local bool is_finalizing = false;
std::atomic<int> descriptors_in_use;

// A group holds a file descriptor for each of its ranks. Most of the limit is left to the program.
int spare_descriptors() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return 0;
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 4096) / 4) - descriptors_in_use;
}

int descriptors_for(int ranks) { return ranks + 2; }

// What each rank tells the others before they join.
struct Card {
  uint64_t daemon;
  uint64_t token;
  int64_t spare_descriptors;
};

int make_key() {
  const auto forget = [](MPI_Comm, int, void* team, void*) {
    const std::unique_ptr<Team> owned(static_cast<Team*>(team));
    const std::scoped_lock lock(teams().mutex);
    teams().all.erase(owned.get());
    return int{MPI_SUCCESS};
  };
  int key = MPI_KEYVAL_INVALID;
  check_mpi(PMPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, forget, &key, nullptr));
  return key;
}

}  // namespace

Team* Team::of(MPI_Comm comm) {
  struct Last {
    MPI_Comm comm;
    Team* team;
    uint64_t teams_ended;  // MPI reuses a handle once its communicator is freed
  };
  thread_local Last last{};
  if (last.team == nullptr || last.comm != comm || last.teams_ended != teams_ended) {
    last = {comm, look_up(comm), teams_ended};
  }
  return last.team;
}

Team* Team::look_up(MPI_Comm comm) {
  const int key = [] {
    const std::scoped_lock lock(teams().mutex);
    if (teams().key == MPI_KEYVAL_INVALID) teams().key = make_key();
    return teams().key;
  }();
  void* known = nullptr;
  int found = 0;
  if (PMPI_Comm_get_attr(comm, key, static_cast<void*>(&known), &found) != MPI_SUCCESS) {
    return nullptr;
  }
  if (found != 0) return static_cast<Team*>(known);
  auto team = std::make_unique<Team>(comm);
  check_mpi(PMPI_Comm_set_attr(comm, key, team.get()));
  const std::scoped_lock lock(teams().mutex);
  return *teams().all.insert(team.release()).first;
}

void Team::begin_use() {
  const std::scoped_lock lock(teams().mutex);
  ++teams().uses;
}

bool Team::end_use(const std::function<void()>& finalize) {
  is_finalizing = true;
  finalize();
  is_finalizing = false;
  const std::scoped_lock lock(teams().mutex);
  if (--teams().uses > 0) return false;
  // The teams leave their groups but are not freed: an MPI that is newer than our header may have
  // sessions that we cannot count.
  for (Team* const team : teams().all) team->leave();
  teams().uses = 0;
  teams().key = MPI_KEYVAL_INVALID;
  return true;
}

Team::Team(MPI_Comm comm) : comm_(comm) {
  PMPI_Comm_test_inter(comm, &is_inter_);
  PMPI_Comm_rank(comm, &rank_);
  PMPI_Comm_size(comm, &world_);
}

void Team::leave() {
  ++teams_ended;
  node_.reset();
  descriptors_in_use -= std::exchange(descriptors_, 0);
}

Team::~Team() {
  leave();
  for (MPI_Comm* const comm : {&all_, &rail_}) {
    if (*comm != MPI_COMM_NULL && !is_finalizing) PMPI_Comm_free(comm);
  }
}

// Until the ranks have joined, the layout is unknown and this assumes a single node.
bool Team::mpi_is_faster(const Request& request) const {
  if (world_ == 1 || request.count == 0) return true;
  // In MPI, the root of a short broadcast returns without waiting for the others.
  if (request.collective == QR_BROADCAST && request.share_bytes() < 512) return true;
  // Two ranks need only one short message, and their sum has the same bits in either order.
  const size_t least_for_two = request.collective == QR_ALL_GATHER ? 8 << 10 : 1 << 10;
  if (world_ == 2 && request.share_bytes() < least_for_two) return true;
  if (!layout_ || layout_->sizes.size() == 1) return false;
  if (layout_->sizes.size() == static_cast<size_t>(world_)) return true;
  if (request.collective == QR_ALL_REDUCE) return false;
  // The other collectives cost a vote across the network, and their inter-node step counts bytes in
  // an int.
  const size_t size_bytes = std::max(request.in_bytes(), request.out_bytes());
  return size_bytes < (size_t{64} << 10) || size_bytes > INT_MAX;
}

Way Team::run(Request& request) {
  if (is_inter_ != 0) return Way::kInterCommunicator;
  request.place(rank_, world_);
  if (request.way != Way::kTaken) return request.way;
  if (!layout_ && !mpi_is_faster(request)) join();
  if (layout_ && !node_) return Way::kNoGroup;
  if (mpi_is_faster(request)) return Way::kSize;
  try {
    if (layout_->sizes.size() > 1) return Cluster(*node_, *layout_, all_, rail_).run(request);
    // MPI copies a long message between two processes once, and staging copies it twice.
    const bool is_long_swap =
        world_ == 2 && request.collective == QR_ALL_GATHER && request.share_bytes() >= 128 << 10;
    if (is_long_swap && node_->all_are_on_host(request)) return Way::kSize;
    return node_->run(request, [](Group group, const Request& own) {
      const bool is_taken = group.submit(own.call());
      group.wait();
      return is_taken;
    });
  } catch (const std::exception& failure) {
    const auto* const known = dynamic_cast<const qreduce::Error*>(&failure);
    // All ranks of a node find a mismatch in the same call, so they can go on with plain MPI.
    if (known != nullptr && known->status() == QR_MISMATCH && layout_->sizes.size() == 1) {
      node_.reset();
    } else {
      node_->abort();
    }
    throw;
  }
}

MPI_Comm Team::split(int color) const {
  MPI_Comm part = MPI_COMM_NULL;
  check_mpi(PMPI_Comm_split(comm_, color, layout_->position(rank_), &part));
  // Errors are raised on the program's communicator, whose handler may change, and not on this one.
  if (part != MPI_COMM_NULL) PMPI_Comm_set_errhandler(part, MPI_ERRORS_RETURN);
  return part;
}

void Team::join() {
  std::random_device random;
  const Card own{daemon_id(), uint64_t{random()} << 32 | random(), spare_descriptors()};
  std::vector<Card> cards(world_);
  check_mpi(PMPI_Allgather(&own, sizeof own, MPI_BYTE, cards.data(), sizeof own, MPI_BYTE, comm_));
  std::vector<uint64_t> daemons(world_);
  std::ranges::transform(cards, daemons.begin(), &Card::daemon);
  const Layout& layout = layout_.emplace(daemons);
  for (int rank = 0; rank < world_; ++rank) {
    const int needed = descriptors_for(layout.sizes[layout.places[rank].node]);
    if (cards[rank].daemon == 0 || cards[rank].spare_descriptors < needed) return;
  }

  const auto [node, local_rank] = layout.places[rank_];
  descriptors_in_use += descriptors_ = descriptors_for(layout.sizes[node]);
  all_ = split(0);
  if (layout.sizes.size() > 1)
    rail_ = split(local_rank < layout.rails ? local_rank : MPI_UNDEFINED);
  std::string problem;
  try {
    node_ = std::make_unique<Node>(std::to_string(cards[0].token) + "-" + std::to_string(node),
                                   local_rank, layout.sizes[node], all_);
  } catch (const qreduce::Error& failure) {
    problem = failure.what();
  }
  int first_without = node_ ? world_ : rank_;
  check_mpi(PMPI_Allreduce(MPI_IN_PLACE, &first_without, 1, MPI_INT, MPI_MIN, all_));
  if (first_without == world_) return;
  node_.reset();
  give_up(first_without == rank_ ? problem : "");
}

}  // namespace qr::mpi

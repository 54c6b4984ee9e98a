#include "client/adapters/mpi/team.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <climits>
#include <random>
#include <set>
#include <utility>

#include "client/adapters/mpi/errors.h"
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
std::atomic<bool> has_used_sessions;
thread_local bool is_finalizing = false;
thread_local const MPI_Comm* being_freed = nullptr;
std::atomic<int> descriptors_in_use;

// A group holds a file descriptor for each of its ranks. Most of the limit is left to the program.
int descriptor_budget() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return 0;
  return static_cast<int>(std::min<rlim_t>(limit.rlim_cur, 4096) / 4);
}

int descriptors_for(int ranks) { return ranks + 2; }

// Open MPI's MPI_Reduce_local crashes unless MPI_COMM_WORLD is alive, and a session's communicator
// may outlive that.
bool can_reduce_locally() {
#ifdef OPEN_MPI
  int has_started = 0;
  PMPI_Initialized(&has_started);
  return has_started != 0 && !has_used_sessions;
#else
  return true;
#endif
}

// What each rank tells the others before they join.
struct Card {
  uint64_t daemon;
  uint64_t token;
  int32_t spare_descriptors;
  bool has_gpu_driver;
  bool can_reduce_locally;
  uint16_t padding = 0;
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

void Team::begin_session() {
  has_used_sessions = true;
  begin_use();
}

bool Team::is_last_use() {
  const std::scoped_lock lock(teams().mutex);
  return teams().uses == 1;
}

int Team::free(MPI_Comm* comm, int (*original)(MPI_Comm*)) {
  MPI_Comm handle = comm != nullptr ? *comm : MPI_COMM_NULL;
  // A callback may free other communicators.
  const MPI_Comm* const outer = std::exchange(being_freed, &handle);
  const int code = original(comm);
  being_freed = outer;
  return code;
}

bool Team::is_being_freed(MPI_Comm comm) { return being_freed != nullptr && *being_freed == comm; }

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
  if (world_ == 1 || request.in_bytes() == 0) return true;
  if (!layout_ || layout_->sizes.size() == 1) return false;
  if (layout_->sizes.size() == static_cast<size_t>(world_)) return true;
  if (request.collective == QR_ALL_REDUCE) return false;
  // The other collectives cost a vote across the network, and their inter-node step counts bytes in
  // an int.
  const size_t size_bytes = std::max(request.in_bytes(), request.out_bytes());
  return size_bytes < (size_t{64} << 10) || size_bytes > INT_MAX;
}

template <class Body>
Way Team::guarded(Body body) {
  try {
    return body();
  } catch (const std::exception& failure) {
    const auto* const known = dynamic_cast<const qreduce::Error*>(&failure);
    if (known == nullptr || known->status() != QR_MISMATCH || layout_->sizes.size() > 1) {
      node_->abort();
    } else if (!node_->has_failed()) {
      // An eager call has dropped a share of the wrong size.
      throw MpiError(MPI_ERR_TRUNCATE, failure.what());
    } else if (!has_run_ahead_) {
      // All ranks have found it in the same call, so they can go on with plain MPI.
      node_.reset();
    }
    throw;
  }
}

Way Team::run(Request& request) {
  if (is_inter_ != 0) return Way::kInterCommunicator;
  request.place(rank_, world_);
  if (request.way != Way::kTaken) return request.way;
  if (!is_settled_ && !mpi_is_faster(request)) join(true);
  if (is_settled_ && !node_) return Way::kNoGroup;
  if (mpi_is_faster(request)) return Way::kSize;
  if (request.operation->call.combiner != nullptr && !can_combine_) return Way::kOperation;
  if (layout_->sizes.size() > 1 && request.is_host_only()) return Way::kNodes;
  return guarded([&] {
    const Way way = layout_->sizes.size() == 1
                        ? run_on_node(request)
                        : Cluster(*node_, *layout_, all_, rail_).run(request);
    has_run_ahead_ = false;
    return way;
  });
}

Way Team::run_on_node(const Request& request) {
  const auto submit = [](Group group, const Request& own) {
    const bool is_taken = group.submit(own.call());
    group.wait();
    return is_taken;
  };
  const Operation& operation = *request.operation;
  if (!operation.has_gaps) return node_->run(request, submit);
  // qreduce writes whole items, so MPI copies them to the caller's memory.
  const Scratch result = make_scratch(request.out_bytes());
  Request redirected = request;
  redirected.send = request.in();
  redirected.receive = result.get();
  const Way way = node_->run(redirected, submit);
  const auto items = static_cast<MPI_Count>(request.count / operation.item_values);
  if (way == Way::kTaken) {
    TypedCopier(all_, rank_)({request.receive, items, operation.mpi_type},
                             {result.get(), items, operation.mpi_type});
  }
  return way;
}

// kTaken if the communicator is one group.
Way Team::reach_single_node() {
  if (!layout_) join(false);
  if (is_settled_ && !node_) return Way::kNoGroup;
  if (layout_->sizes.size() > 1) return Way::kNodes;
  return node_ ? Way::kTaken : Way::kNoGroup;
}

// A vote costs a barrier. It is worth that where it may spare large copies through the host.
bool Team::votes_on(const Movement& movement) const {
  constexpr uint64_t kLeastBytes = 512 << 10;
  constexpr uint64_t kLeastGpuBytes = 4 << 10;
  const std::optional<uint64_t> size_bytes = movement.agreed_bytes();
  if (!size_bytes) return expects_gpu_memory_;
  return *size_bytes >= (expects_gpu_memory_ ? kLeastGpuBytes : kLeastBytes);
}

Way Team::run(Movement&& movement) {
  if (is_inter_ != 0) return Way::kInterCommunicator;
  if (world_ == 1) return Way::kSize;
  Way way = movement.place(rank_, world_);
  if (way == Way::kTaken) way = reach_single_node();
  if (way != Way::kTaken) return way;
  if (movement.has_combiner() && !can_combine_) return Way::kOperation;
  const TypedCopier copy(all_, rank_);
  if (!movement.has_committed_types(copy)) return Way::kArguments;
  return guarded([&] {
    has_run_ahead_ = true;
    movement.lay_out();
    const Way voted = votes_on(movement) ? node_->poll(movement.objection()) : Way::kTaken;
    if (voted == Way::kGpuMemory) expects_gpu_memory_ = true;
    if (voted == Way::kTaken) movement.run(node_->cpu().comm, copy);
    return voted;
  });
}

Way Team::barrier() {
  if (is_inter_ != 0) return Way::kInterCommunicator;
  if (world_ == 1) return Way::kSize;
  if (const Way way = reach_single_node(); way != Way::kTaken) return way;
  return guarded([&] {
    qreduce::check(qr_barrier(node_->cpu().comm, nullptr));
    has_run_ahead_ = false;
    return Way::kTaken;
  });
}

MPI_Comm Team::split(int color) const {
  MPI_Comm part = MPI_COMM_NULL;
  check_mpi(PMPI_Comm_split(comm_, color, layout_->position(rank_), &part));
  // Errors are raised on the program's communicator, whose handler may change, and not on this one.
  if (part != MPI_COMM_NULL) PMPI_Comm_set_errhandler(part, MPI_ERRORS_RETURN);
  return part;
}

// Requests gain most from a group, so other calls leave them half of the descriptors.
void Team::join(bool for_request) {
  std::random_device random;
  const Card own{daemon_id(), uint64_t{random()} << 32 | random(),
                 descriptor_budget() / (for_request ? 1 : 2) - descriptors_in_use,
                 qr_has_gpu_driver() != 0, can_reduce_locally()};
  std::vector<Card> cards(world_);
  check_mpi(PMPI_Allgather(&own, sizeof own, MPI_BYTE, cards.data(), sizeof own, MPI_BYTE, comm_));
  std::vector<uint64_t> daemons(world_);
  std::ranges::transform(cards, daemons.begin(), &Card::daemon);
  const Layout& layout = layout_.emplace(daemons);
  expects_gpu_memory_ = std::ranges::any_of(cards, &Card::has_gpu_driver);
  can_combine_ = std::ranges::all_of(cards, &Card::can_reduce_locally);
  is_settled_ = for_request || std::ranges::count(daemons, 0) != 0;
  if (!for_request && layout.sizes.size() > 1) return;
  for (int rank = 0; rank < world_; ++rank) {
    const int needed = descriptors_for(layout.sizes[layout.places[rank].node]);
    if (cards[rank].daemon == 0 || cards[rank].spare_descriptors < needed) return;
  }
  is_settled_ = true;
  enter_group(layout, cards[0].token);
}

void Team::enter_group(const Layout& layout, uint64_t token) {
  const auto [node, local_rank] = layout.places[rank_];
  descriptors_in_use += descriptors_ = descriptors_for(layout.sizes[node]);
  all_ = split(0);
  if (layout.sizes.size() > 1)
    rail_ = split(local_rank < layout.rails ? local_rank : MPI_UNDEFINED);
  std::string problem;
  try {
    node_ = std::make_unique<Node>(std::to_string(token) + "-" + std::to_string(node), local_rank,
                                   layout.sizes[node], all_);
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

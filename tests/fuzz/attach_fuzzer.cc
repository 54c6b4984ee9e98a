// The attach socket of a daemon in this process: joins, requests, restarts and claims.
//
// The input is a list of Steps by up to four ranks. Each step makes the message that the library
// would send next, and then alters its bytes, its length and its descriptors.
#include <fcntl.h>
#include <linux/sockios.h>
#include <spdlog/spdlog.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include <random>

#include "client/core/holdings.h"
#include "client/tools/must.h"
#include "daemon/attach/attach_server.h"
#include "proto/base/text_field.h"
#include "proto/shared/succession.h"
#include "tests/fuzz/fuzzer.h"
#include "tests/fuzz/mock_gpus.h"

namespace qr::fuzz {
namespace {

using client::Letter;
using client::must;
using client::share_fd;
using client::SharedFd;

constexpr int kRanks = 4;
constexpr daemon::Quota kQuota{.memory_mib = 512, .groups = 4, .buffers = 8, .connections = 16};

enum class Action : uint8_t {
  kJoin,
  kRequest,
  kClaim,     // connects, and sends the claim itself
  kContinue,  // sends the next message of the claim
  kHangUp,
  kRestart,
  kWritePage,
  kInspect,
  kCount
};

// Zeros in the last six fields leave the message as it is.
struct Step {
  Action action;
  uint8_t rank;
  uint8_t kind;  // of a request; the flags of a join; whether a restart is planned
  uint8_t reserved;
  uint32_t argument;
  uint8_t fd_position;  // from 1
  uint8_t fd;           // among those at hand, or none
  uint16_t size_bytes;
  uint16_t patch_at;
  uint16_t patch_bytes;
  uint64_t patch;
};

enum JoinFlag : uint8_t { kByDaemon = 1, kOnGpus = 2, kAsHeir = 4, kAsOldLibrary = 8 };

void overwrite(const Step& step, std::span<std::byte> bytes) {
  const std::span<std::byte> rest = bytes.subspan(step.patch_at % bytes.size());
  std::memcpy(rest.data(), &step.patch,
              std::min({size_t{step.patch_bytes}, sizeof step.patch, rest.size()}));
}

Fd sealed_memory(size_t size_bytes, int seals) {
  Fd memory(memfd_create("fuzz", MFD_ALLOW_SEALING));
  require(ftruncate(memory.get(), static_cast<off_t>(size_bytes)) == 0 &&
              fcntl(memory.get(), F_ADD_SEALS, seals) == 0,
          "the fuzzer gets memory");
  return memory;
}

Fd pidfd_of_dead_process() {
  const pid_t child = fork();
  if (child == 0) _exit(0);
  Fd pidfd = open_pidfd(child);
  waitpid(child, nullptr, 0);
  return pidfd;
}

// What lasts from one input to the next.
class Machine {
 public:
  Machine() {
    spdlog::set_level(spdlog::level::off);
    services.quotas.adopt({kQuota, {}});
    constexpr int kSealed = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL;
    const size_t page_bytes = whole_page_bytes(2) + 8 * kKiB;
    std::array<int, 4> ends{};
    require(pipe(ends.data()) == 0 && socketpair(AF_UNIX, SOCK_STREAM, 0, &ends[2]) == 0,
            "the fuzzer gets descriptors");
    for (const int fd : ends) odd_fds.push_back(share_fd(Fd(fd)));
    for (const int fd : {eventfd(0, 0), open(kMockDeviceFile, O_RDWR),
                         open(kMockDeviceFile, O_PATH), open(folder.path().c_str(), O_RDONLY),
                         open(folder.path().c_str(), O_TMPFILE | O_RDWR, 0600)}) {
      odd_fds.push_back(share_fd(Fd(fd)));
    }
    for (const int seals : {0, F_SEAL_SHRINK, kSealed | F_SEAL_WRITE})
      odd_fds.push_back(share_fd(sealed_memory(page_bytes, seals)));
    odd_fds.push_back(share_fd(sealed_memory(0, kSealed)));
    odd_fds.push_back(share_fd(open_pidfd(getpid())));
    odd_fds.push_back(share_fd(pidfd_of_dead_process()));
  }
  Machine(const Machine&) = delete;
  Machine& operator=(const Machine&) = delete;
  ~Machine() { rmdir(folder.path().c_str()); }

  void require_nothing_held() {
    using daemon::Resource;
    for (const auto& [resource, all] : {std::pair(Resource::kMemory, kQuota.memory_mib * kMiB),
                                        {Resource::kGroups, kQuota.groups},
                                        {Resource::kBuffers, kQuota.buffers},
                                        {Resource::kRankConnections, kQuota.connections}}) {
      require(services.quotas.charge(getuid(), resource, all).has_value(), "quotas are given back");
    }
    const auto fds = std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
    // libFuzzer opens a few of its own.
    if (!most_fds_) most_fds_ = fds + 2;
    require(fds <= *most_fds_, "descriptors are closed");
  }

  const daemon::RuntimeFolder folder = make_folder();
  MockGpus gpus;
  daemon::Services services{daemon::Planner(), {}, {}, [this](BackendKind) { return &gpus; }};
  std::vector<SharedFd> odd_fds;

 private:
  static daemon::RuntimeFolder make_folder() {
    std::string path = std::filesystem::temp_directory_path() / "qreduce-fuzz-XXXXXX";
    require(mkdtemp(path.data()) != nullptr, "the fuzzer gets a folder");
    return must(daemon::RuntimeFolder::open(path));
  }

  std::optional<ptrdiff_t> most_fds_;
};

struct Daemon {
  explicit Daemon(Machine& machine)
      : registry(machine.services), server(registry, machine.services) {
    must(server.listen({machine.folder, kAttachSocketName, {}}));
  }

  daemon::Registry registry;
  daemon::AttachServer server;
};

struct Rank {
  Fd socket;
  Join join{};
  std::optional<Request> asked;  // empty until the join is answered
  std::optional<client::Holdings> holdings;
  std::deque<Letter> rest_of_claim;
  bool is_claiming = false;  // as far as the daemon knows
  Mapping page;
};

class Scene {
 public:
  Scene(Machine& machine, Input input)
      : machine_(machine), input_(input), daemon_(machine), fds_(machine.odd_fds) {}

  bool play() {
    while (!input_.is_empty()) {
      take(input_.take<Step>());
      for (Rank& rank : ranks_) read_replies(rank);
    }
    inspect();
    return is_accepted_ && std::ranges::none_of(ranks_, [](const Rank& rank) {
             return rank.socket && !rank.holdings;
           });
  }

 private:
  void take(const Step& step) {
    Rank& rank = ranks_[step.rank % kRanks];
    switch (static_cast<Action>(static_cast<int>(step.action) % static_cast<int>(Action::kCount))) {
      case Action::kJoin:
        return join(rank, step);
      case Action::kRequest:
        return request(rank, step);
      case Action::kClaim:
        if (!rank.holdings) return;
        connect(rank);
        rank.rest_of_claim = must(rank.holdings->claim());
        rank.is_claiming = true;
        [[fallthrough]];
      case Action::kContinue:
        return continue_claim(rank, step);
      case Action::kHangUp:
        return hang_up(rank);
      case Action::kRestart:
        machine_.services.expects_successor = step.kind % 2 != 0;
        daemon_.emplace(machine_);
        for (Rank& each : ranks_) each.socket.reset();
        return;
      case Action::kWritePage:
        if (!rank.page) return;
        overwrite(step, {rank.page.get(), sizeof(GroupPage) + sizeof(RankPage)});
        return ring_doorbell(reinterpret_cast<GroupPage*>(rank.page.get())->daemon_doorbell);
      default:
        return inspect();
    }
  }

  void connect(Rank& rank) {
    hang_up(rank);
    rank.socket = must(connect_to(machine_.folder.path() / kAttachSocketName, SOCK_SEQPACKET,
                                  std::chrono::seconds(30)));
  }

  static void await_socket(const Rank& rank, const std::function<bool()>& condition,
                           const char* promise) {
    const Fd changes(epoll_create1(0));
    epoll_event event{EPOLLOUT | EPOLLRDHUP | EPOLLET, {}};
    epoll_ctl(changes.get(), EPOLL_CTL_ADD, rank.socket.get(), &event);
    await(condition, [&] { epoll_wait(changes.get(), &event, 1, kNap.count()); }, promise);
  }

  // The daemon hangs up in turn once it has dealt with that.
  static void hang_up(Rank& rank) {
    if (!rank.socket) return;
    shutdown(rank.socket.get(), SHUT_WR);
    await_socket(rank, [&] { return has_hung_up(rank.socket); }, "the daemon lets a rank go");
    rank.socket.reset();
  }

  void join(Rank& rank, const Step& step) {
    connect(rank);
    Join join{.rank = step.rank % kRanks, .world = static_cast<int>(step.argument % 8)};
    const bool on_gpus = (step.kind & kOnGpus) != 0;
    join.options = {on_gpus ? BackendKind::kCuda : BackendKind::kCpu,
                    (step.kind & kByDaemon) != 0 ? Executor::kDaemon : Executor::kInline};
    join.options.codec = Codec::kExact;
    if (on_gpus) join.device = mock_gpu(join.rank);
    if ((step.kind & kAsHeir) != 0) join.arrival = Arrival::kHeir;
    if ((step.kind & kAsOldLibrary) != 0) join.preamble.oldest = join.preamble.newest = 2;
    write_text(join.group, "fuzz");
    const auto own = must(client::open_credentials(join, kMockDeviceFile));
    rank = {std::move(rank.socket)};
    const Packet sent = alter(Letter::of(join, own), step, rank);
    rank.join = sent.as<Join>();
    settle(rank);
  }

  void request(Rank& rank, const Step& step) {
    if (!rank.socket) return;
    Request request{.kind = static_cast<RequestKind>(step.kind), .argument = step.argument};
    std::vector<SharedFd> attached;
    if (request.kind == RequestKind::kRegister) attached.push_back(fds_.back());
    if (request.kind == RequestKind::kInherit) {
      const Heirloom heirloom{BufferId{step.argument}, 1, 100};
      std::memcpy(request.text, &heirloom, sizeof heirloom);
    }
    if (request.kind == RequestKind::kFree && rank.holdings)
      rank.holdings->remove(BufferId{step.argument});
    const auto sent = alter(Letter::of(request, attached), step, rank).as<Request>();
    if (is_answered(sent.kind)) rank.asked = sent;
    settle(rank);
  }

  void continue_claim(Rank& rank, const Step& step) {
    if (!rank.socket || rank.rest_of_claim.empty()) return;
    const Packet sent = alter(std::move(rank.rest_of_claim.front()), step, rank);
    rank.rest_of_claim.pop_front();
    if (sent.as<Request>().kind == RequestKind::kResume) rank.is_claiming = false;
    settle(rank);
  }

  // Sends it too, and returns the bytes that were sent.
  Packet alter(Letter letter, const Step& step, const Rank& rank) {
    overwrite(step, letter.bytes);
    if (step.size_bytes != 0) letter.bytes.resize(1 + step.size_bytes % (3 * kKiB));
    if (const size_t position = step.fd_position % 5; position != 0) {
      const size_t which = step.fd % (fds_.size() + 1);
      letter.fds.resize(std::max(letter.fds.size(), position));
      letter.fds[position - 1] = which < fds_.size() ? fds_[which] : nullptr;
    }
    is_accepted_ &= letter.send(rank.socket);
    return {std::move(letter.bytes)};
  }

  // Waits for the daemon, so that an input always has the same effect. It has dealt with a message
  // when it has read the next, but within a claim no message is without effect.
  static void settle(const Rank& rank) {
    if (!rank.is_claiming) send_message(rank.socket, Request{.kind = RequestKind::kFree});
    const auto is_read = [&] {
      int unread = 0;
      // The kernel keeps one byte of a message's charge while it wakes the sender.
      return ioctl(rank.socket.get(), SIOCOUTQ, &unread) == 0 && unread <= 1;
    };
    await_socket(
        rank, [&] { return is_read() || has_hung_up(rank.socket); },
        "the daemon reads a message or hangs up");
  }

  void read_replies(Rank& rank) {
    while (rank.socket && wait_readable(std::array{rank.socket.get()}, {}) == 0) {
      Result<Packet> packet = receive_packet(rank.socket);
      if (!packet) rank.socket.reset();
      const bool is_granted = packet && packet->as<Reply>().status == Status::kOk;
      is_accepted_ &= is_granted;
      if (is_granted) keep(rank, *packet);
    }
  }

  void keep(Rank& rank, Packet& packet) {
    const auto reply = packet.as<Reply>();
    const MemoryGrant& memory = reply.memory;
    if (!rank.holdings && !packet.fds.empty()) {
      rank.holdings.emplace(rank.join, kMockDeviceFile, reply, packet.fds[0]);
      rank.page =
          part_of(must(map_host_memory(packet.fds[0], memory.host_bytes)), memory.host_offsets[0]);
    } else if (rank.holdings && rank.asked) {
      rank.holdings->add(*std::exchange(rank.asked, {}), reply, packet.fds);
    }
    if (!packet.fds.empty() && fds_.size() < 63) fds_.push_back(share_fd(std::move(packet.fds[0])));
  }

  void inspect() {
    for (const auto& group : daemon_->registry.list({getuid()})) {
      const daemon::api::Group described = group->inspect();
      is_accepted_ &= described.state() != daemon::api::Group::FAILED;
    }
  }

  Machine& machine_;
  Input input_;
  std::array<Rank, kRanks> ranks_;
  std::optional<Daemon> daemon_;
  std::vector<SharedFd> fds_;  // the odd ones, and then those that were granted
  bool is_accepted_ = true;
};

// Writes a seed.
class Script {
 public:
  Script(uint8_t world, uint8_t flags) : flags_(flags) { join(world, flags); }

  Script& join(uint8_t world, uint8_t flags) {
    world_ = world;
    all(Action::kJoin, flags, world).ask(RequestKind::kStage).ask(RequestKind::kAgree);
    if ((flags_ & kByDaemon) != 0) ask(RequestKind::kBounce);
    return ask(RequestKind::kStart);
  }
  Script& one(Action action, uint8_t rank = 0, uint8_t kind = 0, uint32_t argument = 0) {
    append(bytes, Step{action, rank, kind, 0, argument});
    return *this;
  }
  Script& all(Action action, uint8_t kind = 0, uint32_t argument = 0) {
    for (uint8_t rank = 0; rank < world_; ++rank) one(action, rank, kind, argument);
    return *this;
  }
  Script& ask(RequestKind kind, uint32_t argument = 0) {
    return all(Action::kRequest, static_cast<uint8_t>(kind), argument);
  }
  Script& connect(uint8_t rank, uint32_t peer) {
    return one(Action::kRequest, rank, static_cast<uint8_t>(RequestKind::kConnect), peer);
  }
  Script& restart(int holdings) {
    one(Action::kRestart, 0, 1).all(Action::kClaim);
    for (int message = 0; message <= holdings; ++message) all(Action::kContinue);
    return *this;
  }

  Bytes bytes;

 private:
  const uint8_t flags_;
  uint8_t world_ = 0;
};

// Changes one thing about a step. Most of a message is names and arrays, so patches favour the
// rest.
void mutate(Step& step, std::mt19937_64& random) {
  const auto below = [&](uint64_t end) { return random() % end; };
  const uint64_t number =
      std::array{below(4), below(20), (uint64_t{1} << below(64)) - below(2), random()}[below(4)];
  switch (below(12)) {
    case 0:
      step.action = static_cast<Action>(below(static_cast<int>(Action::kCount)));
      [[fallthrough]];
    case 1:
      step.kind = below(static_cast<int>(RequestKind::kCount));
      return;
    case 2:
      step.argument = number;
      return;
    case 3:
      step.size_bytes = below(sizeof(Holding));
      return;
    case 4:
    case 5:
      step.fd_position = 1 + below(3);
      step.fd = random();
      return;
    default:
      step.patch = number;
      step.patch_bytes = 1 << below(4);
      step.patch_at = std::array{below(64), sizeof(Request) + below(56),
                                 kFirstJoinBytes + below(sizeof(Claim) - kFirstJoinBytes),
                                 below(sizeof(Holding))}[below(4)] /
                      step.patch_bytes * step.patch_bytes;
  }
}

}  // namespace

bool run(Input input) {
  static Machine machine;
  machine.services.expects_successor = false;
  const bool is_accepted = Scene(machine, input).play();
  machine.require_nothing_held();
  return is_accepted;
}

std::vector<Bytes> seeds() {
  using enum RequestKind;
  std::vector<Bytes> all;
  for (uint8_t flags = 0; flags <= (kByDaemon | kOnGpus); ++flags) {
    const int at_start = (flags & kByDaemon) != 0 ? 2 : 1;
    all.push_back(Script(1, flags).ask(kAllocate, 100).restart(at_start + 1).ask(kFree, 1).bytes);
    all.push_back(Script(2, flags)
                      .ask(kExperts, 100)
                      .connect(0, 1)
                      .connect(1, 0)
                      .restart(at_start + 2)
                      .connect(1, 0)
                      .ask(kAllocate, 5000)
                      .bytes);
    all.push_back(Script(2, flags).ask(kNewcomers).join(2, flags | kAsHeir).ask(kInherit, 1).bytes);
  }
  all.push_back(Script(2, kOnGpus).ask(kRegister).bytes);
  all.push_back(Script(2, kOnGpus | kAsOldLibrary).bytes);
  all.push_back(Script(2, kByDaemon).one(Action::kWritePage).one(Action::kInspect).bytes);
  return all;
}

}  // namespace qr::fuzz

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names
extern "C" [[gnu::weak]] size_t LLVMFuzzerMutate(uint8_t* data, size_t size_bytes,
                                                 size_t most_bytes);

// Its own mutations mostly shift all later steps, and an input takes too long to waste many.
extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size_bytes, size_t most_bytes,
                                          unsigned seed) {
  using qr::fuzz::Step;
  std::mt19937_64 random(seed);
  const size_t steps = size_bytes / sizeof(Step);
  if (steps == 0 || random() % 8 == 0) return LLVMFuzzerMutate(data, size_bytes, most_bytes);
  // A step that is refused spoils those after it, so later ones are picked more often.
  const auto pick = [&] {
    return data + std::max(random() % steps, random() % steps) * sizeof(Step);
  };
  Step step{};
  uint8_t* const at = pick();
  std::memcpy(&step, random() % 8 == 0 ? pick() : at, sizeof step);
  qr::fuzz::mutate(step, random);
  std::memcpy(at, &step, sizeof step);
  return size_bytes;
}
// NOLINTEND(readability-identifier-naming)

#include "client/watcher.h"

#include <poll.h>
#include <sys/eventfd.h>

#include <csignal>

#include "proto/error.h"

namespace qr::client {
namespace {

constexpr int kHandOffCheckMs = 50;

}  // namespace

Result<std::unique_ptr<Watcher>> Watcher::start(Board& board, std::vector<PrivateFd> pidfds,
                                                int daemon_socket) {
  Fd stop(eventfd(0, EFD_CLOEXEC));
  if (!stop) return os_error(Status::kOutOfMemory, "cannot make an eventfd");
  return std::make_unique<Watcher>(board, std::move(pidfds), daemon_socket, std::move(stop));
}

Watcher::Watcher(Board& board, std::vector<PrivateFd> pidfds, int daemon_socket, Fd stop)
    : board_(board),
      pidfds_(std::move(pidfds)),
      daemon_socket_(daemon_socket),
      stop_(std::move(stop)),
      thread_([this] { run(); }) {}

Watcher::~Watcher() {
  eventfd_write(stop_.get(), 1);
  thread_.join();
}

void Watcher::run() {
  // Signals are for the application's threads.
  sigset_t all;
  sigfillset(&all);
  pthread_sigmask(SIG_BLOCK, &all, nullptr);
  pthread_setname_np(pthread_self(), "qreduce-watch");

  std::vector<pollfd> watched;
  watched.reserve(pidfds_.size() + 2);
  for (const PrivateFd& pidfd : pidfds_) watched.push_back({pidfd.get(), POLLIN, 0});
  watched.push_back({daemon_socket_, POLLRDHUP, 0});
  watched.push_back({stop_.get(), POLLIN, 0});
  pollfd& daemon = watched[pidfds_.size()];

  for (;;) {
    poll(watched.data(), watched.size(), daemon_socket_ >= 0 ? kHandOffCheckMs : -1);
    if (watched.back().revents != 0) return;
    RankSet ended = 0;
    for (size_t rank = 0; rank < pidfds_.size(); ++rank) {
      if (watched[rank].revents == 0) continue;
      ended |= RankSet{1} << rank;
      watched[rank].fd = -1;
    }
    if (const RankSet dead = ended & ~board_.left(); dead != 0) {
      board_.raise(make_failure(Status::kPeerLost, dead));
    }
    if (daemon.revents != 0) {
      daemon.fd = -1;
      board_.raise(make_failure(Status::kDaemonLost, 0,
                                "the daemon, which runs this group's calls, has exited"));
    }
    if (daemon_socket_ >= 0) check_hand_off();
  }
}

void Watcher::check_hand_off() {
  RankPage& own = board_.own();
  const uint64_t ticket = load_acquire(own.ready);
  if (load_acquire(own.done) >= ticket) return;
  if (ticket != awaited_ticket_) {
    awaited_ticket_ = ticket;
    awaited_since_ = Clock::now();
  } else {
    store_release(own.stalled_ms, own.stalled_ms + kHandOffCheckMs);
  }
  const uint64_t call = load_acquire(own.requests[(ticket - 1) % kRequestSlots].call);
  if (!board_.check_stall(&RankPage::ready, ticket, awaited_since_, call)) board_.wake_all();
}

}  // namespace qr::client

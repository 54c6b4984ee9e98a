#include "daemon/service/acceptor.h"

#include <poll.h>
#include <spdlog/spdlog.h>

#include <algorithm>

#include "daemon/service/headroom.h"
#include "daemon/service/identity.h"
#include "daemon/service/syscall_interrupter.h"
#include "proto/base/error.h"
#include "proto/base/socket.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

using namespace std::chrono_literals;

// How long a refused client gets to send its request and read the refusal. The short period applies
// when the daemon needs the descriptor for other clients.
constexpr auto kUsualGrace = 10s;
constexpr auto kShortGrace = 200ms;
constexpr ptrdiff_t kMaxRefusedOfUser = 64;
constexpr size_t kMaxRefusedInShortage = 4;
constexpr std::chrono::milliseconds kPause = 10ms;

void close_interruptibly(Fd& connection) {
  if (!connection) return;
  const Interruptible interruptible;
  connection.reset();
}

}  // namespace

Result<std::unique_ptr<Acceptor>> Acceptor::listen(Address address, Protocol protocol) {
  auto acceptor = std::make_unique<Acceptor>(address, std::move(protocol));
  QR_TRY(acceptor->stop_.open());
  acceptor->listener_ = address.inherited ? std::move(address.inherited)
                                          : QR_TRY(listen_on(address.folder.path() / address.name,
                                                             acceptor->protocol_.socket_type));
  acceptor->thread_ = std::thread(&Acceptor::run, acceptor.get());
  return acceptor;
}

Acceptor::Acceptor(const Address& address, Protocol protocol)
    : folder_(address.folder),
      name_(address.name),
      owns_file_(!address.inherited),
      protocol_(std::move(protocol)) {}

// NOLINTNEXTLINE(bugprone-exception-escape): only for want of the memory for a message
Acceptor::~Acceptor() {
  if (const Result<> removed = owns_file_ ? folder_.remove(name_) : Ok{}; !removed)
    spdlog::warn("event=socket_left cause={}", in_quotes(removed.error().message));
  stop_.raise();
  if (thread_.joinable()) thread_.join();
}

void Acceptor::run() {
  for (bool goes_on = true; goes_on;) {
    try {
      goes_on = serve_next();
    } catch (const std::bad_alloc&) {
      // No memory even to format a refusal. Clients wait in the listen queue until there is some.
      std::this_thread::sleep_for(kPause);
    }
  }
  while (!refused_.empty()) hang_up(refused_.begin());
}

bool Acceptor::serve_next() {
  spare_.take();
  std::vector<pollfd> polled{{stop_.fd(), POLLIN, 0},
                             {is_paused_ ? -1 : listener_.get(), POLLIN, 0}};
  for (const Refused& refused : refused_) polled.push_back({refused.connection.get(), POLLIN, 0});
  const std::chrono::milliseconds within = is_paused_ ? kPause : refused_.empty() ? kForever : 1s;
  is_paused_ = false;
  if (poll(polled.data(), polled.size(), static_cast<int>(within.count())) < 0 && errno != EINTR) {
    // poll() may succeed with fewer descriptors.
    if (!refused_.empty()) hang_up(refused_.begin());
    return wait_readable(std::array{stop_.fd()}, kPause) != 0;
  }
  if (polled[0].revents != 0) return false;

  auto next = refused_.begin();
  for (const pollfd& client : std::span(polled).subspan(2)) {
    const auto refused = next++;
    if ((client.revents != 0 && refused->refusal(refused->connection)) ||
        Clock::now() - refused->since > kUsualGrace) {
      hang_up(refused);
    }
  }
  if (polled[1].revents != 0) is_paused_ = !make_room_to_refuse() || !accept_next();
  return true;
}

// Refused clients that stay silent must not use up the last descriptors.
bool Acceptor::make_room_to_refuse() {
  if (refused_.size() < kMaxRefusedInShortage || has_descriptors(0)) return true;
  if (Clock::now() - refused_.front().since < kShortGrace) return false;
  hang_up(refused_.begin());
  return true;
}

bool Acceptor::accept_next() {
  const auto accept_one = [&] {
    return accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
  };
  Fd connection(accept_one());
  if (!connection && (errno == EMFILE || errno == ENFILE)) {
    spare_.give_up();
    connection.reset(accept_one());
  }
  if (!connection) {
    if (errno == EAGAIN || errno == EINTR || errno == ECONNABORTED) return true;
    exhausted(os_error(Status::kOutOfMemory, "cannot accept a connection").message);
    if (!refused_.empty() && Clock::now() - refused_.front().since > kShortGrace)
      hang_up(refused_.begin());
    return false;
  }
  try {
    admit_or_refuse(connection);
  } catch (const std::bad_alloc&) {
    // The client finds its connection closed.
  }
  close_interruptibly(connection);
  return true;
}

void Acceptor::admit_or_refuse(Fd& connection) {
  const std::optional<ucred> peer = credentials_of(connection);
  const Result<> admitted = [&]() -> Result<> {
    if (!peer) return os_error(Status::kDenied, "the daemon cannot tell who has connected");
    try {
      return protocol_.admit(connection, *peer);
    } catch (const std::exception& failure) {
      return exhausted(failure);
    }
  }();
  if (admitted) return;
  Refusal refusal = protocol_.refuse(admitted.error());
  if (refusal(connection) || !peer) return;
  if (std::ranges::count(refused_, peer->uid, &Refused::uid) == kMaxRefusedOfUser)
    hang_up(std::ranges::find(refused_, peer->uid, &Refused::uid));
  refused_.push_back({{}, peer->uid, Clock::now(), std::move(refusal)});
  refused_.back().connection = std::move(connection);
}

void Acceptor::hang_up(std::list<Refused>::iterator refused) {
  close_interruptibly(refused->connection);
  refused_.erase(refused);
}

}  // namespace qr::daemon

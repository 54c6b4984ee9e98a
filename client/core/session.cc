#include "client/core/session.h"

#include <sys/socket.h>

#include <bit>
#include <cstdio>
#include <thread>

#include "proto/base/error.h"
#include "proto/base/socket.h"
#include "proto/base/text_field.h"
#include "proto/wire/names.h"

namespace qr::client {
namespace {

// After a timeout, how long a live daemon gets to report which ranks are missing.
constexpr std::chrono::milliseconds kGrace{500};
constexpr std::chrono::milliseconds kRetrySendAfter{1};
// How long peers that load their kernels may hold up a join, beyond its deadline.
constexpr std::chrono::minutes kLongestLoad{10};
constexpr std::chrono::milliseconds kRetryAfter{10};
constexpr std::chrono::seconds kRetryRefusalAfter{2};
constexpr int kMostDaemonsAsked = 8;

Error daemon_has_exited() {
  return {Status::kDaemonLost, "the daemon has exited, and no other has taken its place"};
}

std::optional<uid_t> listener_of(const Fd& socket) {
  const std::optional<ucred> peer = credentials_of(socket);
  return peer ? std::optional(peer->uid) : std::nullopt;
}

Request make_request(RequestKind kind, uint64_t argument) {
  Request request{};
  request.kind = kind;
  request.argument = argument;
  return request;
}

Request with_error(Request request, const Error& cause) {
  request.status = cause.status;
  write_text(request.text, cause.message);
  return request;
}

}  // namespace

Error interrupted() { return {Status::kAborted, "the application ended the wait"}; }

Result<std::unique_ptr<Session>> Session::connect(const Settings& settings,
                                                  std::chrono::milliseconds timeout) {
  Fd socket = QR_TRY(connect_to(settings.runtime_dir / kAttachSocketName, SOCK_SEQPACKET, timeout));
  return std::make_unique<Session>(std::move(socket), settings, timeout);
}

Session::Session(Fd socket, const Settings& settings, std::chrono::milliseconds timeout)
    : socket_(std::move(socket)),
      path_(std::filesystem::absolute(settings.runtime_dir / kAttachSocketName)),
      daemon_uid_(listener_of(socket_.fd())),
      timeout_(timeout),
      hook_(settings.on_wait),
      warns_(settings.log >= LogLevel::kWarning) {}

Result<uint64_t> Session::probe() {
  return QR_TRY(open_with(Letter::of(Preamble{}), {})).reply.number;
}

Result<Answer> Session::join(const Join& join, const std::string& device_file, const Check& check) {
  Letter letter = Letter::of(join, QR_TRY(open_credentials(join, device_file)));
  Answer welcome = QR_TRY(open_with(std::move(letter), check));
  if (welcome.fds) holdings_.emplace(join, device_file, welcome.reply, welcome.fds->at(0));
  return welcome;
}

Result<Answer> Session::open_with(Letter letter, const Check& check) {
  if (!letter.send(socket_.fd()) && !daemon_has_hung_up()) {
    return os_error(Status::kOutOfMemory, "cannot write to the daemon");
  }
  letter.fds.clear();
  return receive(check);
}

Result<Answer> Session::request(RequestKind kind, uint64_t argument, const Check& check) {
  Result<Answer> answer = send(make_request(kind, argument), check);
  // A peer that has yet to read its answer may be in `check`, and would take this rank's next call
  // for a mismatch. A grant of memory is followed by agree_on() in any case.
  if (answer && check && kind != RequestKind::kAllocate)
    QR_TRY(send(make_request(RequestKind::kAgree, 0), {}));
  return answer;
}

Result<Answer> Session::request_experts(uint64_t part_bytes, std::string_view description,
                                        const Check& check) {
  Request request = make_request(RequestKind::kExperts, part_bytes);
  write_text(request.text, description);
  return send(request, check);
}

Result<Answer> Session::connect_to_peer(int peer, Purpose purpose) {
  const ConnectionId id{static_cast<uint32_t>(peer), static_cast<uint32_t>(purpose)};
  for (WaitTimer timer; timer.waited() < control_->timeout(); timer.advance(kRetryAfter)) {
    Result<Answer> answer = request(RequestKind::kConnect, std::bit_cast<uint64_t>(id));
    if (answer || answer.error().status != Status::kDeclined) return answer;
    if (hook_.interrupts()) return interrupted();
    std::this_thread::sleep_for(kRetryAfter);
  }
  return error(Status::kTimeout, "rank {} has not attached to the new daemon", peer);
}

Result<Answer> Session::inherit(const Heirloom& own) {
  Request request = make_request(RequestKind::kInherit, 0);
  std::memcpy(request.text, &own, sizeof own);
  return send(request, {});
}

Result<Answer> Session::exchange(Result<ExportedMemory> own, const Check& check) {
  Request request = make_request(RequestKind::kRegister, 0);
  if (!own) return send(with_error(request, own.error()), check);
  std::memcpy(request.text, &own->description, sizeof own->description);
  return send(request, check, std::move(own->fd));
}

Result<> Session::agree_on(const Check& step) {
  Result<> own = Ok{};
  try {
    own = step();
  } catch (const std::exception& failure) {
    own = Error{Status::kOutOfMemory, describe_exception(failure)};
  }
  const Request request = make_request(RequestKind::kAgree, 0);
  QR_TRY(send(own ? request : with_error(request, own.error()), {}));
  return Ok{};
}

void Session::tell(RequestKind kind, uint64_t argument) {
  const std::scoped_lock lock(holdings_mutex_);
  if (holdings_ && kind == RequestKind::kFree) holdings_->remove(static_cast<BufferId>(argument));
  outbox_.post(Letter::of(make_request(kind, argument)));
}

Result<Answer> Session::send(const Request& request, const Check& check, Fd fd) {
  const std::scoped_lock lock(turn_);
  if (out_of_step_) return error(Status::kDaemonLost, "the daemon has stopped answering");
  const Letter letter = Letter::of(request, {share_fd(std::move(fd))});
  for (int daemons = 1;; ++daemons) {
    outbox_.post(letter);
    Result<Answer> answer = receive(check);
    if (const std::scoped_lock held(holdings_mutex_); answer && holdings_)
      holdings_->add(request, answer->reply, answer->fds ? *answer->fds : std::span<const Fd>());
    const bool is_orphaned =
        !answer && answer.error().status == Status::kDaemonLost && after_claim_ && has_hung_up();
    if (!is_orphaned || daemons == kMostDaemonsAsked) return answer;
    // If the group has failed meanwhile, that is the cause: a restart alone fails no request.
    QR_TRY(control_->status());
    QR_TRY(await_next_daemon(check));
  }
}

void Session::outlast_daemon(std::function<void()> after_claim) {
  const std::scoped_lock lock(turn_);
  after_claim_ = std::move(after_claim);
}

bool Session::has_hung_up() const { return qr::has_hung_up(socket_.fd()); }

Result<> Session::await_next_daemon(const Check& check) {
  while (!QR_TRY(reattach_in_turn())) {
    if (check) QR_TRY(check());
    if (hook_.interrupts()) return interrupted();
    std::this_thread::sleep_for(kRetryAfter);
  }
  return Ok{};
}

Result<bool> Session::reattach() {
  // A thread that has a request under way does the same by itself.
  const std::unique_lock turn(turn_, std::try_to_lock);
  return turn ? reattach_in_turn() : false;
}

Result<bool> Session::reattach_in_turn() {
  if (!has_hung_up()) return true;
  if (!after_claim_) return daemon_has_exited();
  if (!orphaned_) {
    orphaned_.emplace();
    // All that a daemon sends unasked is why it refuses a claim.
    const Result<Answer> last_words = read_reply();
    const bool is_refused = !last_words && last_words.error().status != Status::kDaemonLost;
    refusal_ = is_refused && !out_of_step_ ? std::optional(last_words.error()) : std::nullopt;
    if (refusal_) next_claim_ = Clock::now() + kRetryRefusalAfter;
  }
  if (Clock::now() >= next_claim_) {
    const Result<> claimed = claim();
    if (claimed) {
      orphaned_.reset();
      after_claim_();
      return true;
    }
    if (claimed.error().status != Status::kNoDaemon) {
      refusal_ = claimed.error();
      next_claim_ = Clock::now() + kRetryRefusalAfter;
    }
  }
  if (refusal_) {
    const Error refused =
        error(refusal_->status, "the new daemon does not serve this group: {}", refusal_->message);
    if (warns_ && !std::exchange(has_warned_, true))
      (void)std::fputs(fmt::format("qreduce: {}\n", refused.message).c_str(), stderr);
    return refused;
  }
  const bool may_come = load_acquire(control_->page().daemon_has_paused) != 0 &&
                        orphaned_->advance(kLongestSearchNap) < kRestartGrace;
  return may_come ? Result<bool>(false) : daemon_has_exited();
}

Result<> Session::claim() {
  const Result<Fd> connection = connect_to(path_, SOCK_SEQPACKET, kRetrySendAfter);
  if (!connection) return Error{Status::kNoDaemon, connection.error().message};
  // Another user may have taken over a private daemon's path, and must get no memory.
  if (listener_of(*connection) != daemon_uid_)
    return error(Status::kDenied, "its socket belongs to another user");
  const std::scoped_lock lock(holdings_mutex_);
  if (!holdings_) return daemon_has_exited();
  if (!outbox_.restart(*connection, QR_TRY(holdings_->claim())))
    return os_error(Status::kOutOfMemory, "cannot replace a socket");
  return Ok{};
}

// False after the timeout. Time in which a peer is loading its kernels does not count.
Result<bool> Session::await_readable(std::chrono::milliseconds timeout, const Check& check) {
  auto longest_nap = std::min(timeout, kNap);
  if (hook_.function != nullptr) {
    longest_nap = std::min(longest_nap, std::chrono::ceil<std::chrono::milliseconds>(hook_.every));
  }
  Clock::duration excused{};
  bool has_told = false;
  for (WaitTimer timer; timer.waited() - excused < timeout;) {
    const auto nap = flush() ? longest_nap : kRetrySendAfter;
    if (wait_readable(std::array{socket_.get()}, nap) == 0) return true;
    if (check) QR_TRY(check());
    if (hook_.interrupts()) return interrupted();
    // A new daemon cannot see the end of a peer that has not attached to it.
    if (after_claim_ && (control_->failed() || control_->left() != 0) &&
        !std::exchange(has_told, true)) {
      tell(RequestKind::kFailed);
    }
    const Clock::duration before = timer.waited();
    timer.advance(nap);
    if (control_ != nullptr && control_->is_anyone_loading() && excused < kLongestLoad) {
      excused += timer.waited() - before;
    }
  }
  return false;
}

Result<> Session::await_answer(const Check& check) {
  const auto timeout = control_ != nullptr ? control_->timeout() : timeout_;
  if (QR_TRY(await_readable(timeout, check))) return Ok{};
  tell(RequestKind::kGiveUp);
  if (QR_TRY(await_readable(kGrace, {}))) return Ok{};
  return error(Status::kTimeout, "the daemon did not answer within {} ms", timeout.count());
}

Result<Answer> Session::receive(const Check& check) {
  if (const Result<> arrived = await_answer(check); !arrived) {
    out_of_step_ = true;
    return arrived.error();
  }
  return read_reply();
}

Result<Answer> Session::read_reply() const {
  Result<Packet> packet = receive_partial_packet(socket_.fd());
  if (!packet && packet.error().status != Status::kPeerLost) return packet.error();
  if (!packet) return daemon_has_exited();

  const auto reply = packet->as<Reply>();
  const Preamble& theirs = reply.preamble;
  if (theirs.magic != kAttachMagic) {
    return error(Status::kNoDaemon, "the program at the attach socket is not qreduced");
  }
  if (theirs.newest < kNewestVersion || theirs.oldest > kNewestVersion) {
    return error(Status::kVersionMismatch,
                 "this library speaks protocol version {}, the daemon {} to {}; upgrade the older "
                 "of the two, and restart the daemon",
                 kNewestVersion, theirs.oldest, theirs.newest);
  }
  if (reply.status != Status::kOk) return Error{reply.status, read_text(reply.text)};
  if (packet->has_lost_fds) return Answer{reply, lost_descriptors()};
  return Answer{reply, std::move(packet->fds)};
}

}  // namespace qr::client

#include "client/core/session.h"

#include <sys/socket.h>

#include <bit>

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

Result<std::unique_ptr<Session>> Session::connect(const Settings& settings) {
  Fd socket = QR_TRY(
      connect_to(settings.runtime_dir / kAttachSocketName, SOCK_SEQPACKET, settings.timeout));
  return std::make_unique<Session>(std::move(socket), settings);
}

Result<uint64_t> Session::probe() {
  const Preamble preamble;
  return QR_TRY(open_with(std::as_bytes(std::span(&preamble, 1)), {})).reply.daemon_id;
}

Result<Answer> Session::join(const Join& join) {
  const Fd self = open_pidfd(getpid());
  if (!self && (errno == ENOSYS || errno == EPERM)) {
    return os_error(Status::kUnsupported,
                    "cannot open a pidfd, which needs Linux 5.3 and a seccomp profile that allows "
                    "pidfd_open");
  }
  if (!self) return os_error(Status::kOutOfMemory, "cannot open a pidfd");
  return open_with(std::as_bytes(std::span(&join, 1)), std::array{self.get()});
}

Result<Answer> Session::open_with(std::span<const std::byte> message, std::span<const int> fds) {
  if (!send_bytes(socket_.fd(), message, fds) && !daemon_has_hung_up()) {
    return os_error(Status::kOutOfMemory, "cannot write to the daemon");
  }
  return receive({});
}

Result<Answer> Session::request(RequestKind kind, uint64_t argument, const Check& check) {
  return send(make_request(kind, argument), check);
}

Result<Answer> Session::request_experts(uint64_t part_bytes, std::string_view description,
                                        const Check& check) {
  Request request = make_request(RequestKind::kExperts, part_bytes);
  write_text(request.text, description);
  return send(request, check);
}

Result<Answer> Session::connect_to_peer(int peer, Purpose purpose) {
  const ConnectionId id{static_cast<uint32_t>(peer), static_cast<uint32_t>(purpose)};
  return request(RequestKind::kConnect, std::bit_cast<uint64_t>(id));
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
  outbox_.post(make_request(kind, argument));
}

Result<Answer> Session::send(const Request& request, const Check& check, Fd fd) {
  const std::scoped_lock lock(turn_);
  if (out_of_step_) return error(Status::kDaemonLost, "the daemon has stopped answering");
  outbox_.post(request, std::move(fd));
  return receive(check);
}

// False after the timeout. Time in which a peer is loading its kernels does not count.
Result<bool> Session::await_readable(std::chrono::milliseconds timeout, const Check& check) {
  auto longest_nap = std::min(timeout, kNap);
  if (hook_.function != nullptr) {
    longest_nap = std::min(longest_nap, std::chrono::ceil<std::chrono::milliseconds>(hook_.every));
  }
  Clock::duration excused{};
  for (WaitTimer timer; timer.waited() - excused < timeout;) {
    const auto nap = flush() ? longest_nap : kRetrySendAfter;
    if (wait_readable(std::array{socket_.get()}, nap) == 0) return true;
    if (check) QR_TRY(check());
    if (hook_.interrupts()) return error(Status::kAborted, "the application ended the wait");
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
  Result<Packet> packet = receive_partial_packet(socket_.fd());
  if (!packet && packet.error().status != Status::kPeerLost) return packet.error();
  if (!packet)
    return error(Status::kDaemonLost, "the daemon has exited; restart it and join again");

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

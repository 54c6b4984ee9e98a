#include "client/session.h"

#include <sys/socket.h>

#include "proto/error.h"
#include "proto/names.h"
#include "proto/socket.h"
#include "proto/text_field.h"

namespace qr::client {
namespace {

// How long a live daemon may take to say who is missing.
constexpr std::chrono::milliseconds kGrace{500};
constexpr std::chrono::milliseconds kCheckEvery{50};

Ask make_ask(AskKind kind, uint64_t argument) {
  Ask ask{};
  ask.kind = kind;
  ask.argument = argument;
  return ask;
}

}  // namespace

Result<Session> Session::connect(const Settings& settings) {
  return Session(QR_TRY(connect_to(settings.runtime_dir / kAttachSocketName, SOCK_SEQPACKET,
                                   settings.timeout)),
                 settings);
}

Result<uint64_t> Session::probe() {
  send_message(socket_.fd(), Preamble{});
  return QR_TRY(receive({})).reply.daemon_id;
}

Result<Answer> Session::join(const Join& join) {
  const Fd self = open_pidfd(getpid());
  if (!self) return os_error(Status::kUnsupported, "cannot open a pidfd (needs Linux 5.3)");
  // If this fails the daemon has hung up, and receive() finds the reason or says so.
  send_message(socket_.fd(), join, std::array{self.get()});
  return receive({});
}

Result<Answer> Session::ask(AskKind kind, uint64_t argument, const Check& check) {
  return send(make_ask(kind, argument), check);
}

Result<> Session::agree(const Result<>& own) {
  Ask ask = make_ask(AskKind::kAgree, 0);
  if (!own) {
    ask.status = own.error().status;
    write_text(ask.text, own.error().message);
  }
  QR_TRY(send(ask, {}));
  return Ok{};
}

void Session::tell(AskKind kind, uint64_t argument) {
  send_message(socket_.fd(), make_ask(kind, argument));
}

Result<Answer> Session::send(const Ask& ask, const Check& check) {
  if (out_of_step_) return error(Status::kDaemonLost, "the daemon has stopped answering");
  send_message(socket_.fd(), ask);
  return receive(check);
}

Result<> Session::await_answer(const Check& check) {
  const std::array watched{socket_.get()};
  const auto deadline = std::chrono::steady_clock::now() + timeout_;
  auto nap = timeout_;
  if (check) nap = std::min(nap, kCheckEvery);
  if (hook_.function != nullptr) nap = std::min(nap, std::chrono::ceil<decltype(nap)>(hook_.every));
  while (std::chrono::steady_clock::now() < deadline) {
    if (wait_readable(watched, nap) == 0) return Ok{};
    if (check) QR_TRY(check());
    if (hook_.interrupts()) return error(Status::kAborted, "the application ended the wait");
  }
  tell(AskKind::kGiveUp);
  if (wait_readable(watched, kGrace) == 0) return Ok{};
  return error(Status::kTimeout, "the daemon did not answer within {} ms", timeout_.count());
}

Result<Answer> Session::receive(const Check& check) {
  if (const Result<> arrived = await_answer(check); !arrived) {
    out_of_step_ = true;
    return arrived.error();
  }
  Result<Packet> packet = receive_packet(socket_.fd());
  if (!packet && packet.error().status != Status::kPeerLost) return packet.error();
  if (!packet)
    return error(Status::kDaemonLost, "the daemon has exited; restart it and join again");

  const auto reply = packet->as<Reply>();
  const Preamble& theirs = reply.preamble;
  if (theirs.magic != kAttachMagic) {
    return error(Status::kNoDaemon, "the program at the attach socket is not qreduced");
  }
  if (theirs.newest < kOldestProtocol || theirs.oldest > kNewestProtocol) {
    return error(Status::kVersionMismatch,
                 "this library speaks protocol versions {} to {}, the daemon {} to {}; upgrade the "
                 "older of the two",
                 kOldestProtocol, kNewestProtocol, theirs.oldest, theirs.newest);
  }
  if (reply.status != Status::kOk) return Error{reply.status, read_text(reply.text)};
  return Answer{reply, std::move(packet->fds)};
}

}  // namespace qr::client

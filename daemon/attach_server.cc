#include "daemon/attach_server.h"

#include <sys/eventfd.h>

#include "proto/error.h"
#include "proto/names.h"
#include "proto/socket.h"
#include "proto/text_field.h"

namespace qr::daemon {
namespace {

// The library sends its Join right after it connects.
constexpr std::chrono::seconds kJoinWithin{60};

Result<Join> read_join(const Packet& packet) {
  const auto join = packet.as<Join>();
  const Preamble& theirs = join.preamble;
  if (theirs.magic != kAttachMagic) {
    return error(Status::kInvalidArgument, "this is qreduce's attach socket, and that was no join");
  }
  if (theirs.newest < kOldestProtocol || theirs.oldest > kNewestProtocol) {
    return error(Status::kVersionMismatch,
                 "the library speaks protocol versions {} to {}, the daemon {} to {}",
                 theirs.oldest, theirs.newest, kOldestProtocol, kNewestProtocol);
  }
  const Wishes& wishes = join.wishes;
  // A newer library may append fields.
  if (packet.bytes.size() < sizeof join || packet.fds.size() != 1 || !is_valid(wishes.backend) ||
      wishes.backend == BackendKind::kAuto || !is_valid(wishes.executor) ||
      !is_valid(wishes.link) || !is_valid(wishes.algorithm)) {
    return error(Status::kInvalidArgument, "the join message is malformed");
  }
  QR_TRY(validate(Call{.codec = wishes.codec}));
  QR_TRY(validate_place(read_text(join.group), join.rank, join.world, wishes.backend));
  return join;
}

}  // namespace

Result<> AttachServer::listen(const std::filesystem::path& path) {
  stop_.reset(eventfd(0, EFD_CLOEXEC));
  if (!stop_) return os_error(Status::kOutOfMemory, "cannot make an eventfd");
  acceptor_ = QR_TRY(Acceptor::listen(path, SOCK_SEQPACKET, [this](Fd connection, ucred peer) {
    start_thread(std::move(connection), peer);
  }));
  return Ok{};
}

AttachServer::~AttachServer() {
  acceptor_.reset();
  eventfd_write(stop_.get(), 1);
  std::unique_lock lock(mutex_);
  idle_.wait(lock, [&] { return threads_ == 0; });
}

void AttachServer::start_thread(Fd connection, ucred peer) {
  const std::scoped_lock lock(mutex_);
  std::thread([this, connection = std::move(connection), peer]() mutable {
    serve(std::move(connection), peer);
    const std::scoped_lock ending(mutex_);
    if (--threads_ == 0) idle_.notify_all();
  }).detach();
  ++threads_;
}

void AttachServer::serve(Fd connection, ucred peer) {
  if (wait_readable(std::array{stop_.get(), connection.get()}, kJoinWithin) != 1) return;
  const auto member = std::make_shared<Member>(Member{std::move(connection), {}, peer.pid, {}});
  const Result<std::shared_ptr<Group>> group = admit(peer.uid, member);
  if (!group) return send_refusal(member->socket, group.error());
  if (!relay(*member, **group)) return (*group)->lose_daemon();
  (*group)->disconnect(member->join.rank);
  registry_.collect(*group);
}

Result<std::shared_ptr<Group>> AttachServer::admit(uid_t uid,
                                                   const std::shared_ptr<Member>& member) {
  Packet packet = QR_TRY(receive_packet(member->socket));
  member->join = QR_TRY(read_join(packet));
  member->pidfd = std::move(packet.fds[0]);
  return registry_.join(uid, member);
}

bool AttachServer::relay(const Member& member, Group& group) {
  for (;;) {
    const int woken =
        wait_readable(std::array{stop_.get(), member.socket.get(), member.pidfd.get()}, kForever);
    if (woken != 1) return woken != 0;
    const Result<Packet> packet = receive_packet(member.socket);
    if (!packet || packet->bytes.size() != sizeof(Ask)) return true;
    const auto ask = packet->as<Ask>();
    if (ask.kind > AskKind::kGiveUp || !is_valid(ask.status)) return true;
    group.handle(member.join.rank, ask);
  }
}

}  // namespace qr::daemon

#include "proto/base/socket.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <climits>
#include <thread>

#include "proto/base/error.h"
#include "proto/base/limits.h"
#include "proto/base/quoting.h"

namespace qr {
namespace {

constexpr size_t kMaxPacketBytes = 8 * kKiB;
constexpr size_t kMaxFds = kMaxRanks + 1;

struct alignas(cmsghdr) Control {
  std::array<std::byte, CMSG_SPACE(kMaxFds * sizeof(int))> bytes{};
};

Result<sockaddr_un> address_of(const std::filesystem::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX, .sun_path = {}};
  if (path.native().size() > kMaxSocketPathBytes) {
    return error(Status::kInvalidArgument,
                 "the socket path {} is longer than {} bytes; choose a shorter runtime folder",
                 in_quotes(path.native()), kMaxSocketPathBytes);
  }
  path.native().copy(address.sun_path, sizeof address.sun_path);
  return address;
}

}  // namespace

Result<Fd> listen_on(const std::filesystem::path& path, int type) {
  const sockaddr_un address = QR_TRY(address_of(path));
  Fd listener(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  // The socket is world-writable: the folder's permissions decide who may connect.
  if (!listener || (unlink(path.c_str()) != 0 && errno != ENOENT) ||
      bind(listener.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0 ||
      listen(listener.get(), SOMAXCONN) != 0 || chmod(path.c_str(), 0666) != 0) {
    return os_error(Status::kDenied, "cannot listen on {}", in_quotes(path.native()));
  }
  return listener;
}

Result<Fd> connect_to(const std::filesystem::path& path, int type,
                      std::chrono::milliseconds timeout) {
  const sockaddr_un address = QR_TRY(address_of(path));
  Fd connection(socket(AF_UNIX, type | SOCK_CLOEXEC, 0));
  if (!connection) return os_error(Status::kOutOfMemory, "cannot make a socket for the daemon");
  // This bounds connect() when the listener's queue is full.
  const timeval limit{.tv_sec = timeout.count() / 1000, .tv_usec = timeout.count() % 1000 * 1000};
  if (setsockopt(connection.get(), SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit) != 0 ||
      TEMP_FAILURE_RETRY(connect(connection.get(), reinterpret_cast<const sockaddr*>(&address),
                                 sizeof address)) != 0 ||
      fcntl(connection.get(), F_SETFL, O_NONBLOCK) != 0) {
    if (errno == EACCES) {
      return os_error(Status::kDenied, "this user may not use {}", in_quotes(path.native()));
    }
    if (errno == EAGAIN) {
      return error(Status::kNoDaemon, "the daemon at {} has accepted no connection for {} ms",
                   in_quotes(path.native()), timeout.count());
    }
    if (errno == ENOMEM || errno == ENFILE) {
      return os_error(Status::kOutOfMemory, "cannot connect to {}", in_quotes(path.native()));
    }
    Error failure =
        os_error(Status::kNoDaemon, "no daemon answers at {}", in_quotes(path.native()));
    failure.message +=
        ". Start the job with `qreduce run -- COMMAND`, or start qreduced and set "
        "QREDUCE_RUNTIME_DIR to its runtime folder. In Python, `with qreduce.private_daemon():` "
        "also "
        "serves";
    return failure;
  }
  return connection;
}

bool send_bytes(const Fd& socket, std::span<const std::byte> bytes, std::span<const int> fds) {
  iovec data{const_cast<std::byte*>(bytes.data()), bytes.size()};
  Control control;
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  if (fds.size() > kMaxFds) {
    errno = EINVAL;
    return false;
  }
  if (!fds.empty()) {
    message.msg_control = control.bytes.data();
    message.msg_controllen = CMSG_SPACE(fds.size_bytes());
    cmsghdr* header = CMSG_FIRSTHDR(&message);
    header->cmsg_level = SOL_SOCKET;
    header->cmsg_type = SCM_RIGHTS;
    header->cmsg_len = CMSG_LEN(fds.size_bytes());
    std::memcpy(CMSG_DATA(header), fds.data(), fds.size_bytes());
  }
  return TEMP_FAILURE_RETRY(sendmsg(socket.get(), &message, MSG_NOSIGNAL | MSG_DONTWAIT)) >= 0;
}

std::optional<ucred> credentials_of(const Fd& socket) {
  ucred peer{};
  socklen_t size = sizeof peer;
  if (getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
  return peer;
}

Result<Fd> duplicate(const Fd& fd) {
  Fd copy(fcntl(fd.get(), F_DUPFD_CLOEXEC, 0));
  if (!copy) return os_error(Status::kOutOfMemory, "cannot copy a descriptor");
  return copy;
}

Result<uint64_t> inode_of(const Fd& fd) {
  struct stat file{};
  if (fstat(fd.get(), &file) != 0) return os_error(Status::kOutOfMemory, "cannot identify a file");
  return file.st_ino;
}

Error lost_descriptors() {
  return error(Status::kOutOfMemory, "cannot receive file descriptors: {}", describe_errno(EMFILE));
}

Result<Packet> receive_packet(const Fd& socket) {
  Packet packet = QR_TRY(receive_partial_packet(socket));
  if (packet.has_lost_fds) return lost_descriptors();
  return packet;
}

Result<Packet> receive_partial_packet(const Fd& socket) {
  Packet packet;
  packet.bytes.resize(kMaxPacketBytes);
  iovec data{packet.bytes.data(), packet.bytes.size()};
  Control control;
  msghdr message{};
  message.msg_iov = &data;
  message.msg_iovlen = 1;
  message.msg_control = control.bytes.data();
  message.msg_controllen = control.bytes.size();
  ssize_t size = 0;
  // Retry after ECONNRESET: it is reported once, ahead of what the peer sent before closing.
  do {
    size = recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT);
  } while (size < 0 && (errno == EINTR || errno == ECONNRESET));
  if (size < 0) return os_error(Status::kPeerLost, "the connection broke");

  for (cmsghdr* header = CMSG_FIRSTHDR(&message); header != nullptr;
       header = CMSG_NXTHDR(&message, header)) {
    if (header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS) continue;
    std::vector<int> fds((header->cmsg_len - CMSG_LEN(0)) / sizeof(int));
    std::memcpy(fds.data(), CMSG_DATA(header), fds.size() * sizeof(int));
    for (const int fd : fds) packet.fds.emplace_back(fd);
  }
  if (size == 0) return error(Status::kPeerLost, "the connection was closed");
  if ((message.msg_flags & MSG_TRUNC) != 0) {
    return error(Status::kInvalidArgument, "the message is longer than the limit of {} bytes",
                 kMaxPacketBytes);
  }
  packet.has_lost_fds = (message.msg_flags & MSG_CTRUNC) != 0;
  packet.bytes.resize(size);
  return packet;
}

bool has_hung_up(const Fd& socket) {
  pollfd polled{socket.get(), POLLRDHUP, 0};
  return poll(&polled, 1, 0) == 1;
}

int wait_readable(std::span<const int> fds, std::chrono::milliseconds timeout) {
  using Clock = std::chrono::steady_clock;
  std::vector<pollfd> polled;
  for (const int fd : fds) polled.push_back({.fd = fd, .events = POLLIN, .revents = 0});
  const auto end = Clock::now() + timeout;
  for (;;) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(end - Clock::now()).count();
    const int wait_ms =
        timeout.count() < 0 ? -1 : static_cast<int>(std::clamp<int64_t>(left, 0, INT_MAX));
    const int ready = poll(polled.data(), polled.size(), wait_ms);
    // poll() is out of memory, or RLIMIT_NOFILE was lowered below the list's size. Retry later.
    if (ready < 0 && errno != EINTR) std::this_thread::sleep_for(std::chrono::milliseconds(10));
    if (ready > 0) {
      const auto first = std::ranges::find_if(polled, [](pollfd one) { return one.revents != 0; });
      return static_cast<int>(first - polled.begin());
    }
    if (wait_ms == 0) return -1;
  }
}

}  // namespace qr

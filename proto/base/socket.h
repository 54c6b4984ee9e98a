// Unix sockets that carry whole messages and file descriptors.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <chrono>
#include <cstring>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

#include "proto/base/fd.h"
#include "proto/base/result.h"

namespace qr {

inline constexpr size_t kMaxSocketPathBytes = sizeof(sockaddr_un::sun_path) - 1;

// `type` is SOCK_SEQPACKET or SOCK_STREAM. Both sockets are non-blocking.
Result<Fd> listen_on(const std::filesystem::path& path, int type);
Result<Fd> connect_to(const std::filesystem::path& path, int type,
                      std::chrono::milliseconds timeout);

// The peer's credentials, as the kernel recorded them at its connect() or listen().
std::optional<ucred> credentials_of(const Fd& socket);

// Never blocks. After a failure errno has the cause, which is EAGAIN for a full socket.
bool send_bytes(const Fd& socket, std::span<const std::byte> bytes, std::span<const int> fds);

template <class Message>
bool send_message(const Fd& socket, const Message& message, std::span<const int> fds = {}) {
  return send_bytes(socket, std::as_bytes(std::span(&message, 1)), fds);
}

struct Packet {
  std::vector<std::byte> bytes;
  std::vector<Fd> fds;
  bool has_lost_fds = false;  // some were dropped at this process's descriptor limit

  // The start of the packet, padded with zeros if it is shorter.
  template <class Message>
  Message as() const {
    Message message{};
    std::memset(static_cast<void*>(&message), 0, sizeof message);
    std::memcpy(static_cast<void*>(&message), bytes.data(), std::min(bytes.size(), sizeof message));
    return message;
  }
};

// Call when the socket is readable. The error is kPeerLost if the other end has closed.
Result<Packet> receive_packet(const Fd& socket);
// Like receive_packet(), but dropped descriptors only set Packet::has_lost_fds.
Result<Packet> receive_partial_packet(const Fd& socket);
Error lost_descriptors();

Result<Fd> duplicate(const Fd& fd);
// No two memfds that exist have the same.
Result<uint64_t> inode_of(const Fd& fd);

inline constexpr std::chrono::milliseconds kForever{-1};

// The index of the first of `fds` that is readable or closed, or -1 after the timeout.
int wait_readable(std::span<const int> fds, std::chrono::milliseconds timeout);
// Whether the other end has closed the connection, even if there is still something to read.
bool has_hung_up(const Fd& socket);

}  // namespace qr

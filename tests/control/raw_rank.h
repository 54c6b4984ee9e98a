// A rank that speaks the attach protocol by hand, and so can break it.
#pragma once

#include <sys/socket.h>

#include "proto/base/host_memory.h"
#include "proto/base/socket.h"
#include "proto/base/text_field.h"
#include "proto/shared/page.h"
#include "proto/wire/attach.h"
#include "tests/support/must.h"

namespace qr::test {

class RawRank {
 public:
  explicit RawRank(const std::filesystem::path& folder)
      : socket_(must(connect_to(folder / kAttachSocketName, SOCK_SEQPACKET, kPatience))) {}

  static Join lone_join(const std::string& group) {
    Join join{};
    join.world = 1;
    join.options = {BackendKind::kCpu, Executor::kDaemon, {}, {}, Codec::kExact};
    write_text(join.group, group);
    return join;
  }

  const Fd& socket() const { return socket_; }
  const Packet& last() const { return last_; }

  template <class Message>
  void send(const Message& message) const {
    const Fd self = open_pidfd(getpid());
    send_message(socket_, message, std::array{self.get()});
  }

  // A reply of zeros if the daemon has hung up, or says nothing.
  Reply receive(std::chrono::milliseconds within = kPatience) {
    wait_readable(std::array{socket_.get()}, within);
    Result<Packet> packet = receive_packet(socket_);
    last_ = packet ? std::move(*packet) : Packet{std::vector<std::byte>(1), {}};
    return last_.as<Reply>();
  }

  Reply request(RequestKind kind, uint64_t argument = 0) {
    send(Request{kind, {}, {}, argument});
    return receive();
  }

  // Starts a group of one, with the daemon executor and one buffer.
  GroupPage& start(const std::string& group, uint64_t buffer_bytes) {
    send(lone_join(group));
    const MemoryGrant grant = receive().memory;
    page_ =
        part_of(must(map_host_memory(last_.fds.at(0), grant.host_bytes)), grant.host_offsets[0]);
    for (const RequestKind kind : {RequestKind::kStage, RequestKind::kBounce, RequestKind::kStart})
      request(kind);
    request(RequestKind::kAllocate, buffer_bytes);
    return *reinterpret_cast<GroupPage*>(page_.get());
  }

 private:
  static constexpr std::chrono::seconds kPatience{10};

  Fd socket_;
  Packet last_;
  Mapping page_;
};

}  // namespace qr::test

// A rank's connection to the daemon's attach socket.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

#include "client/core/fork_guard.h"
#include "client/core/outbox.h"
#include "client/core/settings.h"
#include "kernels/api/rank.h"
#include "proto/base/result.h"
#include "proto/shared/control_block.h"
#include "proto/wire/attach.h"

namespace qr::client {

struct Answer {
  Reply reply;
  // An error if this process hit its descriptor limit. Peers must still learn of it in agree_on().
  Result<std::vector<Fd>> fds;
};

using Check = std::function<Result<>()>;

class Session {
 public:
  static Result<std::unique_ptr<Session>> connect(const Settings& settings);

  Session(Fd socket, const Settings& settings)
      : socket_(std::move(socket)), timeout_(settings.timeout), hook_(settings.on_wait) {}

  int socket() const { return socket_.get(); }

  // Pings the daemon instead of joining. Returns the daemon's id.
  Result<uint64_t> probe();

  // The daemon answers at once. Any thread may call it, but it waits for another's request.
  Result<Answer> connect_to_peer(int peer, Purpose purpose);

  // These five return when every rank has done the same, or the group has failed.
  Result<Answer> join(const Join& join);
  // Calls `check`, if given, periodically while waiting. An error from `check` ends the wait.
  Result<Answer> request(RequestKind kind, uint64_t argument = 0, const Check& check = {});
  Result<Answer> request_experts(uint64_t part_bytes, std::string_view description,
                                 const Check& check);
  // Gives every rank all ranks' memory. If any passes an error, all get the lowest rank's.
  Result<Answer> exchange(Result<ExportedMemory> own, const Check& check);
  // Runs `step`, and gives every rank the same outcome: the error of the lowest rank that had one.
  Result<> agree_on(const Check& step);

  // From now on, waits use the control block's timeout, which pauses while a peer loads its
  // kernels.
  void follow(const ControlBlock& control) { control_ = &control; }

  // These two never wait, and any thread may call them. flush() says whether all has been sent.
  void tell(RequestKind kind, uint64_t argument = 0);
  bool flush() { return outbox_.flush(); }

 private:
  Result<Answer> open_with(std::span<const std::byte> message, std::span<const int> fds);
  Result<Answer> send(const Request& request, const Check& check, Fd fd = {});
  Result<bool> await_readable(std::chrono::milliseconds timeout, const Check& check);
  Result<> await_answer(const Check& check);
  Result<Answer> receive(const Check& check);

  std::mutex turn_;  // from a request to its answer
  const PrivateFd socket_;
  Outbox outbox_{socket_.fd()};
  const std::chrono::milliseconds timeout_;
  const WaitHook hook_;
  const ControlBlock* control_ = nullptr;
  // Set when a reply never came, since a late one would be mistaken for the next request's.
  bool out_of_step_ = false;
};

}  // namespace qr::client

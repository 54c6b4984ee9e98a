// A rank's connection to the daemon's attach socket, and to that of each daemon after it.
#pragma once

#include <chrono>
#include <functional>
#include <mutex>
#include <vector>

#include "client/core/holdings.h"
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

// The most that the watcher sleeps between two calls of Session::reattach().
inline constexpr std::chrono::milliseconds kLongestSearchNap{2000};

// For a wait that the application's hook has ended.
Error interrupted();

class Session {
 public:
  static Result<std::unique_ptr<Session>> connect(const Settings& settings,
                                                  std::chrono::milliseconds timeout);

  Session(Fd socket, const Settings& settings, std::chrono::milliseconds timeout);

  int socket() const { return socket_.get(); }
  bool has_hung_up() const;

  // Pings the daemon instead of joining. Returns the daemon's id.
  Result<uint64_t> probe();

  // The daemon answers at once. Any thread may call it, but it waits for another's request.
  Result<Answer> connect_to_peer(int peer, Purpose purpose);

  // These six return when every rank has done the same, or the group has failed. They call
  // `check`, if given, periodically while waiting. An error from `check` ends the wait.
  Result<Answer> join(const Join& join, const std::string& device_file, const Check& check);
  Result<Answer> request(RequestKind kind, uint64_t argument = 0, const Check& check = {});
  Result<Answer> request_experts(uint64_t part_bytes, std::string_view description,
                                 const Check& check);
  Result<Answer> inherit(const Heirloom& own);
  // Gives every rank all ranks' memory. If any passes an error, all get the lowest rank's.
  Result<Answer> exchange(Result<ExportedMemory> own, const Check& check);
  // Runs `step`, and gives every rank the same outcome: the error of the lowest rank that had one.
  Result<> agree_on(const Check& step);

  // From now on, waits use the control block's timeout, which pauses while a peer loads its
  // kernels.
  void follow(ControlBlock& control) { control_ = &control; }
  // Call when the join is complete. From now on, a new daemon gets a claim, and then any request
  // that the old one left unanswered. `after_claim` runs whenever socket() is a new connection.
  void outlast_daemon(std::function<void()> after_claim);

  // For the watcher, once the daemon has hung up: tries to reach the next one, without waiting.
  // False if it may yet come, and an error if it is overdue or has refused; it is worth asking
  // again all the same.
  Result<bool> reattach();

  // These two never wait, and any thread may call them. flush() says whether all has been sent.
  void tell(RequestKind kind, uint64_t argument = 0);
  bool flush() { return outbox_.flush(); }

 private:
  Result<Answer> open_with(Letter letter, const Check& check);
  Result<Answer> send(const Request& request, const Check& check, Fd fd = {});
  Result<bool> reattach_in_turn();
  Result<> claim();
  Result<> await_next_daemon(const Check& check);
  Result<bool> await_readable(std::chrono::milliseconds timeout, const Check& check);
  Result<> await_answer(const Check& check);
  Result<Answer> receive(const Check& check);
  Result<Answer> read_reply() const;

  std::mutex turn_;  // from a request to its answer
  const PrivateFd socket_;
  Outbox outbox_{socket_.fd()};
  const std::filesystem::path path_;
  const std::optional<uid_t> daemon_uid_;
  const std::chrono::milliseconds timeout_;
  const WaitHook hook_;
  const bool warns_;
  ControlBlock* control_ = nullptr;
  // Set when a reply never came, since a late one would be mistaken for the next request's.
  bool out_of_step_ = false;

  std::function<void()> after_claim_;  // empty during the join
  std::mutex holdings_mutex_;          // keeps a free either out of a claim, or behind it
  std::optional<Holdings> holdings_;
  std::optional<WaitTimer> orphaned_;  // while there is no daemon
  std::optional<Error> refusal_;       // of the last claim
  Clock::time_point next_claim_{};
  bool has_warned_ = false;
};

}  // namespace qr::client

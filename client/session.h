// A rank's connection to the daemon's attach socket.
#pragma once

#include <chrono>
#include <functional>
#include <vector>

#include "client/fork_guard.h"
#include "client/settings.h"
#include "proto/attach.h"
#include "proto/result.h"

namespace qr::client {

struct Answer {
  Reply reply;
  std::vector<Fd> fds;
};

using Check = std::function<Result<>()>;

class Session {
 public:
  static Result<Session> connect(const Settings& settings);

  int socket() const { return socket_.get(); }

  // In place of a join. Returns the daemon's id.
  Result<uint64_t> probe();

  // These three return when every rank has done the same, or the group has failed.
  Result<Answer> join(const Join& join);
  // While it waits it calls `check`, if given, whose error ends the wait.
  Result<Answer> ask(AskKind kind, uint64_t argument = 0, const Check& check = {});
  // Gives every rank the same outcome: the error of the lowest rank that had one.
  Result<> agree(const Result<>& own);

  void tell(AskKind kind, uint64_t argument = 0);

 private:
  Session(Fd socket, const Settings& settings)
      : socket_(std::move(socket)), timeout_(settings.timeout), hook_(settings.on_wait) {}

  Result<Answer> send(const Ask& ask, const Check& check);
  Result<> await_answer(const Check& check);
  Result<Answer> receive(const Check& check);

  PrivateFd socket_;
  std::chrono::milliseconds timeout_;
  WaitHook hook_;
  // Set when an answer never came, since a late one would be taken for the next question's.
  bool out_of_step_ = false;
};

}  // namespace qr::client

// The rank's sleeping thread. It fails the group when a peer dies, with or without a daemon, and
// bounds the waits of the daemon executor, which a GPU's stream cannot do for itself.
#pragma once

#include <thread>
#include <vector>

#include "client/fork_guard.h"
#include "proto/board.h"

namespace qr::client {

class Watcher {
 public:
  // `pidfds` go by rank. `daemon_socket` is -1 if the group does not need the daemon.
  static Result<std::unique_ptr<Watcher>> start(Board& board, std::vector<PrivateFd> pidfds,
                                                int daemon_socket);

  Watcher(Board& board, std::vector<PrivateFd> pidfds, int daemon_socket, Fd stop);
  Watcher(const Watcher&) = delete;
  Watcher& operator=(const Watcher&) = delete;
  ~Watcher();

 private:
  void run();
  void check_hand_off();

  Board& board_;
  const std::vector<PrivateFd> pidfds_;
  const int daemon_socket_;
  const PrivateFd stop_;
  uint64_t awaited_ticket_ = 0;
  Clock::time_point awaited_since_;
  std::thread thread_;
};

}  // namespace qr::client

// Streams, and the device thread that works through all those of a process.
#pragma once

#include <deque>
#include <functional>
#include <memory>

#include "tests/simulator/device/grid.h"

namespace qr::sim {

struct Graph;

struct Operation {
  std::function<Progress()> advance;  // called until it is done
  bool is_kernel = false;
};

class Stream : public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(int on_gpu);

  void push(Operation operation);
  bool is_idle() const;
  // For what has been pushed so far. These three also return after a fault.
  void synchronize() const;
  static void synchronize_all(int gpu);
  // For something that an operation brings about.
  static void await(const std::function<bool()>& condition);

  const int gpu;
  const uint64_t id;
  std::shared_ptr<Graph> capture;

 private:
  static void serve();
  // Returns whether it got anywhere.
  bool advance();

  std::deque<Operation> queue_;
  uint64_t pushed_ = 0;
  uint64_t finished_ = 0;
};

}  // namespace qr::sim

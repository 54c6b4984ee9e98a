// Hands group events to those who watch them.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "daemon/identity.h"
#include "proto/control.pb.h"
#include "proto/result.h"

namespace qr::daemon {

namespace api = qreduce::v1;

class Subscription {
 public:
  explicit Subscription(Caller caller) : caller_(caller) {}

  void offer(const api::Event& event);
  // Empty if nothing came in time. An error if the watcher fell so far behind that it lost events.
  Result<std::optional<api::Event>> next(std::chrono::milliseconds timeout);

 private:
  const Caller caller_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<api::Event> events_;
  bool overflowed_ = false;
};

class Events {
 public:
  std::shared_ptr<Subscription> subscribe(Caller caller);
  // Also writes the event to the log.
  void publish(api::Event::Kind kind, api::Group group);
  // How many groups have failed with each status.
  std::map<std::string, uint64_t> failures();

 private:
  std::mutex mutex_;
  std::vector<std::weak_ptr<Subscription>> subscriptions_;
  std::map<std::string, uint64_t> failures_;
};

}  // namespace qr::daemon

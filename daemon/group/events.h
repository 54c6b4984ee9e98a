// Delivers group events to WatchEvents subscribers.
#pragma once

#include <chrono>
#include <condition_variable>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <vector>

#include "daemon/service/identity.h"
#include "proto/base/result.h"
#include "proto/control.pb.h"

namespace qr::daemon {

namespace api = qreduce::v1;

class Subscription {
 public:
  explicit Subscription(Caller caller) : caller_(caller) {}

  // With `is_memory_short`, a watcher that is behind is dropped.
  void offer(const std::shared_ptr<const api::Event>& event, bool is_memory_short);
  // Null if nothing came in time. An error if the watcher fell so far behind that it lost events.
  Result<std::shared_ptr<const api::Event>> next(std::chrono::milliseconds timeout);

 private:
  const Caller caller_;
  std::mutex mutex_;
  std::condition_variable arrived_;
  std::deque<std::shared_ptr<const api::Event>> events_;
  std::optional<Error> dropped_;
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

#include "daemon/events.h"

#include <spdlog/spdlog.h>

#include "proto/error.h"
#include "proto/names.h"

namespace qr::daemon {
namespace {

constexpr size_t kMaxQueuedEvents = 4096;

void log(const api::Event& event) {
  const api::Group& group = event.group();
  const std::string who =
      fmt::format("group {} ({}, uid {})", group.id(), in_quotes(group.name()), group.uid());
  if (event.kind() == api::Event::STARTED) {
    spdlog::info("{} started: {} ranks, {} back end, {} executor, {} link", who, group.world(),
                 group.plan().backend(), group.plan().executor(), group.plan().link());
  } else if (event.kind() == api::Event::FAILED) {
    spdlog::warn("{} failed with {}: {}", who, group.failure().status(),
                 printable(group.failure().message()));
  } else {
    spdlog::debug("{} {}", who, event.kind() == api::Event::CREATED ? "created" : "removed");
  }
}

}  // namespace

void Subscription::offer(const api::Event& event) {
  if (!caller_.may_act_for(event.group().uid())) return;
  const std::scoped_lock lock(mutex_);
  overflowed_ = overflowed_ || events_.size() == kMaxQueuedEvents;
  if (!overflowed_) events_.push_back(event);
  arrived_.notify_one();
}

Result<std::optional<api::Event>> Subscription::next(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (events_.empty() && overflowed_) {
    return error(Status::kOutOfMemory, "the watcher fell {} events behind", kMaxQueuedEvents);
  }
  std::optional<api::Event> event;
  if (arrived_.wait_for(lock, timeout, [&] { return !events_.empty(); })) {
    event = std::move(events_.front());
    events_.pop_front();
  }
  return event;
}

std::shared_ptr<Subscription> Events::subscribe(Caller caller) {
  auto subscription = std::make_shared<Subscription>(caller);
  const std::scoped_lock lock(mutex_);
  std::erase_if(subscriptions_, [](const auto& known) { return known.expired(); });
  subscriptions_.push_back(subscription);
  return subscription;
}

void Events::publish(api::Event::Kind kind, api::Group group) {
  api::Event event;
  event.set_kind(kind);
  *event.mutable_group() = std::move(group);
  log(event);
  const std::scoped_lock lock(mutex_);
  for (const auto& known : subscriptions_) {
    if (const auto subscription = known.lock()) subscription->offer(event);
  }
}

}  // namespace qr::daemon

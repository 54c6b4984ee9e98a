#include "daemon/events.h"

#include <spdlog/spdlog.h>

#include "proto/error.h"
#include "proto/names.h"

namespace qr::daemon {
namespace {

constexpr size_t kMaxQueuedEvents = 4096;

void log(const api::Event& event) {
  const api::Group& group = event.group();
  const std::string who = fmt::format("group={} name={} job={} uid={}", group.id(),
                                      in_quotes(group.name()), in_quotes(group.job()), group.uid());
  if (event.kind() == api::Event::STARTED) {
    spdlog::info("event=started {} ranks={} backend={} executor={} link={}", who, group.world(),
                 group.plan().backend(), group.plan().executor(), group.plan().link());
  } else if (event.kind() == api::Event::FAILED) {
    spdlog::warn("event=failed {} status={} cause={}", who, group.failure().status(),
                 in_quotes(group.failure().message()));
  } else {
    spdlog::debug("event={} {}", event.kind() == api::Event::CREATED ? "created" : "removed", who);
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

std::map<std::string, uint64_t> Events::failures() {
  const std::scoped_lock lock(mutex_);
  return failures_;
}

void Events::publish(api::Event::Kind kind, api::Group group) {
  api::Event event;
  event.set_kind(kind);
  *event.mutable_group() = std::move(group);
  log(event);
  const std::scoped_lock lock(mutex_);
  if (kind == api::Event::FAILED) ++failures_[event.group().failure().status()];
  for (const auto& known : subscriptions_) {
    if (const auto subscription = known.lock()) subscription->offer(event);
  }
}

}  // namespace qr::daemon

#include "daemon/group/events.h"

#include <spdlog/spdlog.h>

#include "daemon/service/headroom.h"
#include "proto/base/error.h"
#include "proto/wire/names.h"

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

void Subscription::offer(const std::shared_ptr<const api::Event>& event, bool is_memory_short) {
  if (!caller_.may_act_for(event->group().uid())) return;
  const std::scoped_lock lock(mutex_);
  if (dropped_) return;
  if (events_.size() == kMaxQueuedEvents) {
    dropped_ = error(Status::kOutOfMemory, "the watcher fell {} events behind", kMaxQueuedEvents);
  } else if (is_memory_short && !events_.empty()) {
    dropped_ = exhausted(describe_errno(ENOMEM));
  } else {
    events_.push_back(event);
  }
  arrived_.notify_one();
}

Result<std::shared_ptr<const api::Event>> Subscription::next(std::chrono::milliseconds timeout) {
  std::unique_lock lock(mutex_);
  if (events_.empty() && dropped_) return *dropped_;
  std::shared_ptr<const api::Event> event;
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
  const auto event = std::make_shared<api::Event>();
  event->set_kind(kind);
  *event->mutable_group() = std::move(group);
  log(*event);
  const bool is_memory_short = !has_memory(Reserve::kAfterCall);
  const std::scoped_lock lock(mutex_);
  if (kind == api::Event::FAILED) ++failures_[event->group().failure().status()];
  for (const auto& known : subscriptions_) {
    if (const auto subscription = known.lock()) subscription->offer(event, is_memory_short);
  }
}

}  // namespace qr::daemon

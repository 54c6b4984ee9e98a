#include "daemon/control/metrics.h"

#include <prometheus/exposer.h>
#include <prometheus/metric_family.h>

#include <algorithm>

#include "daemon/service/headroom.h"
#include "daemon/service/spare_threads.h"
#include "proto/base/error.h"

namespace qr::daemon {
namespace {

using prometheus::MetricFamily;
using Labels = std::vector<prometheus::ClientMetric::Label>;

constexpr size_t kWorkers = 4;
// Memory for one time series during a scrape, with a margin for the other workers' scrapes.
constexpr uint64_t kSeriesBytes = 4 * kKiB;

class Families {
 public:
  void add(const std::string& name, const char* help, Labels labels, double value) {
    MetricFamily& family = by_name_[name];
    family.name = "qreduce_" + name;
    family.help = help;
    family.type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::ClientMetric& sample = family.metric.emplace_back();
    sample.label = std::move(labels);
    sample.counter.value = sample.gauge.value = value;
  }

  std::vector<MetricFamily> list() const {
    std::vector<MetricFamily> all;
    all.reserve(by_name_.size());
    for (const auto& [name, family] : by_name_) all.push_back(family);
    return all;
  }

 private:
  std::map<std::string, MetricFamily> by_name_;
};

class Collector final : public prometheus::Collectable {
 public:
  Collector(Registry& registry, Services& services) : registry_(registry), services_(services) {}

  // A collector cannot return an error, so a scrape that lacks memory gets no qreduce metrics.
  std::vector<MetricFamily> Collect() const override try {
    Families out;
    auto [traffic, groups] = registry_.census();
    uint64_t series = 0;
    std::map<uid_t, Holdings> holdings;
    for (const auto& group : groups) {
      const api::Group shown = group->describe();
      series += shown.ranks_size();
      if (!require_memory(Reserve::kAfterCall, series * kSeriesBytes)) return {};
      traffic[shown.uid()].add(shown);
      holdings[shown.uid()].add(shown);
      for (const api::Rank& rank : shown.ranks()) {
        out.add("rank_wait_seconds_total", "Time that a rank has waited for its peers",
                {{"uid", std::to_string(shown.uid())},
                 {"group", std::to_string(shown.id())},
                 {"rank", std::to_string(rank.rank())}},
                static_cast<double>(rank.waited_us()) / 1e6);
      }
    }
    for (const auto& [uid, sums] : traffic) {
      const Labels user{{"uid", std::to_string(uid)}};
      out.add("calls_total", "Calls, counted on each rank", user, sums.calls);
      out.add("bytes_total", "Their input bytes", user, sums.bytes);
      out.add("saved_bytes_total", "Bytes by which codecs have shortened them", user,
              sums.saved_bytes);
      out.add("groups", "Groups", user, holdings[uid].groups);
      out.add("ranks", "Connected ranks", user, holdings[uid].ranks);
      out.add("memory_bytes", "Shared memory, on the host and on GPUs", user,
              holdings[uid].memory_bytes);
    }
    for (const auto& [cause, count] : services_.events.failures()) {
      out.add("failures_total", "Groups that have failed", {{"cause", cause}},
              static_cast<double>(count));
    }
    for (const auto& [who, count] : services_.quotas.refusals()) {
      out.add("refusals_total", "Requests past a quota",
              {{"uid", std::to_string(who.first)}, {"quota", who.second}},
              static_cast<double>(count));
    }
    out.add("draining", "1 while no new group is admitted", {}, registry_.draining() ? 1 : 0);
    return out.list();
  } catch (const std::bad_alloc&) {
    return {};
  }

 private:
  struct Holdings {
    double groups = 0;
    double ranks = 0;
    double memory_bytes = 0;

    void add(const api::Group& group) {
      ++groups;
      ranks += static_cast<double>(std::ranges::count_if(group.ranks(), &api::Rank::connected));
      memory_bytes += static_cast<double>(group.memory_bytes());
    }
  };

  Registry& registry_;
  Services& services_;
};

struct Server {
  std::shared_ptr<Collector> collector;
  prometheus::Exposer exposer;
};

}  // namespace

// Stop the old server first, since the new one may need its port.
Result<> MetricsServer::move_to(const std::string& address) {
  if (address == address_) return Ok{};
  // The same threads cover a restart at the old address: a server that cannot listen uses none.
  ReservedThreads threads;
  if (!address.empty()) {
    QR_TRY(require_descriptors(1));
    QR_TRY(threads.reserve(kWorkers + 1));
  }
  server_.reset();
  const std::string old = std::exchange(address_, "");
  Result<> started = start(address);
  if (started) return started;
  if (const Result<> back = start(old); !back)
    return error(back.error().status, "{}; and {}", started.error().message, back.error().message);
  return started;
}

Result<> MetricsServer::start(const std::string& address) try {
  if (address.empty()) return Ok{};
  // A short queue, since the connections in it take the daemon's spare descriptors.
  const std::vector<std::string> options{
      "listening_ports",  address, "num_threads",        std::to_string(kWorkers),
      "connection_queue", "1",     "request_timeout_ms", "2000"};
  const std::shared_ptr<Server> server(
      new Server{std::make_shared<Collector>(registry_, services_), prometheus::Exposer(options)});
  server->exposer.RegisterCollectable(server->collector);
  server_ = server;
  address_ = address;
  return Ok{};
} catch (const std::runtime_error&) {
  return error(Status::kDenied,
               "cannot serve metrics on {}: is the port taken or below 1024, or the address "
               "another machine's?",
               address);
}

}  // namespace qr::daemon

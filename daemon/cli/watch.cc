#include "daemon/cli/watch.h"

#include <unistd.h>

#include <algorithm>
#include <thread>

#include "daemon/cli/output.h"
#include "daemon/service/standard_streams.h"
#include "proto/base/error.h"
#include "proto/base/limits.h"
#include "proto/wire/names.h"

namespace qr::cli {
namespace {

using Stub = ControlClient::Stub;
using Seconds = std::chrono::duration<double>;

constexpr Seconds kInspectFor{0.3};
// A fraction of wall time. Ranks that wait less than this are keeping up with each other.
constexpr double kNotableWait = 0.2;

// Compares a group's current state with an earlier snapshot.
class Change {
 public:
  Change(const api::ListGroupsResponse& earlier, const api::Group& now, Seconds passed)
      : now_(now), passed_(passed) {
    const auto found = std::ranges::find(earlier.groups(), now.id(), &api::Group::id);
    if (found != earlier.groups().end()) before_ = *found;
  }

  double rate(const api::Rank& rank, uint64_t (api::Rank::*counter)() const) const {
    const auto found = std::ranges::find(before_.ranks(), rank.rank(), &api::Rank::rank);
    const uint64_t start = found != before_.ranks().end() ? ((*found).*counter)() : 0;
    return static_cast<double>((rank.*counter)() - start) / passed_.count();
  }
  double highest_rate(uint64_t (api::Rank::*counter)() const) const {
    double highest = 0;
    for (const api::Rank& rank : now_.ranks()) highest = std::max(highest, rate(rank, counter));
    return highest;
  }
  double longest_wait() const { return highest_rate(&api::Rank::waited_us) / 1e6; }

  // The ranks that the others wait for. Comparing wait times also finds a rank that is always a
  // little late, or one that is stuck in a graph replay.
  RankSet awaited() const {
    if (now_.has_failure()) return 0;
    RankSet ranks = 0;
    const double longest = longest_wait();
    for (const api::Rank& rank : now_.ranks()) {
      if (longest >= kNotableWait && rate(rank, &api::Rank::waited_us) / 1e6 < longest / 2)
        ranks |= RankSet{1} << rank.rank();
    }
    if (ranks != 0 || highest_rate(&api::Rank::calls) != 0) return ranks;
    for (const uint32_t rank : now_.awaited_ranks()) ranks |= RankSet{1} << rank;
    return ranks;
  }

 private:
  api::Group before_;
  const api::Group& now_;
  const Seconds passed_;
};

Row top_row(const api::Group& group, const Change& change) {
  const RankSet awaited = change.awaited();
  return {std::to_string(group.id()),
          printable(group.name()),
          std::to_string(group.uid()),
          state_of(group),
          ranks_of(group),
          fmt::format("{:.0f}", change.highest_rate(&api::Rank::calls)),
          fmt::format("{:.1f}", change.highest_rate(&api::Rank::bytes) / kMiB),
          fmt::format("{:.0f} %", 100 * std::min(change.longest_wait(), 1.0)),
          mebibytes(group.memory_bytes()),
          quantized_calls_of(group),
          awaited != 0 ? describe_ranks(awaited) : "-"};
}

std::string verdict(const api::Group& group, const Change& change) {
  if (group.has_failure()) {
    return fmt::format("It failed with {}: {}", group.failure().status(),
                       printable(group.failure().message()));
  }
  const RankSet awaited = change.awaited();
  const bool is_moving = change.highest_rate(&api::Rank::calls) != 0;
  if (awaited == 0) return is_moving ? "It is making calls." : "No rank waits for another.";
  if (is_moving)
    return fmt::format("It is making calls, and mostly waits for {}.", describe_ranks(awaited));
  if (group.state() == api::Group::FORMING)
    return fmt::format("It waits for {} to join.", describe_ranks(awaited));
  const auto [last, first] = std::ranges::minmax(group.ranks(), {}, &api::Rank::calls);
  const auto next = std::ranges::find(first.recent_calls(), last.calls() + 1, &api::Call::number);
  if (next == first.recent_calls().end())
    return fmt::format("It waits for {}.", describe_ranks(awaited));
  return fmt::format("It waits for {} to make call {}: {}.", describe_ranks(awaited),
                     next->number(), next->description());
}

void print_rank(const api::Rank& rank) {
  fmt::print("  rank {}: pid {}, {}{} calls, has waited {:.1f} s\n", rank.rank(), rank.pid(),
             rank.connected() ? "" : "gone, ", rank.calls(),
             static_cast<double>(rank.waited_us()) / 1e6);
  const auto& calls = rank.recent_calls();
  for (auto first = calls.begin(); first != calls.end();) {
    const auto end = std::find_if(first, calls.end(), [&](const api::Call& call) {
      return call.description() != first->description();
    });
    const std::string last = end - first > 1 ? fmt::format("-{}", (end - 1)->number()) : "";
    fmt::print("    {}{}: {}\n", first->number(), last, first->description());
    first = end;
  }
}

}  // namespace

Result<> show_top(const QueryOptions& options, const TopOptions& top) {
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  const bool is_live = isatty(STDOUT_FILENO) != 0;
  const uint64_t screens = top.count != 0 ? top.count : is_live ? UINT64_MAX : 1;
  api::ListGroupsResponse earlier = QR_TRY(client.call(&Stub::ListGroups));
  for (uint64_t screen = 0; screen < screens; ++screen) {
    const auto start = std::chrono::steady_clock::now();
    std::this_thread::sleep_for(Seconds(top.interval_seconds));
    api::ListGroupsResponse now = QR_TRY(client.call(&Stub::ListGroups));
    const Seconds passed = std::chrono::steady_clock::now() - start;
    std::vector<Row> rows{{"ID", "NAME", "UID", "STATE", "RANKS", "CALLS/S", "MIB/S", "WAIT",
                           "MEMORY", "QUANTIZED", "WAITING FOR"}};
    for (const api::Group& group : now.groups())
      rows.push_back(top_row(group, {earlier, group, passed}));
    if (is_live) fmt::print("\x1b[H\x1b[2J");
    print_table(rows);
    QR_TRY(flush_output());
    earlier = std::move(now);
  }
  return Ok{};
}

Result<> inspect(const QueryOptions& options, const Target& target) {
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  const bool shows_all = target.group.empty() && !target.id;
  std::vector<uint64_t> ids;
  if (!shows_all) ids.push_back(QR_TRY(find_group(client, target)));
  const api::ListGroupsResponse earlier = QR_TRY(client.call(&Stub::ListGroups));
  for (const api::Group& group : earlier.groups()) {
    if (shows_all && group.job() == target.job.value_or(group.job())) ids.push_back(group.id());
  }
  if (!options.json) std::this_thread::sleep_for(kInspectFor);

  api::ListGroupsResponse now;
  for (const uint64_t id : ids) {
    api::GetGroupRequest request;
    request.set_id(id);
    const Result<api::Group> group = client.call(&Stub::GetGroup, request);
    // When showing all groups, skip one that has ended since it was listed.
    if (!group && (!shows_all || group.error().status != Status::kInvalidArgument))
      return group.error();
    if (group) *now.add_groups() = *group;
  }
  if (options.json) return print_json(now);
  if (now.groups().empty()) fmt::print("There are no groups.\n");
  for (const api::Group& group : now.groups()) {
    fmt::print("group {}: {} of job {}, uid {}, {}, {} ranks\n  {}\n", group.id(),
               in_quotes(group.name()), in_quotes(group.job()), group.uid(), state_of(group),
               ranks_of(group), verdict(group, {earlier, group, kInspectFor}));
    for (const api::Rank& rank : group.ranks()) print_rank(rank);
  }
  return Ok{};
}

}  // namespace qr::cli

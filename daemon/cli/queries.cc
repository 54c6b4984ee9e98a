#include "daemon/cli/queries.h"

#include <fmt/ranges.h>

#include <thread>

#include "daemon/cli/output.h"
#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::cli {
namespace {

using Stub = ControlClient::Stub;

Row row_of(const api::Group& group) {
  const api::Plan& plan = group.plan();
  return {std::to_string(group.id()),
          printable(group.name()),
          or_dash(group.job()),
          std::to_string(group.uid()),
          state_of(group),
          ranks_of(group),
          or_dash(plan.backend()),
          or_dash(plan.executor()),
          or_dash(plan.link()),
          or_dash(plan.codec()),
          std::to_string(group.ranks().empty() ? 0 : group.ranks(0).calls()),
          mebibytes(group.memory_bytes()),
          quantized_calls_of(group)};
}

}  // namespace

Result<uint64_t> find_group(const ControlClient& client, const Target& target) {
  if (target.id) return *target.id;
  const auto listed = QR_TRY(client.call(&Stub::ListGroups));
  std::vector<uint64_t> live;
  std::vector<uint64_t> ended;
  std::vector<uint64_t> numbered;
  for (const api::Group& group : listed.groups()) {
    if (target.job && group.job() != *target.job) continue;
    if (std::to_string(group.id()) == target.group) numbered.push_back(group.id());
    if (group.name() != target.group) continue;
    (group.state() < api::Group::CLOSING ? live : ended).push_back(group.id());
  }
  // Refuse to guess between a name and an id: any user can name a group after another group's id.
  if (const auto& named = live.empty() ? ended : live;
      !numbered.empty() && !named.empty() && named != numbered) {
    return error(Status::kInvalidArgument,
                 "{} is a group's id, and the name of group {}; choose one with --id", target.group,
                 fmt::join(named, ", "));
  }
  for (const auto& ids : {live, ended, numbered}) {
    if (ids.size() == 1) return ids.front();
    if (ids.empty()) continue;
    return error(Status::kInvalidArgument,
                 "groups {} are all named {}; choose one with --id or --job", fmt::join(ids, ", "),
                 in_quotes(target.group));
  }
  return error(Status::kInvalidArgument, "there is no group {}; `qreduce groups` lists them",
               in_quotes(target.group));
}

Result<> show_status(const QueryOptions& options) {
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  const api::DaemonStatus status = QR_TRY(client.call(&Stub::GetStatus));
  if (options.json) return print_json(status);
  print_table({
      {"daemon", fmt::format("qreduced {}, pid {}, up {} s", status.version(), status.pid(),
                             status.uptime_seconds())},
      {"state", status.draining() ? "draining" : "serving"},
      {"folder", printable(options.runtime_dir.native())},
      {"protocol", fmt::format("{} to {}", status.oldest_protocol(), status.newest_protocol())},
      {"groups", std::to_string(status.groups())},
      {"ranks", std::to_string(status.ranks())},
      {"memory", mebibytes(status.memory_bytes())},
  });
  return Ok{};
}

Result<> show_groups(const QueryOptions& options) {
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  const api::ListGroupsResponse listed = QR_TRY(client.call(&Stub::ListGroups));
  if (options.json) return print_json(listed);
  std::vector<Row> rows{{"ID", "NAME", "JOB", "UID", "STATE", "RANKS", "BACKEND", "EXECUTOR",
                         "LINK", "CODEC", "CALLS", "MEMORY", "QUANTIZED"}};
  for (const api::Group& group : listed.groups()) rows.push_back(row_of(group));
  print_table(rows);
  for (const api::Group& group : listed.groups()) {
    if (!group.plan().reason().empty())
      fmt::print("group {}: {}\n", group.id(), printable(group.plan().reason()));
    if (!group.has_failure()) continue;
    fmt::print("group {} failed with {}: {}\n", group.id(), group.failure().status(),
               printable(group.failure().message()));
  }
  return Ok{};
}

Result<> show_topology(const QueryOptions& options) {
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  const api::Topology topology = QR_TRY(client.call(&Stub::GetTopology));
  if (options.json) return print_json(topology);
  fmt::print("{}", format_topology(topology));
  return Ok{};
}

Result<> abort_group(const QueryOptions& options, const Target& target, const std::string& reason) {
  QR_TRY(require_utf8("the reason", reason));
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  api::AbortGroupRequest request;
  request.set_id(QR_TRY(find_group(client, target)));
  request.set_reason(reason);
  const api::Group group = QR_TRY(client.call(&Stub::AbortGroup, request));
  if (options.json) return print_json(group);
  fmt::print("aborted group {} ({})\n", group.id(), in_quotes(group.name()));
  return Ok{};
}

Result<> drain(const QueryOptions& options, bool resumes, bool waits) {
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  api::DrainRequest request;
  request.set_resume(resumes);
  api::DaemonStatus status = QR_TRY(client.call(&Stub::Drain, request));
  while (waits && status.draining() && status.ranks() != 0) {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    status = QR_TRY(client.call(&Stub::GetStatus));
  }
  if (options.json) return print_json(status);
  fmt::print("{}; {} ranks in {} groups\n", status.draining() ? "draining" : "serving",
             status.ranks(), status.groups());
  return Ok{};
}

Result<> reload(const QueryOptions& options) {
  const ControlClient client = QR_TRY(ControlClient::connect(options.runtime_dir));
  const api::DaemonStatus status = QR_TRY(client.call(&Stub::Reload));
  if (options.json) return print_json(status);
  fmt::print("the daemon has taken its config file\n");
  return Ok{};
}

}  // namespace qr::cli

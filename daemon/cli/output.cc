#include "daemon/cli/output.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cctype>

#include "proto/base/error.h"
#include "proto/base/limits.h"
#include "proto/wire/names.h"

namespace qr::cli {
namespace {

std::string format_paths(const api::Topology::Backend& backend) {
  std::vector<Row> rows{{backend.name()}};
  bool is_any_cut_off = false;
  for (int number = 0; number < backend.gpus_size(); ++number) {
    const api::Topology::Gpu& gpu = backend.gpus(number);
    rows[0].push_back(fmt::format("GPU {}", number));
    Row& row = rows.emplace_back(Row{rows[0].back()});
    for (int peer = 0; peer < backend.gpus_size(); ++peer) {
      const bool is_cut_off =
          peer != number && std::ranges::count(gpu.peers(), backend.gpus(peer).uuid()) == 0;
      row.push_back(printable(gpu.paths(peer)) + (is_cut_off ? "*" : ""));
      is_any_cut_off |= is_cut_off;
    }
  }
  std::string text = format_table(rows) + (is_any_cut_off ? "* no peer access\n" : "");
  if (backend.path_problem().empty()) return text;
  return text + fmt::format("unknown: {}\n", printable(backend.path_problem()));
}

}  // namespace

Result<std::string> format_json(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(message, &text, options).ok()) {
    return error(Status::kInvalidArgument, "the daemon's answer cannot be written as JSON");
  }
  return text;
}

Result<> print_json(const google::protobuf::Message& message) {
  fmt::print("{}", QR_TRY(format_json(message)));
  return Ok{};
}

std::string format_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  std::string text;
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) text += fmt::format("{:<{}}  ", row[i], widths[i]);
    text += row.back() + "\n";
  }
  return text;
}

void print_table(const std::vector<Row>& rows) { fmt::print("{}", format_table(rows)); }

std::string format_topology(const api::Topology& topology) {
  std::vector<Row> rows;
  std::string matrices;
  for (const api::Topology::Backend& backend : topology.backends()) {
    if (backend.gpus().empty()) {
      rows.push_back(
          {backend.name(), backend.problem().empty() ? "ready" : printable(backend.problem())});
    }
    for (const api::Topology::Gpu& gpu : backend.gpus()) {
      rows.push_back({backend.name(), fmt::format("{}  {}, reaches {} peers", gpu.uuid(),
                                                  printable(gpu.model()), gpu.peers_size())});
    }
    // An older daemon sends no paths.
    if (backend.gpus_size() > 1 && backend.gpus(0).paths_size() == backend.gpus_size())
      matrices += fmt::format("\n{}", format_paths(backend));
  }
  return format_table(rows) + matrices;
}

std::string mebibytes(uint64_t bytes) {
  return fmt::format("{:.1f} MiB", static_cast<double>(bytes) / kMiB);
}

std::string or_dash(const std::string& text) { return text.empty() ? "-" : printable(text); }

std::string state_of(const api::Group& group) {
  std::string state = api::Group::State_Name(group.state());
  std::ranges::transform(state, state.begin(), [](unsigned char c) { return std::tolower(c); });
  return state;
}

std::string quantized_calls_of(const api::Group& group) {
  if (group.ranks().empty()) return "0";
  const api::Rank& rank = group.ranks(0);
  return rank.quantized_calls() == 0 && rank.saved_bytes() != 0
             ? "?"
             : std::to_string(rank.quantized_calls());
}

std::string ranks_of(const api::Group& group) {
  return fmt::format("{}/{}", std::ranges::count_if(group.ranks(), &api::Rank::connected),
                     group.world());
}

}  // namespace qr::cli

#include "daemon/cli/output.h"

#include <google/protobuf/util/json_util.h>

#include <algorithm>
#include <cctype>

#include "proto/error.h"
#include "proto/limits.h"
#include "proto/names.h"

namespace qr::cli {

Result<> print_json(const google::protobuf::Message& message) {
  google::protobuf::util::JsonPrintOptions options;
  options.add_whitespace = true;
  options.always_print_primitive_fields = true;
  options.preserve_proto_field_names = true;
  std::string text;
  if (!google::protobuf::util::MessageToJsonString(message, &text, options).ok()) {
    return error(Status::kInvalidArgument, "the daemon's answer cannot be written as JSON");
  }
  fmt::print("{}", text);
  return Ok{};
}

void print_table(const std::vector<Row>& rows) {
  std::vector<size_t> widths(rows.front().size());
  for (const Row& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], row[i].size());
  }
  for (const Row& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i) fmt::print("{:<{}}  ", row[i], widths[i]);
    fmt::print("{}\n", row.back());
  }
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

std::string ranks_of(const api::Group& group) {
  return fmt::format("{}/{}", std::ranges::count_if(group.ranks(), &api::Rank::connected),
                     group.world());
}

}  // namespace qr::cli

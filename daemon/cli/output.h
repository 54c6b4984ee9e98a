// How the commands print.
#pragma once

#include <string>
#include <vector>

#include "daemon/cli/control_client.h"

namespace qr::cli {

using Row = std::vector<std::string>;

Result<std::string> format_json(const google::protobuf::Message& message);
Result<> print_json(const google::protobuf::Message& message);
std::string format_table(const std::vector<Row>& rows);
void print_table(const std::vector<Row>& rows);

// A list of the GPUs, then a matrix of the paths between them, in the same order.
std::string format_topology(const api::Topology& topology);

std::string mebibytes(uint64_t bytes);
std::string or_dash(const std::string& text);
std::string state_of(const api::Group& group);
// How many of the first rank's calls used a codec; "?" if its library does not count them.
std::string quantized_calls_of(const api::Group& group);
// "3/4", if three of four are connected.
std::string ranks_of(const api::Group& group);

}  // namespace qr::cli

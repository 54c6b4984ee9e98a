#include "client/adapters/mpi/report.h"

#include <algorithm>
#include <array>
#include <cinttypes>
#include <cstdio>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "client/core/variables.h"

namespace qr::mpi {
namespace {

// Indexed by Way.
constexpr std::array kWays{"taken",
                           "for GPU memory",
                           "for the operation",
                           "for the datatype",
                           "on inter-communicators",
                           "where MPI is faster",
                           "across nodes",
                           "without a daemon's group",
                           "for bad arguments",
                           "of other collectives"};

struct Row {
  std::string_view function;
  uint64_t calls = 0;
  uint64_t taken = 0;
  uint64_t bytes = 0;
  std::chrono::nanoseconds time{};

  void add(const Row& more) {
    calls += more.calls;
    taken += more.taken;
    bytes += more.bytes;
    time += more.time;
  }
};

struct Counts {
  std::mutex mutex;
  std::array<uint64_t, kWays.size()> by_way{};
  std::map<std::string_view, Row> by_function;
  uint64_t quantized = 0;
};

thread_local bool is_quantized = false;

// Never destroyed: a program may finalize from a static destructor.
Counts& counts() {
  static auto* const instance = new Counts;
  return *instance;
}

std::string summary(int world_rank) {
  const auto& calls = counts().by_way;
  uint64_t passed = 0;
  std::string reasons;
  for (size_t way = 1; way < kWays.size(); ++way) {
    if (calls[way] == 0) continue;
    reasons += (passed == 0 ? ": " : ", ") + std::to_string(calls[way]) + " " + kWays[way];
    passed += calls[way];
  }
  const std::string rank = "qreduce: rank " + std::to_string(world_rank);
  std::string taken = rank + " took " + std::to_string(calls[0]) + " calls and passed on " +
                      std::to_string(passed) + reasons + "\n";
  if (!is_reporting_codec) return taken;
  return taken + rank + " quantized " + std::to_string(counts().quantized) + " calls\n";
}

std::string table() {
  std::vector<Row> rows;
  Row total{"all"};
  for (const auto& [function, row] : counts().by_function) {
    rows.push_back(row);
    total.add(row);
  }
  std::ranges::sort(rows, std::greater(), &Row::time);
  rows.push_back(total);

  std::array<char, 160> line{};
  (void)std::snprintf(line.data(), line.size(), "qreduce: %-26s %10s %10s %16s %12s\n",
                      "collectives of rank 0", "calls", "taken", "bytes", "seconds");
  std::string text = line.data();
  for (const Row& row : rows) {
    (void)std::snprintf(line.data(), line.size(),
                        "qreduce: %-26s %10" PRIu64 " %10" PRIu64 " %16" PRIu64 " %12.6f\n",
                        std::string(row.function).c_str(), row.calls, row.taken, row.bytes,
                        std::chrono::duration<double>(row.time).count());
    text += line.data();
  }
  return text;
}

}  // namespace

const bool is_reporting = switch_variable("QREDUCE_MPI_REPORT").value_or(true);
const bool is_reporting_codec = is_reporting && !variable("QREDUCE_CODEC").empty();

void mark_call_as_quantized() { is_quantized = true; }

void count_call(std::string_view function, Way way, uint64_t bytes, std::chrono::nanoseconds time) {
  const std::scoped_lock lock(counts().mutex);
  ++counts().by_way[static_cast<size_t>(way)];
  counts().quantized += std::exchange(is_quantized, false) ? 1 : 0;
  Row& row = counts().by_function.try_emplace(function, Row{function}).first->second;
  row.add({function, 1, way == Way::kTaken ? 1U : 0U, bytes, time});
}

void print_report(int world_rank) {
  const std::scoped_lock lock(counts().mutex);
  // In one write, so that other ranks' lines do not land inside the table.
  (void)std::fputs((summary(world_rank) + (world_rank == 0 ? table() : "")).c_str(), stderr);
}

}  // namespace qr::mpi

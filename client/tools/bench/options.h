// qreduce-bench's command line.
#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "qreduce.h"

namespace qr::bench {

// The operation to benchmark. The first six equal qr_collective's values. kNorm and later ones work
// on rows.
enum class Form : uint8_t {
  kAllReduce,
  kReduceScatter,
  kAllGather,
  kBroadcast,
  kReduce,
  kAllToAll,
  kRing,  // each rank sends to the next, and receives from the one before, as one batch
  kSplitK,
  kNorm,
  kGatherRows,
  kScatterRows,
  kPermute,
  kPermuteInPlace,
};
inline constexpr std::array kFormNames{
    "all-reduce",   "reduce-scatter", "all-gather",      "broadcast", "reduce",
    "all-to-all",   "ring",           "split-k",         "norm",      "gather-rows",
    "scatter-rows", "permute",        "permute-in-place"};

struct Options {
  std::vector<Form> forms{Form::kAllReduce};
  Form form = Form::kAllReduce;  // the one that is running
  uint32_t split_k = 4;
  size_t columns = 4096;
  size_t outer = 8;
  bool fp8 = false;
  bool heavy_tails = false;
  bool refined = false;
  uint64_t min_bytes = 16 << 10;
  uint64_t max_bytes = 64 << 20;
  uint64_t factor = 4;
  int iterations = 20;
  int warm_up = 5;
  int repeats = 5;
  bool graph = false;
  qr_dtype dtype = QR_BF16;
  bool dtype_is_given = false;
  qr_op op = QR_SUM;
  std::vector<qr_codec> codecs;
  bool plain_memory = true;
  bool group_buffers = false;
  bool peers = true;
  std::vector<uint32_t> max_blocks{0};
  std::vector<int> nccl_blocks{0};
  int groups = 1;
  bool limits = false;
  std::vector<std::string> inputs;
  std::string csv;
  qr_comm_options join{};
};

// The exit code, if the program is to end now. Only a `speaking` rank prints.
std::optional<int> read_options(int argc, char** argv, bool speaking, Options& options);

// Fills in the default codecs once the type is known. Throws std::invalid_argument for a codec that
// does not support the type or the op.
void settle_codecs(Options& options);

}  // namespace qr::bench

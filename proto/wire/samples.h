// The files in which ranks leave samples of their calls for `qreduce assess`. Each rank of each
// group writes one, named GROUP.RANK: a Sample and then its values, again and again.
#pragma once

#include <filesystem>

#include "proto/wire/call.h"

namespace qr {

inline constexpr const char* kSampleFolderVariable = "QREDUCE_ASSESS_FOLDER";
inline constexpr const char* kSkippedCallsVariable = "QREDUCE_ASSESS_SKIP";
inline constexpr const char* kSampledCallsVariable = "QREDUCE_ASSESS_CALLS";

// These count only a group's calls that a codec could serve.
struct Sampling {
  std::filesystem::path folder;  // empty unless the job is being assessed
  uint64_t skipped_calls = 0;
  uint64_t sampled_calls = 0;
};

// A rank's file stops growing at this size.
inline constexpr uint64_t kMostSampleBytes = 256 << 20;

struct Sample {
  Signature signature;
  uint64_t number;      // of the call, as Sampling counts them
  uint64_t row_length;  // or 0
  uint64_t count;       // of the values that follow, from each share of the input; 0 if it has none
  uint32_t world;
  uint32_t on_fast_link;
};
static_assert(sizeof(Sample) == 64);

}  // namespace qr

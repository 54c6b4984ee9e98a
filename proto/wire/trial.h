// The messages between `qreduce tune` and the ranks that it starts. Both come from the same
// release, so there is no versioning.
#pragma once

#include <cstdint>

#include "proto/wire/attach.h"

namespace qr {

inline constexpr int kMaxTrials = 32;
inline constexpr uint64_t kMaxTrialBytes = 64 * kMiB;
inline constexpr const char* kTuningJob = "qreduce-tune";

// One all-reduce of bf16 to time.
struct Trial {
  uint64_t size_bytes;
  Codec codec;
  bool group_buffers;
};

// Tells a rank to leave its previous group, join `group`, and time the trials.
struct TrialOrder {
  char group[32];
  uint32_t count;
  Trial trials[kMaxTrials];
};

struct TrialReport {
  Status status;
  char text[1024];
  char model[sizeof(DeviceInfo::model)];
  double times_us[kMaxTrials];
};

}  // namespace qr

// A join's options, merged with the QREDUCE_* variables. The rest of the library uses only these.
#pragma once

#include <chrono>
#include <filesystem>
#include <string>

#include "kernels/api/rank.h"
#include "proto/base/doorbell.h"
#include "proto/base/error.h"
#include "proto/wire/attach.h"
#include "proto/wire/names.h"
#include "proto/wire/samples.h"
#include "qreduce.h"

namespace qr::client {

enum class LogLevel : uint8_t { kOff, kWarning, kError, kInfo };

struct Settings {
  GroupOptions group{};
  std::optional<uint64_t> codec_min_bytes;
  std::chrono::milliseconds timeout{};
  WaitHook on_wait;
  bool saturate = false;
  bool orders_graphs = false;
  bool uses_copy_engines = false;
  uint32_t threads = 1;  // as asked; `group` has those that this rank has cores for
  SingleCopy single_copy = SingleCopy::kOff;
  std::string device;
  std::string job;
  std::filesystem::path runtime_dir;
  LogLevel log = LogLevel::kWarning;
  Sampling sampling;
};

Result<Settings> read_settings(const qr_comm_options& options);

// Converts an enum value from the C API, which may be any integer, to the internal enum.
template <class Enum>
Result<Enum> from_c(int32_t value, const char* what) {
  const size_t count = names_of(Enum{}).size();
  if (value >= 0 && static_cast<size_t>(value) < count) return static_cast<Enum>(value);
  return error(Status::kInvalidArgument, "{} is {}; the valid values are 0 to {}", what, value,
               count - 1);
}

}  // namespace qr::client

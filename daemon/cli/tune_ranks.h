// The processes whose calls `qreduce tune` times.
#pragma once

#include <sys/types.h>

#include <span>
#include <string>
#include <vector>

#include "proto/base/fd.h"
#include "proto/wire/trial.h"

namespace qr::cli {

class TuningRanks {
 public:
  TuningRanks() = default;
  TuningRanks(const TuningRanks&) = delete;
  TuningRanks& operator=(const TuningRanks&) = delete;
  // Closes the ranks' sockets, and waits for the ranks to exit.
  ~TuningRanks();

  // Rank r takes GPU r modulo `gpus`. They find the daemon by QREDUCE_RUNTIME_DIR.
  Result<> start(BackendKind backend, int gpus, int world);

  // The slowest rank's times. The ranks stay in the group until the next call.
  Result<std::vector<double>> time_us(const std::string& group, std::span<const Trial> trials);

  // The model of rank 0's device, once that rank has reported.
  const std::string& model() const { return model_; }

 private:
  std::vector<Fd> sockets_;
  std::vector<pid_t> pids_;
  std::string model_;
};

}  // namespace qr::cli

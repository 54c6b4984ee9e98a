// Under `qreduce assess`, writes part of each call's input to a file. It makes no call of its own,
// so the job's ranks meet as they otherwise would.
#pragma once

#include <fstream>

#include "kernels/api/rank.h"
#include "proto/wire/samples.h"

namespace qr::client {

class Sampler {
 public:
  // `group` is a number that all ranks of this group have, and no other.
  Sampler(const Sampling& sampling, uint64_t group, int rank, const Plan& plan);

  // Before the call is queued. `gpu` is null on the CPU.
  Result<> take(const Task& task, uint64_t row_length, StreamExecutor* gpu, void* stream);

 private:
  uint64_t count_of_sample(const Call& call, uint64_t row_length) const;
  Result<bool> read(const Task& task, uint64_t first, uint64_t count, StreamExecutor* gpu,
                    void* stream);

  const Sampling sampling_;
  const std::filesystem::path path_;
  const uint32_t world_;
  const uint32_t on_fast_link_;
  std::ofstream file_;
  std::vector<std::byte> values_;
  uint64_t calls_ = 0;
  uint64_t written_bytes_ = 0;
};

}  // namespace qr::client

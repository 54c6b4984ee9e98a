// One way to all-reduce, with its buffers.
#pragma once

#include "tests/bench/options.h"
#include "tests/reference/judge.h"
#include "tests/support/platform.h"

namespace qr::bench {

struct Contender {
  std::string library;
  std::string memory;
  int blocks = 0;  // a rank; 0 if the library does not say
  test::Promise promise;
  test::Memory in;
  test::Memory out;
  std::function<void(const void* in, void* out, size_t count)> call;
  // Throws if a queued call has failed.
  test::Work check = [] {};
};

// What every contender is set up with.
struct Arena {
  const Options& options;
  test::Platform& platform;
  test::Stream stream;
  size_t size_bytes;  // the largest
  test::Memory in;    // plain memory, which contenders share
  test::Memory out;
};

// The function that the NCCL module exports. Collective.
using AddNccl = void(const Arena& arena, std::vector<Contender>& contenders, std::string& version);

}  // namespace qr::bench

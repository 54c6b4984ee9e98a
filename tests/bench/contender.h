// One way to run a form, with its buffers.
#pragma once

#include "tests/bench/workload.h"
#include "tests/support/platform.h"

namespace qr::bench {

struct Contender {
  std::string library;
  std::string memory;
  int blocks = 0;  // a rank; 0 if the library does not say
  test::Promise promise;
  test::Memory in;
  test::Memory out;
  std::function<void(const qr_call& call)> run;
  // Throws if a queued call has failed.
  test::Work check = [] {};
  std::function<bool(Form)> serves = [](Form) { return true; };
};

inline bool is_plain(Form form) { return form <= Form::kAllToAll; }

// What every contender is set up with.
struct Arena {
  const Options& options;
  test::Platform& platform;
  test::Stream stream;
  size_t in_bytes;  // the most
  size_t out_bytes;
  test::Memory in;  // plain memory, which contenders share
  test::Memory out;
};

// The function that the NCCL module exports. Collective.
using AddNccl = void(const Arena& arena, std::vector<Contender>& contenders, std::string& version);

}  // namespace qr::bench

// One implementation to benchmark (a library, a kind of memory and a codec), with its buffers.
#pragma once

#include "client/tools/bench/platform.h"
#include "client/tools/bench/workload.h"

namespace qr::bench {

struct Contender {
  std::string library;
  std::string memory;
  int blocks = 0;  // thread blocks per rank; 0 if the library does not say
  Promise promise;
  Memory in;
  Memory out;
  std::function<void(const qr_call& call)> run;
  // Throws if a queued call has failed.
  Work check = [] {};
  std::function<bool(Form)> serves = [](Form) { return true; };
  // Set if each call depends on the last. It makes the next call like the first.
  Work reset{};
};

inline bool is_plain(Form form) { return form <= Form::kRing; }

// What every contender is set up with.
struct Arena {
  const Options& options;
  Platform& platform;
  Stream stream;
  size_t in_bytes;  // the largest that any call of the run needs
  size_t out_bytes;
  Memory in;  // plain memory, which contenders share
  Memory out;
};

// The function that the NCCL module exports. Collective.
using AddNccl = void(const Arena& arena, std::vector<Contender>& contenders, std::string& version);

}  // namespace qr::bench

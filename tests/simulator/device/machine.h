// The simulated node, which tests/simulator/run describes in the environment.
#pragma once

#include <random>
#include <string>
#include <vector>

#include "proto/wire/types.h"

namespace qr::sim {

// GPUs go by their number in the node, and not by a process's ordinals.
inline constexpr int kMaxGpus = 16;
inline constexpr int kHost = kMaxGpus;  // in place of a GPU's number, for host memory

// docs/simulator.md explains the fields.
struct Machine {
  BackendKind vendor;
  std::string model;
  int gpus;
  uint64_t memory_bytes;
  uint32_t lanes;
  uint32_t multiprocessors;
  uint32_t resident_threads;
  uint32_t shared_bytes;
  bool has_fabric;
  int gpus_per_switch;
  int gpus_per_socket;
  bool has_peer_access;
  bool has_peer_imports;

  std::string folder;  // this run's own, which every user may write
  uint64_t seed;
  uint32_t patience_us;
  int cut_off_gpu;           // -1 for none
  std::string traffic_file;  // empty if nobody asked for the counts

  Path path_between(int gpu, int peer) const;
};

const Machine& machine();

Uuid uuid_of(int gpu);

// By ordinal, as the vendor's *_VISIBLE_DEVICES had it when this was first called.
const std::vector<int>& visible_gpus();

using Random = std::minstd_rand;

inline bool one_in(Random& random, uint32_t count) { return random() / 256 % count == 0; }

}  // namespace qr::sim

// A call's route: its algorithm, its protocol, and how it is cut into tiles. It follows from the
// plan and the call alone, so all ranks get the same.
#pragma once

#include "proto/wire/plan.h"

namespace qr {

enum class Protocol : uint8_t {
  kLl,        // a flag inside each 8-byte word; on the CPU, data inside the handshake
  kSimple,    // through staging: data, a fence, and then one flag
  kZeroCopy,  // peers' group buffers are read and written in place
};

// Where input or output has a share for each rank, a tile is the same stretch of each share.
struct Route {
  Algorithm algorithm;  // one-shot for every collective that has a single exchange
  Protocol protocol;
  bool suits_norm;  // the tiles are cut so that a kernel can normalize them as it stores them
  bool pushes;      // under Simple, data for all ranks is written to each, and not pulled
  uint32_t blocks;
  uint32_t share_bytes;   // of input; a tile is one share in one-shot and W shares in two-shot
  uint32_t tile_bytes;    // in a chain of CPU sockets, a share for each rank of one socket
  uint32_t share_stride;  // from one rank's share of a tile to the next's: 0 in one-shot
  // Tiles go to the blocks in turn: each has `rounds`, and the first `longer_blocks` one more.
  uint32_t rounds;
  uint32_t longer_blocks;

  constexpr uint32_t tiles_of(uint32_t block) const {
    return rounds + (block < longer_blocks ? 1 : 0);
  }
  // These two are in the terms of schedule.h. A zero-copy call is a single step, and a chain of
  // CPU sockets has more stages than this says.
  constexpr uint32_t last_stage() const { return algorithm == Algorithm::kOneShot ? 1 : 2; }
  constexpr uint32_t steps() const {
    return protocol == Protocol::kZeroCopy ? 1 : tiles_of(0) + last_stage();
  }
};

// `in_group_buffers` says that every rank's input and output lie in memory that all can map.
Route route(const Plan& plan, const Call& call, bool in_group_buffers);

// Whether such a call, if it is long, is fastest with the kernels that keep a ring of loads full.
bool suits_streaming(const Plan& plan, const Call& call, Protocol protocol);

// Ranks compare this beside the call's signature, since they would otherwise misread each other's
// staging. The other fields follow from these. The top byte stays free, as in a Signature.
constexpr uint64_t sign(const Route& route) {
  return route.share_bytes | uint64_t{route.blocks} << 32 |
         static_cast<uint64_t>(route.algorithm) << 48 |
         static_cast<uint64_t>(route.protocol) << 52 | static_cast<uint64_t>(route.pushes) << 55;
}

}  // namespace qr

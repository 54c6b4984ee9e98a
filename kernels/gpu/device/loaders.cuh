// Two loaders for a series of tiles, with one interface:
//
//   stream(count, source_of, consume)
//
// A tile has kAtoms adjacent atoms for each thread of the block. `source_of(tile, atom)` gives an
// atom's address, and `consume(tile, packet)` gets this thread's atoms, tile by tile. Every thread
// of the block must call.
#pragma once

#include "kernels/gpu/device/span.cuh"

namespace qr::gpu {

struct AtomSource {
  const std::byte* data;
  bool exists;  // if false, the atom reads as zeros
};

// Loads kDepth tiles at a time into registers.
template <int kAtoms, int kDepth>
struct PlainLoader {
  template <class Sources, class Consume>
  static QR_DEVICE void stream(uint32_t count, Sources source_of, Consume consume) {
    QR_NO_UNROLL
    for (uint32_t first = 0; first < count; first += kDepth) {
      Packet<kAtoms> packets[kDepth];
      QR_UNROLL
      for (int i = 0; i < kDepth * kAtoms; ++i) {
        const uint32_t tile = first + i / kAtoms;
        const AtomSource source = source_of(tile, threadIdx.x * kAtoms + i % kAtoms);
        packets[i / kAtoms].atom[i % kAtoms] =
            tile < count && source.exists ? load_from<Atom>(source.data) : Atom{};
      }
      QR_UNROLL
      for (int i = 0; i < kDepth && first + i < count; ++i) consume(first + i, packets[i]);
    }
  }
};

// Keeps kDepth - 1 tiles in flight into shared memory, which takes no registers. Eight adjacent
// threads copy whole cache lines for each other, so only the warp has to synchronize.
template <int kAtoms, int kDepth>
struct TileLoader {
  template <class Sources, class Consume>
  static QR_DEVICE void stream(uint32_t count, Sources source_of, Consume consume) {
    QR_SHARED(stages, Atom[kDepth][kThreads * kAtoms]);
    const auto start = [&](uint32_t tile) {
      QR_UNROLL
      for (int i = 0; i < kAtoms && tile < count; ++i) {
        const uint32_t atom = Packet<kAtoms>::first_byte(threadIdx.x) / kAtomBytes + i * kLineAtoms;
        const AtomSource source = source_of(tile, atom);
        start_copy(&stages[tile % kDepth][swizzled(atom)], source.data, source.exists);
      }
      commit_copies();
    };
    QR_UNROLL
    for (int tile = 0; tile < kDepth - 1; ++tile) start(tile);
    QR_NO_UNROLL
    for (uint32_t tile = 0; tile < count; ++tile) {
      // The warp barrier in here also ensures that all lanes have read the stage to be refilled.
      await_copies<kDepth - 2>();
      start(tile + kDepth - 1);
      Packet<kAtoms> packet;
      QR_UNROLL
      for (int i = 0; i < kAtoms; ++i) {
        packet.atom[i] = stages[tile % kDepth][swizzled(threadIdx.x * kAtoms + i)];
      }
      consume(tile, packet);
    }
    await_copies<0>();
  }

 private:
  static constexpr uint32_t kLineAtoms = kLineBytes / kAtomBytes;

  // Eight threads write one line, but read the same positions of kAtoms lines. XORing an atom's
  // index with its line's number avoids bank conflicts.
  static QR_DEVICE uint32_t swizzled(uint32_t atom) { return atom ^ (atom / kLineAtoms % kAtoms); }
};

}  // namespace qr::gpu

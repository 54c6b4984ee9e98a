// Loads and stores of a contiguous range of user memory, of any length and alignment.
#pragma once

#include "intrinsics.cuh"

namespace qr::gpu {

// A thread's piece of a span. Eight adjacent threads interleave the atoms of their packets, so
// that each of their accesses covers a whole cache line.
template <int kAtoms>
struct Packet {
  static constexpr uint32_t kBytes = kAtoms * kAtomBytes;
  Atom atom[kAtoms];

  static QR_DEVICE uint32_t first_byte(uint32_t packet) {
    constexpr uint32_t kLanes = kLineBytes / kAtomBytes;
    return (kAtoms == 1 ? packet : packet / kLanes * kAtoms * kLanes + packet % kLanes) *
           kAtomBytes;
  }
};

// Replaces atom i by `body(i, atom)`. The array is rotated and not indexed, so that it stays in
// registers without unrolling the loop.
template <int kCount, class Body>
QR_DEVICE void each_in_turn(Packet<1> (&packets)[kCount], Body body) {
  QR_NO_UNROLL
  for (int i = 0; i < kCount; ++i) {
    const Atom result = body(i, packets[0].atom[0]);
    QR_UNROLL
    for (int j = 0; j + 1 < kCount; ++j) packets[j] = packets[j + 1];
    packets[kCount - 1] = {{result}};
  }
}

// Byte-wise access to a misaligned or partial atom. The words are shifted through the atom, so that
// it stays in registers without unrolling the loop.
template <Sharing kSharing>
QR_COLD Atom load_bytes(Window window, uint32_t offset) {
  Atom atom{};
  QR_NO_UNROLL
  for (uint32_t at = offset; at != offset + kAtomBytes; at += 4) {
    uint32_t word = 0;
    QR_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      word |= uint32_t{load<kSharing, uint8_t>(window, at + i)} << 8 * i;
    }
    atom = {{atom.word[1], atom.word[2], atom.word[3], word}};
  }
  return atom;
}

template <Sharing kSharing>
QR_COLD void store_bytes(Window window, uint32_t offset, Atom atom) {
  QR_NO_UNROLL
  for (uint32_t at = offset; at != offset + kAtomBytes; at += 4) {
    QR_UNROLL
    for (uint32_t i = 0; i < 4; ++i) {
      store<kSharing>(window, at + i, static_cast<uint8_t>(atom.word[0] >> 8 * i));
    }
    atom = {{atom.word[1], atom.word[2], atom.word[3], 0}};
  }
}

template <Sharing kSharing = Sharing::kPrivate>
class Span {
 public:
  QR_DEVICE Span(std::byte* data, uint32_t size_bytes)
      : all_{data, size_bytes},
        atoms_{data, reinterpret_cast<uintptr_t>(data) % kAtomBytes == 0 ? size_bytes & -kAtomBytes
                                                                         : 0} {}

  QR_DEVICE uint32_t size_bytes() const { return all_.size_bytes; }

  // Loads packets `first`, `first + kThreads`, and so on. Bytes past the end read as zeros.
  template <int kAtoms, int kPackets>
  QR_DEVICE void load(uint32_t first, Packet<kAtoms> (&packets)[kPackets]) const {
    load_aligned(first, packets);
    load_rest(first, packets);
  }

  // load() in two parts. Calling load_aligned() on several spans before any load_rest(), which
  // branches, keeps all their loads in flight at once.
  template <int kAtoms, int kPackets>
  QR_DEVICE void load_aligned(uint32_t first, Packet<kAtoms> (&packets)[kPackets]) const {
    each_atom(first, packets, [&](uint32_t offset, Atom& atom) {
      atom = gpu::load<kSharing, Atom>(atoms_, offset);
    });
  }

  template <int kAtoms, int kPackets>
  QR_DEVICE void load_rest(uint32_t first, Packet<kAtoms> (&packets)[kPackets]) const {
    if (atoms_.size_bytes == all_.size_bytes) return;
    each_atom(first, packets, [&](uint32_t offset, Atom& atom) {
      if (is_ragged(offset)) atom = load_bytes<kSharing>(all_, offset);
    });
  }

  template <int kAtoms, int kPackets>
  QR_DEVICE void store(uint32_t first, Packet<kAtoms> (&packets)[kPackets]) const {
    each_atom(first, packets,
              [&](uint32_t offset, Atom& atom) { gpu::store<kSharing>(atoms_, offset, atom); });
    if (atoms_.size_bytes == all_.size_bytes) return;
    each_atom(first, packets, [&](uint32_t offset, Atom& atom) {
      if (is_ragged(offset)) store_bytes<kSharing>(all_, offset, atom);
    });
  }

 private:
  template <int kAtoms, int kPackets, class Body>
  static QR_DEVICE void each_atom(uint32_t first, Packet<kAtoms> (&packets)[kPackets], Body body) {
    QR_UNROLL
    for (int i = 0; i < kPackets * kAtoms; ++i) {
      body(Packet<kAtoms>::first_byte(first + i / kAtoms * kThreads) + i % kAtoms * kLineBytes,
           packets[i / kAtoms].atom[i % kAtoms]);
    }
  }

  QR_DEVICE bool is_ragged(uint32_t offset) const {
    return offset >= atoms_.size_bytes && offset < all_.size_bytes;
  }

  Window all_;
  Window atoms_;  // the part that whole, aligned atoms cover
};

}  // namespace qr::gpu

// Access to a tile of an input or output whose shares lie in rows, at any pitch and alignment.
#pragma once

#include "kernels/gpu/device/span.cuh"
#include "kernels/select/operands.h"

namespace qr::gpu {

class Rows {
 public:
  // The tile starts at byte `position + share * step` of each share.
  QR_DEVICE Rows(const Layout& layout, const std::byte* data, uint64_t position, uint32_t step = 0)
      : share_pitch_(layout.share_pitch + step),
        row_pitch_(layout.row_pitch),
        row_bytes_(layout.row_bytes != 0 ? layout.row_bytes : ~0U),
        skew_(static_cast<uint32_t>(reinterpret_cast<uintptr_t>(data) | layout.share_pitch |
                                    layout.row_pitch | layout.row_bytes) %
              kAtomBytes) {
    if (layout.row_bytes != 0) {
      const uint64_t row = position / row_bytes_;
      column_ = static_cast<uint32_t>(position - row * row_bytes_);
      position = row * row_pitch_;
    }
    start_ = const_cast<std::byte*>(data) + position;
  }

  QR_DEVICE void advance(uint64_t bytes) {
    start_ += bytes;
    skew_ |= bytes % kAtomBytes;
  }

  // `offset_of(i)` is atom i's byte offset in the tile's share. Past `size_bytes` all is zero.
  template <int kCount, class Offsets>
  QR_DEVICE void load(uint32_t share, uint32_t size_bytes, Offsets offset_of,
                      Packet<1> (&atoms)[kCount]) const {
    const uint32_t whole = whole_atoms(size_bytes);
    QR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t at = offset_of(i);
      atoms[i].atom[0] = at < whole ? load_from<Atom>(address(share, at)) : Atom{};
    }
    if (whole == size_bytes) return;
    QR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t at = offset_of(i);
      if (at >= whole && at < size_bytes)
        atoms[i].atom[0] = load_pieces(*this, share, at, size_bytes);
    }
  }

  template <int kCount, class Offsets>
  QR_DEVICE void store(uint32_t share, uint32_t size_bytes, Offsets offset_of,
                       const Packet<1> (&atoms)[kCount]) const {
    const uint32_t whole = whole_atoms(size_bytes);
    QR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t at = offset_of(i);
      if (at < whole) store_to(address(share, at), atoms[i].atom[0]);
    }
    if (whole == size_bytes) return;
    QR_UNROLL
    for (int i = 0; i < kCount; ++i) {
      const uint32_t at = offset_of(i);
      if (at >= whole && at < size_bytes)
        store_pieces(*this, share, at, size_bytes, atoms[i].atom[0]);
    }
  }

  // Fills a share with an 8-byte pattern. The whole block must call. It stores single bytes, to
  // keep the code short.
  QR_DEVICE void fill(uint32_t share, uint32_t size_bytes, uint64_t pattern) const {
    QR_NO_UNROLL
    for (uint32_t at = threadIdx.x; at < size_bytes; at += kThreads) {
      store_to(address(share, at), static_cast<uint8_t>(pattern >> at % 8 * 8));
    }
  }

 private:
  QR_DEVICE uint32_t whole_atoms(uint32_t size_bytes) const {
    return skew_ == 0 ? size_bytes & -kAtomBytes : 0;
  }

  QR_DEVICE std::byte* address(uint32_t share, uint32_t at) const {
    const uint32_t column = column_ + at;
    return start_ + share * share_pitch_ + column / row_bytes_ * row_pitch_ + column % row_bytes_;
  }

  // The widest access, of up to four bytes, that every address allows.
  QR_DEVICE uint32_t piece_bytes(uint32_t size_bytes) const {
    const uint32_t bits = skew_ | size_bytes | 4;
    return bits & -bits;
  }

  static QR_DEVICE void shift_out(Atom& atom, uint32_t piece_bytes, uint32_t fresh) {
    QR_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint64_t high = i < 3 ? atom.word[i + 1] : fresh;
      atom.word[i] = static_cast<uint32_t>((high << 32 | atom.word[i]) >> 8 * piece_bytes);
    }
  }

  static QR_COLD Atom load_pieces(Rows rows, uint32_t share, uint32_t first, uint32_t size_bytes) {
    const uint32_t bytes = rows.piece_bytes(size_bytes);
    Atom atom{};
    QR_NO_UNROLL
    for (uint32_t at = first; at != first + kAtomBytes; at += bytes) {
      const std::byte* const from = rows.address(share, at);
      uint32_t piece = 0;
      if (at < size_bytes && bytes == 4) piece = load_from<uint32_t>(from);
      if (at < size_bytes && bytes == 2) piece = load_from<uint16_t>(from);
      if (at < size_bytes && bytes == 1) piece = load_from<uint8_t>(from);
      shift_out(atom, bytes, piece);
    }
    return atom;
  }

  static QR_COLD void store_pieces(Rows rows, uint32_t share, uint32_t first, uint32_t size_bytes,
                                   Atom atom) {
    const uint32_t bytes = rows.piece_bytes(size_bytes);
    QR_NO_UNROLL
    for (uint32_t at = first; at < min(first + kAtomBytes, size_bytes); at += bytes) {
      std::byte* const to = rows.address(share, at);
      if (bytes == 4) store_to(to, atom.word[0]);
      if (bytes == 2) store_to(to, static_cast<uint16_t>(atom.word[0]));
      if (bytes == 1) store_to(to, static_cast<uint8_t>(atom.word[0]));
      shift_out(atom, bytes, 0);
    }
  }

  std::byte* start_;
  uint64_t share_pitch_;
  uint64_t row_pitch_;
  uint32_t row_bytes_;
  uint32_t column_ = 0;
  uint32_t skew_;  // not 0 if an atom may be misaligned or span rows
};

// The byte offsets of a thread's atoms in a pass, in the same layout as Span's.
QR_DEVICE auto strided_from(uint32_t first) {
  return [first](int i) { return (first + i * kThreads) * kAtomBytes; };
}

}  // namespace qr::gpu

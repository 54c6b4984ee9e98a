// The layout of encoded runs in staging. A row of 64 runs is stored as planes, so that adjacent
// threads access adjacent, aligned bytes: all tags, the codes' low bits, and then their high bits.
#pragma once

#include "kernels/gpu/codec/codes.cuh"
#include "proto/shared/staging.h"

namespace qr::gpu {

inline constexpr uint32_t kRowRuns = kCodecRowValues / kRunValues;

struct EncodedRun {
  Codes codes;
  uint32_t tag;
};

// Reads and writes a staging slot. In each pass over it, a thread handles one run.
template <uint32_t kBits>
class LossyWire {
  static_assert(kBits == 3 || kBits == 4 || kBits == 6 || kBits == 8,
                "this width needs its bit planes here, and in kernels/cpu/block-inl.h");
  static constexpr int kLow = kBits == 3 ? 2 : 4;
  static constexpr int kHigh = kBits - kLow;

 public:
  // A run as it is stored in staging.
  struct Packed {
    Words<kLow> low;
    Words<kHigh != 0 ? kHigh : 1> high;
    uint32_t tag;
  };

  static QR_DEVICE uint32_t size_bytes(uint32_t runs) { return runs * (4 * kBits + 2); }

  static QR_DEVICE Packed pack(const EncodedRun& encoded) {
    const uint32_t(&word)[8] = encoded.codes.word;
    if constexpr (kBits == 8) {
      return {{{word[0], word[1], word[2], word[3]}},
              {{word[4], word[5], word[6], word[7]}},
              encoded.tag};
    } else if constexpr (kHigh != 0) {
      return {Plane<0, kLow>::pack(encoded.codes), Plane<kLow, kHigh>::pack(encoded.codes),
              encoded.tag};
    } else {
      return {Plane<0, kLow>::pack(encoded.codes), {}, encoded.tag};
    }
  }

  // Reads a run from the shared memory that start_read() has filled.
  static QR_DEVICE EncodedRun unpack(const Atom* shared) {
    return unpack(shared[kThreads], shared[2 * kThreads],
                  shared->word[0] >> threadIdx.x % 2 * 16 & 0xffff);
  }

  template <class Low, class High>
  static QR_DEVICE EncodedRun unpack(const Low low, const High high, uint32_t tag) {
    EncodedRun encoded{{}, tag};
    if constexpr (kBits == 8) {
      QR_UNROLL
      for (int i = 0; i < 4; ++i) {
        encoded.codes.word[i] = low.word[i];
        encoded.codes.word[4 + i] = high.word[i];
      }
    } else {
      Plane<0, kLow>::add_to(encoded.codes, low.word);
      if constexpr (kHigh != 0) Plane<kLow, kHigh>::add_to(encoded.codes, high.word);
    }
    return encoded;
  }

  static QR_DEVICE void write(std::byte* slot, uint32_t pass, const Packed& packed) {
    std::byte* const rows = slot + size_bytes(pass * kThreads);
    store_at<Sharing::kStaging>(rows, offset(2), 0, static_cast<uint16_t>(packed.tag));
    store_at<Sharing::kStaging>(rows, offset(4 * kLow), plane_offset(0), packed.low);
    if constexpr (kHigh != 0) {
      store_at<Sharing::kStaging>(rows, offset(4 * kHigh), plane_offset(kLow), packed.high);
    }
  }

  // The inverse of write(), in pass 0.
  static QR_DEVICE Packed read(std::byte* slot) {
    Packed packed{};
    packed.tag = load_at<Sharing::kStaging, uint16_t>(slot, offset(2));
    packed.low = load_at<Sharing::kStaging, Words<kLow>>(slot, offset(4 * kLow), plane_offset(0));
    if constexpr (kHigh != 0) {
      packed.high =
          load_at<Sharing::kStaging, Words<kHigh>>(slot, offset(4 * kHigh), plane_offset(kLow));
    }
    return packed;
  }

  // Prefetches a run into three atoms of shared memory, kThreads apart. An asynchronous copy takes
  // at least 4 bytes, so a neighbour's tag comes along.
  static QR_DEVICE void start_read(std::byte* slot, uint32_t pass, Atom* shared) {
    std::byte* const rows = slot + size_bytes(pass * kThreads);
    start_copy_at<Sharing::kStaging, uint32_t>(shared, rows, offset(2) & ~3U, 0);
    start_copy_at<Sharing::kStaging, Words<kLow>>(shared + kThreads, rows, offset(4 * kLow),
                                                  plane_offset(0));
    if constexpr (kHigh != 0) {
      start_copy_at<Sharing::kStaging, Words<kHigh>>(shared + 2 * kThreads, rows, offset(4 * kHigh),
                                                     plane_offset(kLow));
    }
  }

 private:
  // The offset of this thread's part of a plane, from the start of that plane in the pass's first
  // row.
  static QR_DEVICE uint32_t offset(uint32_t part_bytes) {
    return size_bytes(threadIdx.x / kRowRuns * kRowRuns) + threadIdx.x % kRowRuns * part_bytes;
  }
  static constexpr uint32_t plane_offset(int first_bit) { return kRowRuns * (2 + 4 * first_bit); }
};

}  // namespace qr::gpu

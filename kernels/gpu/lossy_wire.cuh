// How encoded runs lie in staging. A row of 64 runs is a series of planes, so that adjacent threads
// access adjacent, aligned bytes: the tags, the codes' low bits, and then their high bits.
#pragma once

#include "kernels/gpu/codes.cuh"
#include "proto/staging.h"

namespace qr::gpu {

inline constexpr uint32_t kRowRuns = kCodecRowValues / kRunValues;

struct EncodedRun {
  Codes codes;
  uint32_t tag;
};

// A run as it was read. Unpacking it is a step of its own, so that the load can run ahead.
struct PackedRun {
  uint32_t low[4];
  uint32_t high[4];
  uint32_t tag;
};

// In each pass over a slot, a thread has one run.
class LossyWire {
 public:
  QR_DEVICE explicit LossyWire(uint32_t bits)
      : bits_(bits), row_(size_bytes(threadIdx.x - place())) {}

  QR_DEVICE uint32_t size_bytes(uint32_t runs) const { return runs * (4 * bits_ + 2); }

  QR_DEVICE void write(std::byte* slot, uint32_t pass, const EncodedRun& encoded) const {
    std::byte* const rows = slot + size_bytes(pass * kThreads);
    const Codes& codes = encoded.codes;
    store_at<Sharing::kStaging>(rows, row_ + place() * 2, 0, static_cast<uint16_t>(encoded.tag));
    if (bits_ == 8) {
      put<0>(rows, Atom{{codes.word[0], codes.word[1], codes.word[2], codes.word[3]}});
      put<4>(rows, Atom{{codes.word[4], codes.word[5], codes.word[6], codes.word[7]}});
    } else if (bits_ == 3) {
      put<0>(rows, Plane<0, 2>::pack(codes));
      put<2>(rows, Plane<2, 1>::pack(codes));
    } else {
      put<0>(rows, Plane<0, 4>::pack(codes));
      if (bits_ == 6) put<4>(rows, Plane<4, 2>::pack(codes));
    }
  }

  QR_DEVICE void read(std::byte* slot, uint32_t pass, PackedRun& packed) const {
    std::byte* const rows = slot + size_bytes(pass * kThreads);
    packed.tag = load_at<Sharing::kStaging, uint16_t>(rows, row_ + place() * 2);
    if (bits_ == 3) {
      get<0, 2>(rows, packed.low);
      get<2, 1>(rows, packed.high);
    } else {
      get<0, 4>(rows, packed.low);
      if (bits_ == 8) get<4, 4>(rows, packed.high);
      if (bits_ == 6) get<4, 2>(rows, packed.high);
    }
  }

  QR_DEVICE EncodedRun unpack(const PackedRun& packed) const {
    EncodedRun encoded{{}, packed.tag};
    if (bits_ == 8) {
      QR_UNROLL
      for (int i = 0; i < 8; ++i)
        encoded.codes.word[i] = i < 4 ? packed.low[i] : packed.high[i - 4];
    } else if (bits_ == 3) {
      Plane<0, 2>::add_to(encoded.codes, packed.low);
      Plane<2, 1>::add_to(encoded.codes, packed.high);
    } else {
      Plane<0, 4>::add_to(encoded.codes, packed.low);
      if (bits_ == 6) Plane<4, 2>::add_to(encoded.codes, packed.high);
    }
    return encoded;
  }

 private:
  static QR_DEVICE uint32_t place() { return threadIdx.x % kRowRuns; }
  static constexpr uint32_t plane_offset(int first_bit) { return kRowRuns * (2 + 4 * first_bit); }

  template <int kFirstBit, int kWidth>
  QR_DEVICE void put(std::byte* rows, Words<kWidth> words) const {
    store_at<Sharing::kStaging>(rows, row_ + place() * 4 * kWidth, plane_offset(kFirstBit), words);
  }

  template <int kFirstBit, int kWidth>
  QR_DEVICE void get(std::byte* rows, uint32_t* to) const {
    const auto words = load_at<Sharing::kStaging, Words<kWidth>>(rows, row_ + place() * 4 * kWidth,
                                                                 plane_offset(kFirstBit));
    QR_UNROLL
    for (int i = 0; i < kWidth; ++i) to[i] = words.word[i];
  }

  const uint32_t bits_;
  const uint32_t row_;
};

}  // namespace qr::gpu

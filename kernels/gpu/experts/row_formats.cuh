// The forms in which a row travels. A format works on one part of one row, and all threads of a
// team call it alike:
//
//   Wire encode(row)         this thread's piece of the part, as it travels
//   void put(slot, Wire)
//   Values decode(slot)      only for a codec
#pragma once

#include "kernels/gpu/codec/lossy.cuh"
#include "kernels/gpu/experts/teams.cuh"

namespace qr::gpu {

// A team's part of a row of any length and alignment, with `kAtoms` for each thread.
template <int kAtoms>
class RowPart {
 public:
  static constexpr uint32_t kBytes = kTeamThreads * Packet<kAtoms>::kBytes;
  struct Piece {
    Packet<kAtoms> packet[1];
  };

  QR_DEVICE RowPart(uint32_t row_bytes, uint32_t part)
      : start_(part * kBytes), size_bytes_(min(row_bytes - start_, kBytes)) {}

  template <Sharing kSharing>
  QR_DEVICE Span<kSharing> in(std::byte* row) const {
    return {row + start_, size_bytes_};
  }
  template <Sharing kSharing>
  QR_DEVICE Piece load(std::byte* row) const {
    Piece piece;
    in<kSharing>(row).load(thread_of_team(), piece.packet);
    return piece;
  }
  template <Sharing kSharing>
  QR_DEVICE void store(std::byte* row, Piece piece) const {
    in<kSharing>(row).store(thread_of_team(), piece.packet);
  }

 private:
  const uint32_t start_;
  const uint32_t size_bytes_;
};

class ExactRows {
 public:
  using Part = RowPart<4>;
  static_assert(Part::kBytes == kExactPartBytes);

  QR_DEVICE ExactRows(const ExpertArgs& args, uint32_t part)
      : part_(args.shape.row_bytes(), part) {}

  QR_DEVICE Part::Piece encode(std::byte* row) const { return part_.load<Sharing::kPrivate>(row); }
  QR_DEVICE void put(std::byte* slot, const Part::Piece& piece) const {
    part_.store<Sharing::kStaging>(slot, piece);
  }

 private:
  const Part part_;
};

// A part as a run of 32 values for each thread, whatever their type.
class RunsOfRow {
 public:
  QR_DEVICE RunsOfRow(const ExpertShape& shape, uint32_t part) : shape_(shape), part_(part) {}

  template <Sharing kSharing>
  QR_DEVICE Values load(std::byte* row) const {
    Values values;
    with_float(shape_.dtype, [&]<class Float>() {
      const auto piece = part_of<Float>().template load<kSharing>(row);
      QR_UNROLL
      for (int i = 0; i < kRunValues; ++i)
        values.value[i] =
            Float::widen(piece.packet[0].atom[i / Float::kValues], i % Float::kValues);
    });
    return values;
  }

  // Rounds the values once, and calls `each(store)`, which calls `store(row)` for each target.
  template <class Each>
  QR_DEVICE void store(const Values& values, Each each) const {
    with_float(shape_.dtype, [&]<class Float>() {
      typename RowPart<kRunValues / Float::kValues>::Piece piece;
      QR_UNROLL
      for (int i = 0; i < kRunValues / Float::kValues; ++i)
        piece.packet[0].atom[i] = Float::narrow(&values.value[i * Float::kValues]);
      each([&](std::byte* row) { part_of<Float>().template store<Sharing::kPrivate>(row, piece); });
    });
  }

  // The first value of the codec's block that this thread shares with seven others.
  QR_DEVICE uint32_t block_start() const {
    return part_ * kCodecRowValues + thread_of_team() / kBlockRuns * kBlockValues;
  }

 private:
  static_assert(kTeamThreads * kRunValues == kCodecRowValues);

  template <class Float>
  QR_DEVICE RowPart<kRunValues / Float::kValues> part_of() const {
    return {shape_.row_bytes(), part_};
  }

  const ExpertShape& shape_;
  const uint32_t part_;
};

// E4M3 values, and then a scale for each kFp8GroupValues of them. It is never decoded.
class Fp8Rows {
 public:
  struct Wire {
    Codes codes;
    float scales[2];  // each half of a run lies in one group
  };

  QR_DEVICE Fp8Rows(const ExpertArgs& args, uint32_t part)
      : shape_(args.shape), runs_(args.shape, part) {}

  QR_DEVICE Wire encode(std::byte* row) const {
    const Values values = runs_.load<Sharing::kPrivate>(row);
    Wire wire;
    QR_UNROLL
    for (int half = 0; half < 2; ++half) {
      const float* const group = values.value + half * kRunValues / 2;
      float largest = 0;
      QR_UNROLL
      for (int i = 0; i < kRunValues / 2; ++i) largest = larger_magnitude(largest, group[i]);
      const float scale = fp8_scale_of(bits_as<float>(max_of_block(bits_as<uint32_t>(largest))));
      wire.scales[half] = scale;
      QR_UNROLL
      for (int i = 0; i < kRunValues / 2; i += 4) {
        wire.codes.word[4 * half + i / 4] =
            narrow_e4m3({group[i] / scale, group[i + 1] / scale}) |
            narrow_e4m3({group[i + 2] / scale, group[i + 3] / scale}) << 16;
      }
    }
    return wire;
  }

  QR_DEVICE void put(std::byte* slot, const Wire& wire) const {
    const Window codes{slot, shape_.hidden};
    const uint32_t start = runs_.block_start();
    const uint32_t(&word)[8] = wire.codes.word;
    // A thread's values are interleaved with those of its block by atoms.
    if (shape_.dtype == Dtype::kF32) {
      QR_UNROLL
      for (uint32_t i = 0; i < 8; ++i)
        store<Sharing::kStaging>(codes, start + 32 * i + 4 * lane_of_block(), word[i]);
    } else {
      QR_UNROLL
      for (uint32_t i = 0; i < 8; i += 2) {
        store<Sharing::kStaging>(codes, start + 32 * i + 8 * lane_of_block(),
                                 Words<2>{{word[i], word[i + 1]}});
      }
    }
    if (lane_of_block() >= 2) return;
    store<Sharing::kStaging>({slot + shape_.hidden, shape_.hidden / kFp8GroupValues * 4},
                             (start / kFp8GroupValues + lane_of_block()) * 4,
                             lane_of_block() == 0 ? wire.scales[0] : wire.scales[1]);
  }

 private:
  const ExpertShape& shape_;
  const RunsOfRow runs_;
};

// Each part is one row of a codec's wire.
template <Codec kCodec>
class CodedRows {
  using Layout = LossyWire<bits_of(kCodec)>;

 public:
  using Wire = typename Layout::Packed;

  QR_DEVICE CodedRows(const ExpertArgs& args, uint32_t part)
      : runs_(args.shape, part),
        coder_(args.shape.dtype, args.group.link),
        // The wire's layout counts a row for each earlier team of the block.
        start_(int64_t{Layout::size_bytes(part * kRowRuns)} -
               Layout::size_bytes(threadIdx.x / kRowRuns * kRowRuns)),
        exists_(runs_.block_start() < args.shape.hidden) {}

  QR_DEVICE Wire encode(std::byte* row) const {
    return Layout::pack(coder_.encode(runs_.load<Sharing::kPrivate>(row)));
  }
  QR_DEVICE void put(std::byte* slot, const Wire& wire) const {
    if (exists_) Layout::write(slot + start_, 0, wire);
  }

  QR_DEVICE Values decode(std::byte* slot) const {
    const Wire wire = exists_ ? Layout::read(slot + start_) : Wire{};
    LossySum sum{};
    coder_.add(sum, Layout::unpack(wire.low, wire.high, wire.tag), false);
    coder_.keep_in_range(sum);
    return sum.values;
  }

 private:
  const RunsOfRow runs_;
  const Lossy<kCodec, 2, false> coder_;
  const int64_t start_;
  const bool exists_;
};

}  // namespace qr::gpu

// The epilogues that add a residual and normalize, for aligned rows of whole chunks.
#pragma once

#include "kernels/gpu/fusion/norm.cuh"
#include "kernels/gpu/fusion/tile_io.cuh"
#include "kernels/gpu/protocol/handshake.cuh"

namespace qr::gpu {

template <class Float>
class ResidualEpilogue : public TileIo {
 public:
  using TileIo::TileIo;

  template <int kPackets>
  QR_DEVICE void prepare(uint32_t share, uint32_t first, Packet<1> (&residuals)[kPackets]) const {
    const Window old{tile_.start(const_cast<std::byte*>(call_.epilogue.norm.residual), share),
                     bytes(share)};
    QR_UNROLL
    for (int i = 0; i < kPackets; ++i) {
      residuals[i].atom[0] = gpu::load<Sharing::kPrivate, Atom>(old, strided_from(first)(i));
    }
  }

 protected:
  QR_DEVICE Atom store_residual(uint32_t at, const Atom& sum, const Atom& old) const {
    const Atom fresh = add_rounded<Float>(sum, old, call_.rule.saturate);
    store_at<Sharing::kPrivate>(tile_.start(out_, 0), at, 0, fresh);
    return fresh;
  }

  QR_DEVICE uint32_t row_chunks() const { return call_.epilogue.norm.row_bytes / kChunkBytes; }
};

// For tiles of whole rows, which the block holds in its registers.
template <class Float>
class TileNorm : public ResidualEpilogue<Float> {
  using Base = ResidualEpilogue<Float>;

 public:
  static constexpr bool kTakesWholeTile = true;
  using Base::Base;

  // Every thread must call.
  template <int kShares, int kPackets, class Sources>
  QR_DEVICE void store_tile(Sources source_of, Packet<1> (&sums)[kShares][kPackets],
                            Packet<1> (&residuals)[kShares][kPackets]) const {
    normalize([&](auto body) {
      QR_UNROLL
      for (int i = 0; i < kShares * kPackets; ++i) {
        const uint32_t share = source_of(i / kPackets).rank;
        const uint32_t at = strided_from(threadIdx.x)(i % kPackets);
        if (at >= Base::bytes(share)) continue;
        body(share * call_.route.share_stride + at, sums[i / kPackets][i % kPackets].atom[0],
             residuals[i / kPackets][i % kPackets].atom[0]);
      }
    });
  }

 protected:
  using Base::call_;

  // `each_atom(body)` calls `body(at, sum, residual)` for this thread's atoms of the tile.
  template <class Atoms>
  QR_DEVICE void normalize(Atoms each_atom) const {
    QR_SHARED(of_blocks, float[kMaxPackedBlocks][2][kNormRowChunks]);
    float* const squares = of_blocks[threadIdx.y][0];
    float* const peaks = of_blocks[threadIdx.y][1];
    const RowScaler<Float> scaler(call_.epilogue.norm);
    // Divides by a multiplication, which is exact for this few chunks.
    const uint32_t per_row = (1U << 16) / Base::row_chunks() + 1;
    const auto row_of = [&](uint32_t at) { return at / kChunkBytes * per_row >> 16; };
    each_atom([&](uint32_t at, Atom& value, Atom& residual_then_weights) {
      value = Base::store_residual(at, value, residual_then_weights);
      residual_then_weights = scaler.weights_at(at - row_of(at) * call_.epilogue.norm.row_bytes);
      squares[at / kChunkBytes] = squares_of_chunk<Float>(value);
    });
    const uint32_t rows = row_of(Base::tile_.size_bytes());
    const auto first_chunk = [&](uint32_t at) { return row_of(at) * Base::row_chunks(); };
    each_row(squares, rows,
             [&](uint32_t, float own, float further) { return scaler.factor(own + further); });
    scaler.with_outputs([&]<bool kHasFp8> {
      const bool is_by_row = kHasFp8 && scaler.needs_peak();
      if (is_by_row) {
        each_atom([&](uint32_t at, const Atom& value, const Atom& weights) {
          peaks[at / kChunkBytes] = scaler.peak_of_chunk(value, weights);
        });
        const uint64_t first_row = Base::tile_.offset() / call_.epilogue.norm.row_bytes;
        each_row(peaks, rows, [&](uint32_t row, float own, float further) {
          const float peak = peak_of_lanes<kChunkLanes>(larger_magnitude(own, further));
          return scaler.dynamic_fp8_factor(first_row + row,
                                           squares[row * Base::row_chunks()] * peak,
                                           threadIdx.x % kChunkLanes == 0);
        });
      }
      each_atom([&](uint32_t at, const Atom& value, const Atom& weights) {
        const RowFactors factors{squares[first_chunk(at)],
                                 is_by_row ? peaks[first_chunk(at)] : scaler.static_fp8_factor()};
        scaler.template scale_to<kHasFp8>(Base::tile_.offset(), at, value, factors, weights);
      });
    });
  }

 private:
  // 32 lanes take each row, and each passes two of its chunks' words to `reduce(row, own,
  // further)`. The result is stored over the word of the row's first chunk.
  template <class Reduce>
  QR_DEVICE void each_row(float* of_chunks, uint32_t rows, Reduce reduce) const {
    const uint32_t lane = threadIdx.x % kChunkLanes;
    const uint32_t chunks = Base::row_chunks();
    sync_block();
    QR_NO_UNROLL
    for (uint32_t row = threadIdx.x / kChunkLanes; row < rows; row += kThreads / kChunkLanes) {
      float* const parts = of_chunks + row * chunks;
      const auto part = [&](uint32_t at) { return at < chunks ? parts[at] : 0; };
      const float result = reduce(row, part(lane), part(lane + kChunkLanes));
      if (lane == 0) parts[0] = result;
    }
    sync_block();
  }
};

// For two-shot LL, where only a few threads receive, each an atom of every share. They first spread
// the tile over the whole block, through shared memory.
template <class Float>
class SpreadNorm : public TileNorm<Float> {
  using Base = TileNorm<Float>;
  using Base::tile_;
  static constexpr int kPackets = kSmallTileBytes / (kThreads * kAtomBytes);

 public:
  QR_DEVICE SpreadNorm(const Context& context, const Tile& tile) : Base(context, tile) {
    const Window old{tile.start(const_cast<std::byte*>(Base::call_.epilogue.norm.residual), 0),
                     tile.size_bytes()};
    QR_UNROLL
    for (int i = 0; i < kPackets; ++i)
      residuals_[i] = load<Sharing::kPrivate, Atom>(old, strided_from(threadIdx.x)(i));
  }

  QR_DEVICE void prepare(uint32_t, uint32_t, Packet<1> (&)[1]) const {}

  template <int kShares, class Sources>
  QR_DEVICE void store_tile(Sources, Packet<1> (&sums)[kShares][1],
                            Packet<1> (&)[kShares][1]) const {
    QR_SHARED(of_blocks, Atom[kMaxPackedBlocks][kPackets * kThreads]);
    Atom* const spread = of_blocks[threadIdx.y];
    QR_UNROLL
    for (int share = 0; share < kShares; ++share) {
      if (threadIdx.x * kAtomBytes >= Base::bytes(share)) break;
      spread[share * Base::call_.route.share_stride / kAtomBytes + threadIdx.x] =
          sums[share][0].atom[0];
    }
    sync_block();
    Atom values[kPackets];
    Atom residuals[kPackets];
    QR_UNROLL
    for (int i = 0; i < kPackets; ++i) {
      values[i] = spread[i * kThreads + threadIdx.x];
      residuals[i] = residuals_[i];
    }
    Base::normalize([&](auto body) {
      QR_UNROLL
      for (int i = 0; i < kPackets; ++i) {
        const uint32_t at = strided_from(threadIdx.x)(i);
        if (at >= tile_.size_bytes()) break;
        body(at, values[i], residuals[i]);
      }
    });
  }

 private:
  Atom residuals_[kPackets];
};

// For one-shot LL, where a thread has one atom and a row spans blocks. Each chunk has an inbox in
// the rank's private memory, where all chunks of its row post their RowStats. A chunk clears
// its inbox once it is sure not to be parked.
template <class Float>
class ChunkNorm : public ResidualEpilogue<Float> {
  using Base = ResidualEpilogue<Float>;
  using Base::call_;

 public:
  static constexpr bool kWaitsForOtherBlocks = true;

  QR_DEVICE ChunkNorm(Context& context, const Tile& tile)
      : Base(context, tile),
        context_(context),
        scaler_(call_.epilogue.norm),
        position_(static_cast<uint32_t>(tile.offset()) + threadIdx.x * kAtomBytes),
        column_(position_ % call_.epilogue.norm.row_bytes),
        weights_(scaler_.weights_at(column_)) {}

  // Every thread must call.
  QR_DEVICE void store(uint32_t, uint32_t first, Packet<1> (&sums)[1],
                       Packet<1> (&residuals)[1]) const {
    const uint32_t at = first * kAtomBytes;
    const bool has_atom = at < Base::bytes(0);
    const Atom fresh =
        add_rounded<Float>(sums[0].atom[0], residuals[0].atom[0], call_.rule.saturate);
    RowStats row{};
    if (has_atom) {
      // A second posting could reach an inbox that has been cleared.
      const bool posts = context_.part.first_step == 0;
      if (posts) {
        post({squares_of_chunk<Float>(fresh),
              scaler_.needs_peak() ? scaler_.peak_of_chunk(fresh, weights_) : 0});
      }
      // The keeper parks the block again at once, since it has yet to post for the rest of the row.
      if (posts && context_.part.is_kept) context_.ok = false;
      row = collect();
    }
    context_.resume_step = 1;
    // Letting the next kernel in counts for a whole launched block, whose other half may yet wait.
    if (!context_.sync_ok_and_admit_next(blockDim.y == 1) || !has_atom) return;
    store_at<Sharing::kPrivate>(Base::tile_.start(Base::out_, 0), at, 0, fresh);
    RowFactors factors{scaler_.factor(row.squares), scaler_.static_fp8_factor()};
    scaler_.with_outputs([&]<bool kHasFp8> {
      if (kHasFp8 && scaler_.needs_peak()) {
        factors.fp8 = scaler_.dynamic_fp8_factor(
            position_ / call_.epilogue.norm.row_bytes,
            factors.norm * peak_of_lanes<kChunkLanes>(row.peak), column_ == 0);
      }
      scaler_.template scale_to<kHasFp8>(0, position_, fresh, factors, weights_);
    });
    each_of_row([&](uint32_t other) { store_relaxed(inbox(chunk()) + other, 0); });
  }

 private:
  QR_DEVICE uint32_t chunk() const { return position_ / kChunkBytes; }
  QR_DEVICE uint64_t* inbox(uint32_t of_chunk) const {
    return context_.group.chunk_inboxes + of_chunk * kNormRowChunks;
  }

  // The lanes of a chunk share out the chunks of its row.
  template <class Body>
  QR_DEVICE void each_of_row(Body body) const {
    QR_NO_UNROLL
    for (uint32_t other = threadIdx.x % kChunkLanes; other < Base::row_chunks();
         other += kChunkLanes)
      body(other);
  }

  // The peak's sign bit marks the word as set.
  QR_DEVICE void post(RowStats own) const {
    const uint64_t word =
        uint64_t{bits_as<uint32_t>(own.peak) | kSignBit} << 32 | bits_as<uint32_t>(own.squares);
    const uint32_t place = column_ / kChunkBytes;
    each_of_row(
        [&](uint32_t other) { store_relaxed(inbox(chunk() - place + other) + place, word); });
  }

  QR_DEVICE RowStats collect() const {
    RowStats row{};
    each_of_row([&](uint32_t other) {
      uint64_t word = 0;
      context_.spin_until(ByHandshake::of(context_, true), [&] {
        word = load_relaxed(inbox(chunk()) + other);
        return word != 0 ? 0 : 1U << context_.rank;
      });
      row.squares += bits_as<float>(static_cast<uint32_t>(word));
      row.peak = larger_magnitude(row.peak, bits_as<float>(static_cast<uint32_t>(word >> 32)));
    });
    return row;
  }

  Context& context_;
  const RowScaler<Float> scaler_;
  const uint32_t position_;
  const uint32_t column_;
  const Atom weights_;
};

}  // namespace qr::gpu

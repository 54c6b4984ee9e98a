// The store steps that add a residual and normalize, for aligned rows of whole chunks.
#pragma once

#include "kernels/gpu/ends.cuh"
#include "kernels/gpu/norm.cuh"
#include "kernels/gpu/wait.cuh"

namespace qr::gpu {

template <class Float>
class ResidualEnd : public TileEnd {
 public:
  using TileEnd::TileEnd;

  template <int kPackets>
  QR_DEVICE void prepare(uint32_t share, uint32_t first, Packet<1> (&residuals)[kPackets]) const {
    const Window old{tile_.start(const_cast<std::byte*>(args_.ends.norm.residual), share),
                     bytes(share)};
    QR_UNROLL
    for (int i = 0; i < kPackets; ++i) {
      residuals[i].atom[0] = gpu::load<Sharing::kPrivate, Atom>(old, strided_from(first)(i));
    }
  }

 protected:
  // It is read again soon, so it is not marked for eviction.
  QR_DEVICE Atom store_residual(uint32_t share, uint32_t at, const Atom& sum,
                                const Atom& old) const {
    const Atom fresh = add_rounded<Float>(sum, old, args_.rule.saturate);
    store_at<Sharing::kStaging>(tile_.start(out_, share), at, 0, fresh);
    return fresh;
  }

  QR_DEVICE uint32_t row_chunks() const { return args_.ends.norm.row_bytes / kChunkBytes; }
};

// For tiles of whole rows.
template <class Float>
class TileNorm : public ResidualEnd<Float> {
  using Base = ResidualEnd<Float>;
  using Base::args_;
  using Base::tile_;

 public:
  using Base::Base;

  template <int kPackets>
  QR_DEVICE void store(uint32_t share, uint32_t first, Packet<1> (&sums)[kPackets],
                       Packet<1> (&residuals)[kPackets]) const {
    QR_UNROLL
    for (int i = 0; i < kPackets; ++i) {
      const uint32_t at = strided_from(first)(i);
      if (at >= Base::bytes(share)) break;
      const Atom fresh = Base::store_residual(share, at, sums[i].atom[0], residuals[i].atom[0]);
      squares()[(share * args_.route.share_step + at) / kChunkBytes] =
          squares_of_chunk<Float>(fresh);
    }
  }

  QR_DEVICE void finish() const {
    const RowScaler<Float> scaler(args_.ends.norm);
    const Window rows{tile_.start(Base::out_, 0), tile_.size_bytes()};
    const uint32_t row_chunks = Base::row_chunks();
    // Exact for these few chunks.
    const uint32_t per_row = (1U << 16) / row_chunks + 1;
    const auto row_of = [&](uint32_t at) { return at / kChunkBytes * per_row >> 16; };
    sync_block();
    each_pass<Packet<1>, kBatch>(rows.size_bytes, [&](uint32_t first) {
      Atom values[kBatch];
      Atom weights[kBatch];
      QR_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const uint32_t at = strided_from(first)(i);
        if (at >= rows.size_bytes) break;
        values[i] = load_at<Sharing::kStaging, Atom>(rows.base, at);
        weights[i] = scaler.weights_at(at - row_of(at) * args_.ends.norm.row_bytes);
      }
      if (first < kThreads) find_factors(scaler, row_of(rows.size_bytes));
      QR_UNROLL
      for (int i = 0; i < kBatch; ++i) {
        const uint32_t at = strided_from(first)(i);
        if (at >= rows.size_bytes) break;
        scaler.scale_to(tile_.offset(), at, values[i], squares()[row_of(at) * row_chunks],
                        weights[i]);
      }
    });
  }

 private:
  static constexpr int kBatch = 4;

  // Two-shot stores its own share of one tile before it finishes the tile before.
  QR_DEVICE float* squares() const {
    __shared__ float of_blocks[kMaxPackedBlocks][2][kNormTileChunks];
    return of_blocks[threadIdx.y][tile_.round() % 2];
  }

  // Each takes the place of its row's first chunk.
  QR_DEVICE void find_factors(const RowScaler<Float>& scaler, uint32_t rows) const {
    const uint32_t lane = threadIdx.x % kChunkLanes;
    const uint32_t chunks = Base::row_chunks();
    QR_NO_UNROLL
    for (uint32_t row = threadIdx.x / kChunkLanes; row < rows; row += kThreads / kChunkLanes) {
      float* const parts = squares() + row * chunks;
      const float factor =
          scaler.factor((lane < chunks ? parts[lane] : 0) +
                        (lane + kChunkLanes < chunks ? parts[lane + kChunkLanes] : 0));
      if (lane == 0) parts[0] = factor;
    }
    sync_block();
  }
};

// For one-shot in the words form, where a thread has one atom and a row spans blocks. Each chunk
// has an inbox in private memory for the squares of its row's chunks, and empties it again.
template <class Float>
class ChunkNorm : public ResidualEnd<Float> {
  using Base = ResidualEnd<Float>;
  using Base::args_;

 public:
  QR_DEVICE ChunkNorm(Channel& channel, const Tile& tile)
      : Base(channel, tile),
        channel_(channel),
        scaler_(args_.ends.norm),
        position_(static_cast<uint32_t>(tile.offset()) + threadIdx.x * kAtomBytes),
        column_(position_ % args_.ends.norm.row_bytes),
        weights_(scaler_.weights_at(column_)) {}

  QR_DEVICE void store(uint32_t, uint32_t first, Packet<1> (&sums)[1],
                       Packet<1> (&residuals)[1]) const {
    const uint32_t at = first * kAtomBytes;
    if (at >= Base::bytes(0)) return;
    const Atom fresh = Base::store_residual(0, at, sums[0].atom[0], residuals[0].atom[0]);
    const float factor = scaler_.factor(exchange(squares_of_chunk<Float>(fresh)));
    scaler_.scale_to(0, position_, fresh, factor, weights_);
  }

 private:
  QR_DEVICE float exchange(float own) const {
    constexpr uint64_t kIsSet = uint64_t{1} << 32;
    const uint32_t lane = threadIdx.x % kChunkLanes;
    const uint32_t chunk = position_ / kChunkBytes;
    const uint32_t place = column_ / kChunkBytes;
    QR_NO_UNROLL
    for (uint32_t other = lane; other < Base::row_chunks(); other += kChunkLanes) {
      store_relaxed(args_.chunk_inboxes + (chunk - place + other) * kNormRowChunks + place,
                    bits_as<uint32_t>(own) | kIsSet);
    }
    float sum = 0;
    QR_NO_UNROLL
    for (uint32_t other = lane; other < Base::row_chunks(); other += kChunkLanes) {
      uint64_t* const from = args_.chunk_inboxes + chunk * kNormRowChunks + other;
      uint64_t word = 0;
      spin_until(channel_, [&] {
        word = load_relaxed(from);
        return word != 0 ? 0 : 1U << channel_.rank;
      });
      store_relaxed(from, 0);
      sum += bits_as<float>(static_cast<uint32_t>(word));
    }
    return sum;
  }

  Channel& channel_;
  const RowScaler<Float> scaler_;
  const uint32_t position_;
  const uint32_t column_;
  const Atom weights_;
};

}  // namespace qr::gpu

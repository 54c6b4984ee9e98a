// The prologue, the epilogue and the norm as stand-alone kernels.
#include "kernels/gpu/channel/waiter.cuh"
#include "kernels/gpu/fusion/any_io.cuh"
#include "kernels/gpu/fusion/norm.cuh"
#include "kernels/gpu/local/alone.cuh"
#include "kernels/gpu/local/permute.cuh"
#include "kernels/gpu/protocol/tiles.cuh"

namespace qr::gpu {
namespace {

QR_DEVICE bool daemon_finished(const MoveArgs& args) {
  // Pairs with the daemon's release of `done`.
  const bool finished = threadIdx.x != 0 || (load_acquire(args.done) & ~kReleased) >= args.ticket;
  if (!finished) {
    store_relaxed(&args.own_page->has_failed_call, 1);
    note_failed_call(*args.own_page, args.call);
  }
  return __syncthreads_and(finished) != 0;
}

QR_DEVICE uint32_t part_bytes(uint64_t size_bytes, uint64_t at, uint32_t most) {
  return size_bytes - at < most ? static_cast<uint32_t>(size_bytes - at) : most;
}

// A contiguous source or target may be the bounce buffer, which the daemon also accesses. Hence
// Sharing::kBuffer.
QR_KERNEL(kThreads) void move(QR_KERNEL_ARGUMENT(MoveArgs) args) {
  const Prologue& prologue = args.prologue;
  const Epilogue& epilogue = args.epilogue;
  const bool copies = (args.done == nullptr || daemon_finished(args)) && args.from != nullptr;
  each_part(args.size_bytes, kMoveBlockBytes, [&](uint64_t at) {
    const uint32_t size = part_bytes(args.size_bytes, at, kMoveBlockBytes);
    if (!copies && args.pattern != 0)
      Rows(epilogue.layout, args.to, args.to_position + at).fill(0, size, args.pattern);
    if (!copies || args.from == args.to) return;

    Packet<1> packets[kMoveBlockBytes / (kThreads * kAtomBytes)];
    if (prologue.layout.row_bytes == 0 && prologue.slabs.count == 0) {
      Span<Sharing::kBuffer>(const_cast<std::byte*>(args.from) + args.from_position + at, size)
          .load(threadIdx.x, packets);
    } else {
      AnyLoad(prologue, args.dtype, args.saturate, args.from, args.from_position + at, 0)
          .load(0, size, strided_from(threadIdx.x), packets);
    }
    if (epilogue.layout.row_bytes == 0 && !epilogue.norm.exists()) {
      Span<Sharing::kBuffer>(args.to + args.to_position + at, size).store(threadIdx.x, packets);
    } else {
      AnyStore(epilogue, args.dtype, args.saturate, args.to, args.to_position + at, 0)
          .store(0, size, strided_from(threadIdx.x), packets);
    }
  });
}

__global__ void copy_word(QR_KERNEL_ARGUMENT(CopyWordArgs) args) {
  if (threadIdx.x == 0)
    store_relaxed(args.to, args.from != nullptr ? load_acquire(args.from) : args.value);
}

template <class Float>
class RowNorm {
 public:
  static constexpr int kBatch = kChunkLanes * kChunkLanes / kThreads;

  QR_DEVICE RowNorm(const NormArgs& args, uint64_t row)
      : args_(args), bytes_(args.norm.row_bytes), start_(row * bytes_) {}

  // Over all passes, `sums[j]` adds up the squares of the chunks that hold this thread's atom j.
  QR_DEVICE void add_squares(uint32_t first, Packet<1> (&values)[kBatch],
                             float (&sums)[kBatch]) const {
    span_of(args_.sums != nullptr ? args_.sums : args_.new_residual).load(first, values);
    if (args_.sums != nullptr) {
      Packet<1> old[kBatch];
      span_of(args_.norm.residual).load(first, old);
      QR_UNROLL
      for (int j = 0; j < kBatch; ++j) {
        values[j].atom[0] = add_rounded<Float>(values[j].atom[0], old[j].atom[0], args_.saturate);
      }
      span_of(args_.new_residual).store(first, values);
    }
    QR_UNROLL
    for (int j = 0; j < kBatch; ++j) {
      if (strided_from(first / kChunkLanes * kChunkLanes)(j) < bytes_)
        sums[j] += squares_of_chunk<Float>(values[j].atom[0]);
    }
  }

  // If the row fits in one pass, `values` still holds it from add_squares(). Calls `body(at, value,
  // weights)` in all lanes of each chunk that has values.
  template <class Body>
  QR_DEVICE void with_weights(Packet<1> (&values)[kBatch], Body body) const {
    each_pass<Packet<1>, kBatch>(bytes_, [&](uint32_t first) {
      if (bytes_ > kBatch * kThreads * kAtomBytes) span_of(args_.new_residual).load(first, values);
      Packet<1> weights[kBatch];
      Span<Sharing::kBuffer>(const_cast<std::byte*>(args_.norm.weight), bytes_)
          .load(first, weights);
      QR_UNROLL
      for (int j = 0; j < kBatch; ++j) {
        const uint32_t at = strided_from(first)(j);
        if (at / kChunkBytes * kChunkBytes >= bytes_) break;
        body(at, values[j].atom[0], weights[j].atom[0]);
      }
    });
  }

  // Every thread must call. `of_chunks` is shared memory.
  QR_DEVICE float peak(Packet<1> (&values)[kBatch], const RowScaler<Float>& scaler,
                       float* of_chunks) const {
    float own = 0;
    with_weights(values, [&](uint32_t, const Atom& value, const Atom& weights) {
      own = larger_magnitude(own, scaler.peak_of_chunk(value, weights));
    });
    __syncthreads();
    of_chunks[threadIdx.x / kChunkLanes] = own;
    __syncthreads();
    return peak_of_lanes<kChunkLanes>(of_chunks[threadIdx.x % (kThreads / kChunkLanes)]);
  }

  QR_DEVICE void scale(Packet<1> (&values)[kBatch], const RowScaler<Float>& scaler,
                       RowFactors factors) const {
    scaler.with_outputs([&]<bool kHasFp8> {
      with_weights(values, [&](uint32_t at, const Atom& value, const Atom& weights) {
        scaler.template scale<kHasFp8>(start_ + at, value, factors, weights, at < bytes_,
                                       [&](std::byte* out, auto words) {
                                         if (at < bytes_) store(out, at, words);
                                       });
      });
    });
  }

 private:
  QR_DEVICE Span<Sharing::kBuffer> span_of(const std::byte* data) const {
    return {const_cast<std::byte*>(data) + start_, bytes_};
  }

  template <class Words>
  QR_DEVICE void store(std::byte* out, uint32_t at, Words words) const {
    constexpr uint32_t kNarrowing = kAtomBytes / sizeof words;
    std::byte* const to = out + (start_ + at) / kNarrowing;
    const uint32_t size = min(bytes_ - at, kAtomBytes) / kNarrowing;
    if (size == sizeof words && reinterpret_cast<uintptr_t>(to) % sizeof words == 0)
      return store_to(to, words);
    QR_UNROLL
    for (uint32_t i = 0; i < sizeof words; ++i) {
      if (i < size) store_to(to + i, static_cast<uint8_t>(words.word[i / 4] >> i % 4 * 8));
    }
  }

  const NormArgs& args_;
  const uint32_t bytes_;
  const uint64_t start_;
};

// A block for each row, of any length and alignment.
template <class Float>
__global__ __launch_bounds__(kThreads) void normalize(QR_KERNEL_ARGUMENT(NormArgs) args) {
  constexpr int kBatch = RowNorm<Float>::kBatch;
  QR_SHARED(squares, float[kChunkLanes]);
  await_previous_kernel();
  const RowScaler<Float> scaler(args.norm);
  each_part(args.rows, 1, [&](uint64_t number) {
    const RowNorm<Float> row(args, number);
    Packet<1> values[kBatch];
    float sums[kBatch] = {};
    each_pass<Packet<1>, kBatch>(args.norm.row_bytes,
                                 [&](uint32_t first) { row.add_squares(first, values, sums); });
    __syncthreads();
    QR_UNROLL
    for (int j = 0; j < kBatch; ++j) squares[(j * kThreads + threadIdx.x) / kChunkLanes] = sums[j];
    __syncthreads();
    RowFactors factors{scaler.factor(squares[threadIdx.x % kChunkLanes]),
                       scaler.static_fp8_factor()};
    if (scaler.needs_peak()) {
      const float peak = factors.norm * row.peak(values, scaler, squares);
      factors.fp8 = scaler.dynamic_fp8_factor(number, peak, threadIdx.x == 0);
    }
    row.scale(values, scaler, factors);
  });
}

template <class Float>
const void* slabs_kernel() {
  return reinterpret_cast<const void*>(&sum_slabs_alone<Float, PlainLoader<Float::kValues / 4, 4>>);
}

}  // namespace

// No default, so that a forgotten kernel is a warning.
const void* address_of(LocalKernel kernel) {
  const auto erased = [](auto* function) { return reinterpret_cast<const void*>(function); };
  switch (kernel) {
    case LocalKernel::kMove:
      return erased(&move);
    case LocalKernel::kCopyWord:
      return erased(&copy_word);
    case LocalKernel::kNormF16:
      return erased(&normalize<F16>);
    case LocalKernel::kNormBf16:
      return erased(&normalize<Bf16>);
    case LocalKernel::kNormF32:
      return erased(&normalize<F32>);
    case LocalKernel::kSlabsF16:
      return slabs_kernel<F16>();
    case LocalKernel::kSlabsBf16:
      return slabs_kernel<Bf16>();
    case LocalKernel::kSlabsF32:
      return slabs_kernel<F32>();
    case LocalKernel::kPermuteAtoms:
      return erased(&permute_atoms<PlainLoader<1, 4>>);
    case LocalKernel::kPermuteShortRows:
      return erased(&permute_atoms<TileLoader<1, 4>>);
    case LocalKernel::kPermuteBytes:
      return erased(&permute_bytes<uint32_t>);
    case LocalKernel::kPermuteManyBytes:
      return erased(&permute_bytes<uint64_t>);
    case LocalKernel::kSwapAtoms:
      return erased(&swap_rows<Atom>);
    case LocalKernel::kSwapWords:
      return erased(&swap_rows<uint32_t>);
    case LocalKernel::kSwapBytes:
      return erased(&swap_rows<uint8_t>);
    case LocalKernel::kCount:
      break;
  }
  return nullptr;
}

}  // namespace qr::gpu

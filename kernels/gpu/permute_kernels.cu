#include "kernels/gpu/alone.cuh"

namespace qr::gpu {
namespace {

// Bytes `first` to `end` of the 16 at `from`, and zeros for the others. It reads only aligned words
// that hold one of them.
QR_DEVICE Atom load_part(const std::byte* from, uint32_t first, uint32_t end) {
  const uint32_t skew = reinterpret_cast<uintptr_t>(from) % 4;
  uint32_t words[5];
  QR_UNROLL
  for (uint32_t i = 0; i < 5; ++i) {
    const bool needed = 4 * i + 4 > skew + first && 4 * i < skew + end;
    words[i] = needed ? load_from<uint32_t>(from - skew + 4 * i) : 0;
  }
  const auto bytes_below = [](int count) {
    return static_cast<uint32_t>((uint64_t{1} << 8 * min(max(count, 0), 4)) - 1);
  };
  Atom atom;
  QR_UNROLL
  for (int i = 0; i < 4; ++i) {
    const uint32_t mask =
        bytes_below(static_cast<int>(end) - 4 * i) & ~bytes_below(static_cast<int>(first) - 4 * i);
    atom.word[i] =
        static_cast<uint32_t>((uint64_t{words[i + 1]} << 32 | words[i]) >> 8 * skew) & mask;
  }
  return atom;
}

// For rows of any size at any address. A thread puts together one aligned atom of the output.
__global__ __launch_bounds__(kThreads) void permute_bytes(QR_KERNEL_ARGUMENT Permutation args) {
  const uint32_t skew = reinterpret_cast<uintptr_t>(args.out) % kAtomBytes;
  const uint64_t size = args.size_bytes() + skew;
  each_part(size, kPermuteBlockBytes, [&](uint64_t start) {
    QR_NO_UNROLL
    for (uint64_t at = start + threadIdx.x * kAtomBytes; at < min(start + kPermuteBlockBytes, size);
         at += kThreads * kAtomBytes) {
      const uint32_t first = at == 0 ? skew : 0;
      const auto end = static_cast<uint32_t>(min(size - at, uint64_t{kAtomBytes}));
      uint64_t row = (at + first - skew) / args.row_bytes;
      uint64_t column = (at + first - skew) % args.row_bytes;
      Atom atom{};
      for (uint32_t done = first; done < end; ++row, column = 0) {
        const auto next = static_cast<uint32_t>(min(done + args.row_bytes - column, uint64_t{end}));
        const Atom part =
            load_part(args.in + args.source_of(row) * args.row_bytes + column - done, done, next);
        QR_UNROLL
        for (int i = 0; i < 4; ++i) atom.word[i] |= part.word[i];
        done = next;
      }
      if (end - first == kAtomBytes) {
        store_to(args.out + at - skew, atom);
        continue;
      }
      QR_UNROLL
      for (uint32_t i = 0; i < kAtomBytes; ++i) {
        if (i >= first && i < end)
          store_to(args.out + at - skew + i, static_cast<uint8_t>(atom.word[i / 4] >> i % 4 * 8));
      }
    }
  });
}

// One round of the permutation in place. Finding a row's partner takes long, so one thread does it.
template <class Unit>
__global__ __launch_bounds__(kThreads) void swap_rows(QR_KERNEL_ARGUMENT SwapArgs args) {
  __shared__ uint64_t partners[kThreads];
  const Permutation& whole = args.permutation;
  const uint64_t parts = ceil_div<uint64_t>(whole.row_bytes, args.part_bytes);
  each_part(ceil_div<uint64_t>(whole.rows(), args.rows) * parts, 1, [&](uint64_t job) {
    const uint64_t first_row = job / parts * args.rows;
    const uint64_t start = job % parts * args.part_bytes;
    const auto units = static_cast<uint32_t>(
        min(whole.row_bytes - start, uint64_t{args.part_bytes}) / sizeof(Unit));
    const uint64_t own = first_row + threadIdx.x;
    __syncthreads();
    partners[threadIdx.x] =
        threadIdx.x < args.rows && own < whole.rows() ? whole.partner_of(own, args.round) : 0;
    __syncthreads();
    for (uint32_t i = threadIdx.x; i < args.rows * units; i += kThreads) {
      const uint64_t row = first_row + i / units;
      const uint64_t partner = partners[i / units];
      if (partner <= row) continue;
      std::byte* const column = whole.out + start + i % units * sizeof(Unit);
      const auto ours = load_from<Unit>(column + row * whole.row_bytes);
      const auto theirs = load_from<Unit>(column + partner * whole.row_bytes);
      store_to(column + row * whole.row_bytes, theirs);
      store_to(column + partner * whole.row_bytes, ours);
    }
  });
}

}  // namespace

const void* permute_kernel(bool aligned) {
  return reinterpret_cast<const void*>(aligned ? &permute_atoms<PlainLoader<1, 4>>
                                               : &permute_bytes);
}

const void* swap_kernel(uint32_t unit_bytes) {
  if (unit_bytes == kAtomBytes) return reinterpret_cast<const void*>(&swap_rows<Atom>);
  return reinterpret_cast<const void*>(unit_bytes >= 4 ? &swap_rows<uint32_t>
                                                       : &swap_rows<uint8_t>);
}

}  // namespace qr::gpu

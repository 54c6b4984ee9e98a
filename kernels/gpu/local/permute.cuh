// The permutation of rows that are not whole atoms, and the permutation in place.
#pragma once

#include <algorithm>
#include <utility>

#include "kernels/gpu/local/alone.cuh"

namespace qr::gpu {

// Loads bytes [first, end) of the 16 at `from`; the others are unspecified. It reads only aligned
// words that hold a wanted byte.
QR_DEVICE Atom load_part(const std::byte* from, uint32_t first, uint32_t end) {
  const uint32_t skew = reinterpret_cast<uintptr_t>(from) % 4;
  uint32_t words[5];
  QR_UNROLL
  for (uint32_t i = 0; i < 5; ++i) {
    const bool needed = 4 * i + 4 > skew + first && 4 * i < skew + end;
    words[i] = needed ? load_from<uint32_t>(from - skew + 4 * i) : 0;
  }
  Atom atom;
  QR_UNROLL
  for (int i = 0; i < 4; ++i) {
    atom.word[i] = static_cast<uint32_t>((uint64_t{words[i + 1]} << 32 | words[i]) >> 8 * skew);
  }
  return atom;
}

QR_DEVICE void replace_from(Atom& atom, uint32_t first, const Atom& rest) {
  QR_UNROLL
  for (uint32_t i = 0; i < 4; ++i) {
    const uint32_t mask = i < first / 4 ? 0 : ~0U << (i == first / 4 ? first % 4 * 8 : 0);
    atom.word[i] = (atom.word[i] & ~mask) | (rest.word[i] & mask);
  }
}

// Gathers bytes [first, end) of an output atom. Byte `first` is at offset `at` of the whole output.
template <class Index>
QR_DEVICE Atom gather_atom(const Permutation& args, Index at, uint32_t first, uint32_t end) {
  const auto row_bytes = static_cast<Index>(args.row_bytes);
  const auto outer = static_cast<Index>(args.outer);
  Index i = at / row_bytes % outer;
  Index j = at / row_bytes / outer;
  const auto part = [&](Index column, uint32_t done) {
    const Index from = (i * static_cast<Index>(args.inner) + j) * row_bytes + column;
    const auto size = static_cast<uint32_t>(std::min<Index>(row_bytes - column, end - done));
    return std::pair<Atom, uint32_t>{load_part(args.in + from - done, done, done + size),
                                     done + size};
  };
  auto [atom, done] = part(at % row_bytes, first);
  while (done < end) {
    j += i + 1 == outer ? 1 : 0;
    i = i + 1 == outer ? 0 : i + 1;
    const auto [rest, next] = part(0, done);
    replace_from(atom, done, rest);
    done = next;
  }
  return atom;
}

// For rows of any size at any address. Each thread assembles aligned atoms of the output.
template <class Index>
__global__ __launch_bounds__(kThreads) void permute_bytes(QR_KERNEL_ARGUMENT(Permutation) args) {
  const uint32_t skew = reinterpret_cast<uintptr_t>(args.out) % kAtomBytes;
  const auto size = static_cast<Index>(args.size_bytes() + skew);
  each_part(size, kPermuteBlockBytes, [&](Index start) {
    QR_NO_UNROLL
    for (Index at = start + threadIdx.x * kAtomBytes;
         at < std::min<Index>(start + kPermuteBlockBytes, size); at += kThreads * kAtomBytes) {
      const uint32_t first = at == 0 ? skew : 0;
      const auto end = static_cast<uint32_t>(std::min<Index>(size - at, Index{kAtomBytes}));
      const Atom atom = gather_atom<Index>(args, at + first - skew, first, end);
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

// One round of the in-place permutation. Finding a row's partner is slow, so one thread does it for
// each row, and shares the result.
template <class Unit>
__global__ __launch_bounds__(kThreads) void swap_rows(QR_KERNEL_ARGUMENT(SwapArgs) args) {
  QR_SHARED(partners, uint64_t[kThreads]);
  const Permutation& whole = args.permutation;
  const uint64_t parts = ceil_div<uint64_t>(whole.row_bytes, args.part_bytes);
  each_part(ceil_div<uint64_t>(whole.rows(), args.rows) * parts, 1, [&](uint64_t job) {
    const uint64_t first_row = job / parts * args.rows;
    const uint64_t start = job % parts * args.part_bytes;
    const auto units = static_cast<uint32_t>(
        std::min(whole.row_bytes - start, uint64_t{args.part_bytes}) / sizeof(Unit));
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

}  // namespace qr::gpu

// The table of the GPU's collective kernels: which calls each serves, what it is built from, and
// what it needs of a device. Selection searches it, the plug-ins compile and load one kernel for
// each row, and a GPU's limits are checked against it.
#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <initializer_list>
#include <optional>

#include "kernels/codec/codec.h"
#include "kernels/select/geometry.h"
#include "kernels/select/route.h"

namespace qr {

// What a kernel's prologue and epilogue do, beyond following the collective's layout.
enum class Fusion : uint8_t {
  kNone,
  kSlabs,  // sums aligned split-K slabs
  kNorm,   // adds the residual to aligned rows and normalizes them, on a route that suits that
  kAny,    // sums any slabs and adds any residual, but leaves the norm itself to another kernel
};

// What decides a call's kernel.
struct KernelKey {
  Collective collective;
  Dtype dtype;
  Codec codec;
  Algorithm algorithm;
  Protocol protocol;
  Fusion fusion;
  bool is_plain_sum;
  uint32_t world;
  bool may_push = true;
  bool is_refined = false;
  bool streams = false;
};

constexpr KernelKey kernel_key(const Call& call, uint32_t world, Algorithm algorithm,
                               Protocol protocol, Fusion fusion) {
  const bool is_plain = is_plain_sum({call.op, call.saturate, world});
  return {call.collective, call.dtype, call.codec, algorithm, protocol, fusion, is_plain, world};
}

// A bit set of values below 32. Empty braces give the set of all values.
template <class T>
class Set {
 public:
  constexpr Set() = default;
  constexpr Set(std::initializer_list<T> values) : bits_(0) {
    for (const T value : values) bits_ |= 1U << static_cast<uint32_t>(value);
  }

  constexpr bool has(T value) const { return (bits_ >> static_cast<uint32_t>(value) & 1) != 0; }
  constexpr bool is_single() const { return std::has_single_bit(bits_); }
  constexpr bool is_below(uint32_t limit) const { return bits_ >> limit == 0; }
  constexpr T first() const { return static_cast<T>(std::countr_zero(bits_)); }

 private:
  uint32_t bits_ = ~0U;
};

// The classes in kernels/gpu/fusion that load a tile, or store it.
enum class TileIoKind : uint8_t {
  kDense,
  kSharded,
  kUneven,
  kAny,
  kSlabInput,
  kSummedTile,
  kTileNorm,
  kSpreadNorm,
  kChunkNorm,
};

// The source files among which the rows are shared out, so that they compile side by side.
enum class KernelFile : uint8_t { kExact, kFused, kShares, kLossy, kRefined, kStreamed, kCount };

struct KernelRow {
  // The calls that it serves. With a single type or world, it is compiled for that one.
  Set<Collective> collectives{};
  Set<Dtype> dtypes{};
  Codec codec = Codec::kExact;
  Set<Algorithm> algorithms{};
  Protocol protocol = Protocol::kSimple;
  Set<Fusion> fusions{Fusion::kNone};
  bool only_plain_sums = false;
  bool only_pulls = false;
  bool is_refined = false;  // it takes column scales and feedback
  bool streams = false;     // it keeps a ring of loads full, which pays in long calls
  Set<uint32_t> worlds{};

  // What it is built from. A thread keeps `packets` loads from each of `sources` ranks in flight.
  KernelFile file{};
  uint32_t packets = 1;
  uint32_t sources = 1;
  TileIoKind prologue = TileIoKind::kDense;
  TileIoKind epilogue = TileIoKind::kDense;

  constexpr bool serves(const KernelKey& key) const {
    return protocol == key.protocol && dtypes.has(key.dtype) && collectives.has(key.collective) &&
           worlds.has(key.world) && algorithms.has(key.algorithm) && codec == key.codec &&
           fusions.has(key.fusion) && (key.is_plain_sum || !only_plain_sums) &&
           !(key.may_push && only_pulls) && is_refined == key.is_refined && streams == key.streams;
  }
};

// Builds the rows. The first row that serves a call wins, so specialized ones come first.
class KernelTable {
 public:
  constexpr KernelTable() {
    for (const Dtype dtype : {Dtype::kBf16, Dtype::kF16, Dtype::kF32}) add_plain_sums(dtype);
    add_copies();
    for (uint32_t dtype = 0; dtype <= static_cast<uint32_t>(Dtype::kI64); ++dtype)
      add_general_reductions(static_cast<Dtype>(dtype));
    for (const Dtype dtype : {Dtype::kBf16, Dtype::kF16}) {
      for (const uint32_t world : {2U, 4U, 8U}) add_fused(dtype, world);
    }
    for (const CodecRow& row : kCodecs) {
      if (!is_lossy(row.codec)) continue;
      add_codec(row.codec, KernelFile::kLossy);
      add_codec(row.codec, KernelFile::kRefined);
    }
    add_streamed();
  }

  constexpr uint32_t size() const { return size_; }
  constexpr const KernelRow& operator[](uint32_t number) const { return rows_[number]; }

 private:
  using Io = TileIoKind;

  struct Shape {
    uint32_t packets;
    uint32_t sources;
  };

  constexpr void add(KernelRow row, Set<Algorithm> algorithms, Protocol protocol, Shape shape) {
    row.algorithms = algorithms;
    row.protocol = protocol;
    row.packets = shape.packets;
    row.sources = shape.sources;
    rows_[size_++] = row;
  }

  static constexpr KernelRow with(KernelRow row, Io prologue, Io epilogue) {
    row.prologue = prologue;
    row.epilogue = epilogue;
    return row;
  }

  constexpr void add_all_reduce(KernelRow row, Shape simple, Shape zero_copy) {
    row.file = KernelFile::kExact;
    row.collectives = {Collective::kAllReduce, Collective::kReduce, Collective::kBarrier};
    // Addresses that suit both ways cost a fast link a few percent. A link that pushes is slow
    // enough for the kernel of any world.
    row.only_pulls = row.worlds.is_single();
    for (const Algorithm algorithm : {Algorithm::kOneShot, Algorithm::kTwoShot}) {
      add(row, {algorithm}, Protocol::kLl, {1, simple.sources});
      add(row, {algorithm}, Protocol::kSimple, simple);
    }
    row.collectives = {Collective::kAllReduce, Collective::kReduce, Collective::kBarrier,
                       Collective::kReduceScatter};
    add(row, {}, Protocol::kZeroCopy, zero_copy);
  }

  constexpr void add_reduce_scatter(KernelRow row, Protocol protocol, Shape shape) {
    row.file = KernelFile::kShares;
    row.collectives = {Collective::kReduceScatter};
    if (row.prologue == Io::kDense) row.prologue = Io::kSharded;
    add(with(row, row.prologue, Io::kDense), {Algorithm::kOneShot}, protocol, shape);
  }

  // Float sums, the common case, get specialized kernels, which keep more loads in flight.
  constexpr void add_plain_sums(Dtype dtype) {
    const auto for_worlds = [dtype](Set<uint32_t> worlds) {
      return KernelRow{.dtypes = {dtype}, .only_plain_sums = true, .worlds = worlds};
    };
    add_all_reduce(for_worlds({2}), {4, 2}, {4, 2});
    add_all_reduce(for_worlds({4}), {2, 4}, {4, 2});
    add_all_reduce(for_worlds({8}), {1, 8}, {1, 8});
    add_all_reduce(for_worlds({}), {2, 4}, {2, 4});
    add_reduce_scatter(for_worlds({}), Protocol::kLl, {1, 4});
    add_reduce_scatter(for_worlds({1, 2}), Protocol::kSimple, {4, 2});
    add_reduce_scatter(for_worlds({}), Protocol::kSimple, {2, 4});
  }

  constexpr void add_general_reductions(Dtype dtype) {
    KernelRow row{.dtypes = {dtype}};
    if (dtype <= Dtype::kF32) {
      row = with(row, Io::kAny, Io::kAny);
      row.fusions = {Fusion::kNone, Fusion::kAny};
    }
    add_all_reduce(row, {2, 2}, {2, 2});
    add_reduce_scatter(row, Protocol::kLl, {1, 2});
    add_reduce_scatter(row, Protocol::kSimple, {2, 2});
  }

  // These move bytes, whatever their type.
  constexpr void add_copies() {
    const KernelRow gather{.collectives = {Collective::kAllGather}, .file = KernelFile::kShares};
    const KernelRow exchange{.collectives = {Collective::kAllToAll}, .file = KernelFile::kShares};
    for (KernelRow row :
         {with(gather, Io::kDense, Io::kSharded), with(exchange, Io::kUneven, Io::kUneven)}) {
      row.worlds = {2};
      add(row, {Algorithm::kOneShot}, Protocol::kLl, {1, 2});
      add(row, {Algorithm::kOneShot}, Protocol::kSimple, {4, 2});
      row.worlds = {};
      add(row, {Algorithm::kOneShot}, Protocol::kLl, {1, 4});
      add(row, {Algorithm::kOneShot}, Protocol::kSimple, {2, 4});
    }
    KernelRow row{.collectives = {Collective::kBroadcast}, .file = KernelFile::kShares};
    add(row, {Algorithm::kOneShot}, Protocol::kLl, {1, 1});
    add(row, {Algorithm::kOneShot}, Protocol::kSimple, {8, 1});
    add(row, {Algorithm::kTwoShot}, Protocol::kSimple, {2, 4});
    row.collectives = {Collective::kAllGather, Collective::kAllToAll, Collective::kBroadcast};
    add(row, {}, Protocol::kZeroCopy, {8, 1});
  }

  constexpr void add_fused(Dtype dtype, uint32_t world) {
    constexpr Set<Algorithm> kOneShot{Algorithm::kOneShot};
    constexpr Set<Algorithm> kTwoShot{Algorithm::kTwoShot};
    KernelRow row{.collectives = {Collective::kAllReduce},
                  .dtypes = {dtype},
                  .fusions = {Fusion::kSlabs},
                  .only_plain_sums = true,
                  .worlds = {world},
                  .file = KernelFile::kFused};
    const KernelRow slabs = with(row, Io::kSlabInput, Io::kDense);
    add(slabs, kOneShot, Protocol::kLl, {1, world});
    add(with(row, Io::kSummedTile, Io::kDense), kTwoShot, Protocol::kLl, {1, world});
    add(slabs, kOneShot, Protocol::kSimple, {2, std::min(world, 4U)});
    add(slabs, kTwoShot, Protocol::kSimple, {2, std::min(world, 4U)});

    row.fusions = {Fusion::kNorm};
    add(with(row, Io::kDense, Io::kChunkNorm), kOneShot, Protocol::kLl, {1, world});
    add(with(row, Io::kDense, Io::kSpreadNorm), kTwoShot, Protocol::kLl, {1, world});
    // A block holds a whole tile in its registers.
    row = with(row, Io::kDense, Io::kTileNorm);
    add(row, kOneShot, Protocol::kSimple, {kSmallTileBytes / kPassBytes, 2});
    add(row, kTwoShot, Protocol::kSimple,
        {kNormRowChunks * kChunkBytes / kPassBytes / world, world});
  }

  // One kernel serves all of a codec's collectives, and both 16-bit types.
  constexpr void add_codec(Codec codec, KernelFile file) {
    for (const Set<Dtype> dtypes : {Set{Dtype::kF16, Dtype::kBf16}, Set{Dtype::kF32}}) {
      rows_[size_++] = {.dtypes = dtypes,
                        .codec = codec,
                        .fusions = {Fusion::kNone, Fusion::kAny},
                        .is_refined = file == KernelFile::kRefined,
                        .file = file};
    }
  }

  constexpr void add_streamed() {
    KernelRow row{
        .collectives = {Collective::kAllGather}, .streams = true, .file = KernelFile::kStreamed};
    add(row, {}, Protocol::kSimple, {1, 1});
    row.collectives = {Collective::kAllReduce, Collective::kReduce, Collective::kReduceScatter};
    row.only_plain_sums = true;
    for (const Dtype dtype : {Dtype::kBf16, Dtype::kF16, Dtype::kF32}) {
      row.dtypes = {dtype};
      add(row, {}, Protocol::kSimple, {1, 1});
      add(row, {}, Protocol::kZeroCopy, {2, 2});
    }
  }

  std::array<KernelRow, 256> rows_{};
  uint32_t size_ = 0;
};

inline constexpr KernelTable kKernels;

// The number of a row.
enum class KernelId : uint16_t {};

constexpr const KernelRow& row_of(KernelId id) { return kKernels[static_cast<uint32_t>(id)]; }

// Empty only for Fusion::kSlabs, kNorm and `streams`, which not every call has a kernel for.
// kernel_table.cc proves that when it is compiled.
constexpr std::optional<KernelId> find_kernel(const KernelKey& key) {
  for (uint32_t number = 0; number < kKernels.size(); ++number) {
    if (kKernels[number].serves(key)) return static_cast<KernelId>(number);
  }
  return std::nullopt;
}

// For Fusion::kNone or kAny.
KernelId kernel_for(const Call& call, uint32_t world, const Route& route, Fusion fusion,
                    bool is_refined = false);

}  // namespace qr

// Fails the build if a call could find no kernel.
#include "kernels/select/kernel_table.h"

namespace qr {
namespace {

// The routes of route.cc, for a call that no specialized row serves.
constexpr bool has_kernels(const Call& call, Fusion fusion) {
  const auto has = [&](Algorithm algorithm, Protocol protocol) {
    KernelKey key = kernel_key(call, kMaxGpuRanks - 1, algorithm, protocol, fusion);
    key.is_plain_sum = false;
    return find_kernel(key).has_value();
  };
  using enum Algorithm;
  using enum Protocol;
  const bool has_two_shot = !is_sharded(call.collective);
  if (!has(kOneShot, kSimple) || (has_two_shot && !has(kTwoShot, kSimple))) return false;
  if (is_lossy(call.codec)) return true;
  const bool has_two_shot_ll = has_two_shot && call.collective != Collective::kBroadcast;
  return has(kOneShot, kLl) && (!has_two_shot_ll || has(kTwoShot, kLl)) &&
         has(has_two_shot_ll ? kTwoShot : kOneShot, kZeroCopy);
}

constexpr bool covers(Collective collective, Codec codec) {
  for (uint32_t dtype = 0; dtype <= static_cast<uint32_t>(Dtype::kI64); ++dtype) {
    const Call call{.collective = collective, .dtype = static_cast<Dtype>(dtype), .codec = codec};
    const bool is_fusible = call.dtype <= Dtype::kF32;
    if (codec == Codec::kAuto || (is_lossy(codec) && !is_fusible)) continue;
    if (!has_kernels(call, Fusion::kNone)) return false;
    if (is_fusible && reduces(collective) && !has_kernels(call, Fusion::kAny)) return false;
  }
  return true;
}

// One assertion each, to stay within the compilers' limits on a constant expression.
template <size_t kCase>
struct Covered {
  static constexpr auto kCollective = static_cast<Collective>(kCase / kCodecs.size());
  static_assert(!is_exchanged(kCollective) ||
                    covers(kCollective, kCodecs[kCase % kCodecs.size()].codec),
                "the kernel table has no row for some calls of this collective and codec");
};

template <size_t... kCases>
constexpr bool check(std::index_sequence<kCases...>) {
  return ((sizeof(Covered<kCases>) != 0) && ...);
}
static_assert(
    check(std::make_index_sequence<static_cast<size_t>(Collective::kCount) * kCodecs.size()>()));

}  // namespace

KernelId kernel_for(const Call& call, uint32_t world, const Route& route, Fusion fusion,
                    bool is_refined) {
  KernelKey key = kernel_key(call, world, route.algorithm, route.protocol, fusion);
  key.may_push = route.pushes;
  key.is_refined = is_refined;
  return *find_kernel(key);  // NOLINT(bugprone-unchecked-optional-access): proved above
}

}  // namespace qr

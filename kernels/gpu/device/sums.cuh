// Exact sums of atoms, whose values are combined in rank order.
#pragma once

#include <limits>
#include <type_traits>

#include "kernels/gpu/device/floats.cuh"
#include "kernels/gpu/device/span.cuh"

namespace qr::gpu {

// With `kOnlySums` it handles only the rules for which is_plain_sum() holds, in far less code.
template <class Float, bool kOnlySums = false>
class FloatSum {
  using Wide = typename Float::Wide;
  using Bits = std::conditional_t<sizeof(Wide) == 4, uint32_t, uint64_t>;

 public:
  static QR_DEVICE Op op_of(Rule rule) { return kOnlySums ? Op::kSum : rule.op; }

  // Starts from the operation's identity. For a sum that is -0, since +0 + -0 would give +0.
  QR_DEVICE void start(Rule rule) {
    const Op op = op_of(rule);
    constexpr Wide kInfinity = std::numeric_limits<Wide>::infinity();
    Wide neutral = op == Op::kProd ? Wide{1} : -Wide{0};
    if (op == Op::kMin) neutral = kInfinity;
    if (op == Op::kMax) neutral = -kInfinity;
    QR_UNROLL
    for (Wide& value : values_) value = neutral;
  }

  template <Op kOp>
  QR_DEVICE void add(const Atom& atom) {
    QR_UNROLL
    for (int i = 0; i < Float::kValues; ++i) {
      values_[i] = combine<kOp>(values_[i], Float::widen(atom, i));
    }
  }

  QR_DEVICE Atom finish(Rule rule) {
    if (rule.op == Op::kAvg) {
      // 1 / world, by negating the exponent. Valid only if world is a power of two.
      const auto reciprocal =
          bits_as<float>(0x7f00'0000 - bits_as<uint32_t>(static_cast<float>(rule.world)));
      QR_UNROLL
      for (Wide& value : values_)
        value = kOnlySums ? value * reciprocal : value / static_cast<Wide>(rule.world);
    }
    return narrow_sums<Float>(values_, rule.saturate);
  }

 private:
  template <Op kOp>
  static QR_DEVICE Wide combine(Wide a, Wide b) {
    if constexpr (kOp == Op::kSum) return a + b;
    if constexpr (kOp == Op::kProd) return a * b;
    // NaN propagates, and -0 counts as less than +0.
    const Bits zeros =
        kOp == Op::kMin ? bits_as<Bits>(a) | bits_as<Bits>(b) : bits_as<Bits>(a) & bits_as<Bits>(b);
    const bool keep = (kOp == Op::kMin ? a < b : a > b) | isnan(a);
    const Wide chosen = keep ? a : b;
    return a == b ? bits_as<Wide>(zeros) : chosen;
  }

  Wide values_[Float::kValues];
};

template <class T>
class IntegerSum {
 public:
  static QR_DEVICE Op op_of(Rule rule) { return rule.op; }

  QR_DEVICE void start(Rule rule) {
    T neutral = rule.op == Op::kProd ? 1 : 0;
    if (rule.op == Op::kMin) neutral = std::numeric_limits<T>::max();
    if (rule.op == Op::kMax) neutral = std::numeric_limits<T>::min();
    sum_ = each_value(Atom{}, Atom{}, [=](T, T) { return neutral; });
  }

  template <Op kOp>
  QR_DEVICE void add(const Atom& atom) {
    sum_ = each_value(sum_, atom, [](T a, T b) { return combine_integers<kOp>(a, b); });
  }

  QR_DEVICE Atom finish(Rule rule) {
    if (rule.op != Op::kAvg) return sum_;
    const auto world = static_cast<T>(rule.world);
    return each_value(sum_, sum_, [=](T sum, T) { return static_cast<T>(sum / world); });
  }

 private:
  // The values stay packed, so that bytes do not take a register each.
  template <class Function>
  static QR_DEVICE Atom each_value(const Atom& a, const Atom& b, Function function) {
    if constexpr (sizeof(T) == 8) {
      return atom_of(function(long_word(a, 0), long_word(b, 0)),
                     function(long_word(a, 1), long_word(b, 1)));
    } else {
      Atom result{};
      QR_UNROLL
      for (uint32_t byte = 0; byte < kAtomBytes; byte += sizeof(T)) {
        const uint32_t word = byte / 4;
        const uint32_t shift = byte % 4 * 8;
        const T value =
            function(static_cast<T>(a.word[word] >> shift), static_cast<T>(b.word[word] >> shift));
        result.word[word] |= uint32_t{static_cast<std::make_unsigned_t<T>>(value)} << shift;
      }
      return result;
    }
  }

  Atom sum_;
};

// Takes the place of a sum in a broadcast, where only the root's values are read.
class RootsValue {
 public:
  static QR_DEVICE Op op_of(Rule) { return Op::kSum; }
  QR_DEVICE void start(Rule) {}
  template <Op kOp>
  QR_DEVICE void add(const Atom& atom) {
    value_ = atom;
  }
  QR_DEVICE Atom finish(Rule) const { return value_; }

 private:
  Atom value_{};
};

// Calls `body(add)`, where `add(sum, packet)` is specialized for the operation, so that loops in
// `body` do not branch on it.
template <class Sum, class Body>
QR_DEVICE void with_adder(Rule rule, Body body) {
  with_op(Sum::op_of(rule), [&]<Op kOp>() {
    body([](Sum& sum, const Packet<1>& packet) { sum.template add<kOp>(packet.atom[0]); });
  });
}

}  // namespace qr::gpu

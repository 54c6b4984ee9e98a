// Tests that every rank of an MPI job runs together, against the daemon of `qreduce run`.
// They use EXPECT and never ASSERT, since a rank that returned early would strand the others.
#pragma once

#include <gtest/gtest.h>

#include "qreduce.hpp"
#include "tests/support/bench.h"
#include "tests/support/way.h"

namespace qr::test {

inline constexpr std::array kLossyCodecs{QR_CODEC_Q8, QR_CODEC_Q6,  QR_CODEC_Q4,
                                         QR_CODEC_Q3, QR_CODEC_FP8, QR_CODEC_FP6};
inline constexpr std::array kCodecs{QR_CODEC_EXACT, QR_CODEC_Q8,  QR_CODEC_Q6, QR_CODEC_Q4,
                                    QR_CODEC_Q3,    QR_CODEC_FP8, QR_CODEC_FP6};
inline constexpr std::array kCodecTypes{QR_F16, QR_BF16, QR_F32};
inline constexpr std::array kAlgorithms{QR_ALGORITHM_ONE_SHOT, QR_ALGORITHM_TWO_SHOT};

// This rank's device. Null if the back end under test has none.
Platform* shared_platform();

// How one call is made.
struct How {
  qr_op op = QR_SUM;
  qr_codec codec = QR_CODEC_EXACT;
  bool saturate = false;
  bool in_place = false;
  bool group_buffers = false;
  size_t in_offset_bytes = 0;
  size_t out_offset_bytes = 0;

  friend std::ostream& operator<<(std::ostream& out, const How& how);
};

// A communicator, with room for calls of up to `size_bytes`.
class Rig {
 public:
  Rig(qreduce::Communicator comm, size_t size_bytes);

  const qreduce::Communicator& comm() const { return comm_; }
  Stream stream() const { return stream_.get(); }

  // Fails the test if the call changes its input, or a byte on either side of its output.
  Array reduce(const Array& input, const How& how = {});
  // Also fails it if the result breaks the codec's promise.
  Verdict check(const Array& input, const How& how = {});
  Verdict check(const Array& input, const How& how, const Jury& jury);

 private:
  qreduce::Communicator comm_;
  std::shared_ptr<void> stream_;
  size_t half_bytes_;
  Memory plain_;
  qreduce::Buffer buffer_;
};

class SystemTest : public testing::TestWithParam<Way> {
 protected:
  static Platform& platform() { return *shared_platform(); }
  static qreduce::Communicator join(qr_comm_options options = {});
  // With one multiprocessor a rank, small messages reach every wire form and go round the ring.
  static qreduce::Communicator join_narrow(qr_algorithm algorithm);

  // This rank's input. It differs from rank to rank and from seed to seed.
  static Array input(qr_dtype dtype, size_t count, uint64_t seed = 0, Kind kind = Kind::kNormal,
                     double scale = 1);

  // Ranks that share a GPU without MPS take turns, and an inline step then costs milliseconds.
  static bool is_slow();
  // `full`, or fewer where each call is slow.
  static int repeats(int full);
};

}  // namespace qr::test

// NOLINTBEGIN(bugprone-macro-parentheses): it names a type
#define QR_SYSTEM_SUITE(Suite)                                     \
  using Suite = SystemTest;                                        \
  INSTANTIATE_TEST_SUITE_P(, Suite, testing::ValuesIn(all_ways()), \
                           testing::PrintToStringParamName())
// NOLINTEND(bugprone-macro-parentheses)

#include "tests/system/fixture.h"

#include <algorithm>

namespace qr::test {
namespace {

// On either side of a call's memory. Offsets come on top, and are smaller.
constexpr size_t kGuardBytes = 1024;
constexpr std::byte kGuard{0xa5};

// `values` with `before` guard bytes in front, and kGuardBytes behind.
Array guarded(const Array& values, size_t before) {
  Array bytes(QR_U8, before + values.size_bytes() + kGuardBytes);
  std::fill_n(bytes.data(), bytes.size_bytes(), kGuard);
  std::copy_n(values.data(), values.size_bytes(), bytes.data() + before);
  return bytes;
}

bool ranks_take_turns() {
  static const bool kTurns = [] {
    qr_comm_options options{};
    options.backend = shared_platform()->backend();
    return qreduce::Communicator("turns", mpi_rank(), mpi_world(), options).info().executor ==
           QR_EXECUTOR_DAEMON;
  }();
  return kTurns;
}

}  // namespace

Platform* shared_platform() {
  // Never destroyed: by then the GPU's runtime may be gone.
  static Platform* const kPlatform = open_platform(backend_under_test(), mpi_rank()).release();
  return kPlatform;
}

std::ostream& operator<<(std::ostream& out, const How& how) {
  return out << name(static_cast<Op>(how.op)) << ", " << name(static_cast<Codec>(how.codec))
             << (how.saturate ? ", saturating" : "") << (how.in_place ? ", in place" : "")
             << (how.group_buffers ? ", group buffers" : "") << ", offsets " << how.in_offset_bytes
             << " and " << how.out_offset_bytes;
}

Rig::Rig(qreduce::Communicator comm, size_t size_bytes)
    : comm_(std::move(comm)),
      stream_(shared_platform()->make_stream()),
      half_bytes_((size_bytes / kGuardBytes + 4) * kGuardBytes),
      plain_(shared_platform()->allocate(2 * half_bytes_)) {}

Array Rig::reduce(const Array& input, const How& how) {
  Platform& platform = *shared_platform();
  if (how.group_buffers && buffer_.size_bytes() == 0) buffer_ = comm_.allocate(2 * half_bytes_);
  std::byte* const in = how.group_buffers ? buffer_.data<std::byte>() : plain_.get();
  std::byte* const out = how.in_place ? in : in + half_bytes_;
  const size_t in_offset = kGuardBytes + how.in_offset_bytes;
  const size_t out_offset = how.in_place ? in_offset : kGuardBytes + how.out_offset_bytes;

  Array result(input.dtype(), input.count());
  const Array given = guarded(input, in_offset);
  if (!how.in_place) platform.write(out, guarded(result, out_offset));
  platform.write(in, given);
  comm_.submit({0, QR_ALL_REDUCE, input.dtype(), how.op, how.codec, how.saturate ? 1U : 0U,
                in + in_offset, out + out_offset, input.count()},
               stream());
  const Array written = platform.read(out, QR_U8, out_offset + input.size_bytes() + kGuardBytes);
  comm_.throw_if_failed();

  std::copy_n(written.data() + out_offset, result.size_bytes(), result.data());
  EXPECT_TRUE(written == guarded(result, out_offset)) << "it wrote outside the output: " << how;
  EXPECT_TRUE(how.in_place || platform.read(in, QR_U8, given.count()) == given)
      << "it changed the input: " << how;
  return result;
}

Verdict Rig::check(const Array& input, const How& how) {
  return check(input, how, Jury(input, how.op, how.saturate));
}

Verdict Rig::check(const Array& input, const How& how, const Jury& jury) {
  const Verdict verdict = jury.judge(reduce(input, how), how.codec);
  EXPECT_EQ(verdict.wrong, 0U) << input.count() << " " << name(static_cast<Dtype>(input.dtype()))
                               << ", " << how << ", algorithm "
                               << name(static_cast<Algorithm>(comm_.info().algorithm));
  return verdict;
}

qreduce::Communicator SystemTest::join(qr_comm_options options) {
  options.backend = platform().backend();
  options.executor = GetParam().executor;
  options.link = GetParam().link;
  if (options.timeout_ms == 0) options.timeout_ms = 30'000;
  // A name of its own, so that a fast rank never meets the group that a slow one has yet to leave.
  static int joins = 0;
  return {"test-" + std::to_string(++joins), mpi_rank(), mpi_world(), options};
}

qreduce::Communicator SystemTest::join_narrow(qr_algorithm algorithm) {
  qr_comm_options options{};
  options.algorithm = algorithm;
  options.max_blocks = 1;
  return join(options);
}

Array SystemTest::input(qr_dtype dtype, size_t count, uint64_t seed, Kind kind, double scale) {
  return make_input(dtype, count, seed * 64 + mpi_rank(), kind, scale);
}

bool SystemTest::is_slow() {
  return GetParam().executor == QR_EXECUTOR_INLINE && ranks_take_turns();
}

int SystemTest::repeats(int full) {
  if (is_simulated()) return std::clamp(full / 8 / mpi_world(), std::min(full, 4), 40);
  if (!ranks_take_turns()) return full;
  return std::max(4, full / (is_slow() ? 8 * mpi_world() : mpi_world()));
}

}  // namespace qr::test

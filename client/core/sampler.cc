#include "client/core/sampler.h"

#include <cstring>

#include "proto/base/error.h"
#include "proto/base/quoting.h"

namespace qr::client {
namespace {

constexpr uint64_t kUsualValues = 1 << 16;
constexpr uint64_t kMostValues = 1 << 22;
// The stream may wait for a call that this thread has yet to make for another GPU.
constexpr std::chrono::milliseconds kPatience{5000};

}  // namespace

Sampler::Sampler(const Sampling& sampling, uint64_t group, int rank, const Plan& plan)
    : sampling_(sampling),
      path_(sampling.folder / fmt::format("{}.{}", group, rank)),
      world_(plan.world),
      on_fast_link_(plan.link.is_fast() ? 1 : 0) {}

// Whole rows, and enough of them for column scales if the call has that many.
uint64_t Sampler::count_of_sample(const Call& call, uint64_t row_length) const {
  const uint64_t usual = kUsualValues / call.in_shares(world_);
  if (row_length == 0 || row_length > kMaxScaledColumns) return std::min(call.count, usual);
  const uint64_t rows = kSampledRows * (is_sharded(call.collective) ? 1 : world_);
  const uint64_t wanted =
      std::clamp(rows * row_length, usual, kMostValues / call.in_shares(world_));
  return std::min(call.count, round_up(wanted, row_length));
}

Result<bool> Sampler::read(const Task& task, uint64_t first, uint64_t count, StreamExecutor* gpu,
                           void* stream) {
  const Layout& layout = task.prologue.layout;
  if (task.prologue.slabs.count != 0 || layout.row_bytes != 0) return false;
  const size_t share_bytes = count * size_of(task.call.dtype);
  values_.resize(layout.shares * share_bytes);
  for (uint32_t share = 0; share < layout.shares; ++share) {
    const auto to = std::span(values_).subspan(share * share_bytes, share_bytes);
    const std::byte* const from =
        task.in.data + layout.offset_of(share, first * size_of(task.call.dtype));
    if (gpu == nullptr) {
      std::memcpy(to.data(), from, share_bytes);
    } else if (!QR_TRY(gpu->read_when_idle(to, from, stream, kPatience))) {
      return false;
    }
  }
  return true;
}

Result<> Sampler::take(const Task& task, uint64_t row_length, StreamExecutor* gpu, void* stream) {
  const Call& call = task.call;
  if (!can_be_lossy(call) || call.is_unequal || call.count < kBlockValues) return Ok{};
  const uint64_t number = calls_++;
  if (number < sampling_.skipped_calls ||
      number - sampling_.skipped_calls >= sampling_.sampled_calls ||
      written_bytes_ >= kMostSampleBytes) {
    return Ok{};
  }
  Sample sample{sign(call), number,       row_length, count_of_sample(call, row_length),
                world_,     on_fast_link_};
  // From the middle, since a sequence's first tokens are unlike the rest.
  const uint64_t unit = row_length != 0 ? row_length : kBlockValues;
  const uint64_t first = (call.count - sample.count) / 2 / unit * unit;
  if (!QR_TRY(read(task, first, sample.count, gpu, stream))) {
    sample.count = 0;
    values_.clear();
  }
  if (!file_.is_open()) file_.open(path_, std::ios::binary);
  file_.write(reinterpret_cast<const char*>(&sample), sizeof sample);
  file_.write(reinterpret_cast<const char*>(values_.data()), std::ssize(values_));
  // Many jobs exit without leaving their groups.
  file_.flush();
  written_bytes_ += sizeof sample + values_.size();
  if (file_) return Ok{};
  written_bytes_ = kMostSampleBytes;
  return os_error(Status::kDenied, "cannot write samples to {}", in_quotes(path_.native()));
}

}  // namespace qr::client

#include <fmt/format.h>

#include <bit>
#include <chrono>
#include <random>

#include "client/tools/doctor/checks.h"
#include "client/tools/must.h"
#include "kernels/api/plugin.h"
#include "proto/wire/names.h"

namespace qr::client {
namespace {

using Values = std::vector<uint32_t>;

// With only two thread blocks, large calls wrap around the staging ring many times.
constexpr uint32_t kBlocks = 2;
constexpr size_t kLargeCount = 256 * kKiB;
constexpr size_t kSmallCount = kKiB;
constexpr size_t kCalls = 6;
constexpr auto kTimeForEachPair = std::chrono::milliseconds(250);

class PairCheck {
 public:
  PairCheck(const Seat& seat, int peer) : side_(seat.rank < peer ? 0 : 1) {
    name_ = fmt::format("{} and {}", std::min(seat.rank, peer), std::max(seat.rank, peer));
    qr_comm_options options = seat.options;
    options.executor = QR_EXECUTOR_INLINE;
    options.algorithm = QR_ALGORITHM_TWO_SHOT;
    options.max_blocks = kBlocks;
    // Try the peer link even where the planner would avoid it, since a job may ask for it. Both
    // ranks get the same outcome.
    try {
      options.link = QR_LINK_PEER;
      comm_ = qreduce::Communicator(seat.group + " peer " + name_, side_, 2, options);
    } catch (const qreduce::Error& failure) {
      if (failure.status() != QR_UNSUPPORTED && failure.status() != QR_DEVICE_ERROR) throw;
      options.link = QR_LINK_HOST;
      comm_ = qreduce::Communicator(seat.group + " host " + name_, side_, 2, options);
    }
    const Plugin* const plugin = must(load_plugin(static_cast<BackendKind>(options.backend)));
    gpu_ = must(plugin->for_ranks.open(comm_->info().ordinal));
    plain_ = must(gpu_->allocate(kCalls * kLargeCount * sizeof(uint32_t)));
    buffer_ = comm_->allocate(kCalls * kLargeCount * sizeof(uint32_t));
  }

  const char* link() const { return name(static_cast<LinkKind>(comm_->info().link)); }

  void run() {
    const auto end = std::chrono::steady_clock::now() + kTimeForEachPair;
    uint32_t round = 0;
    do {
      run_round(++round, kSmallCount);
      run_round(++round, kLargeCount);
    } while (both_say(std::chrono::steady_clock::now() < end));
  }

 private:
  static Values input_of(int side, uint32_t round, size_t count) {
    Values values(count);
    std::ranges::generate(values, std::mt19937(2 * round + side));
    return values;
  }

  // Each staged call writes a group buffer, which the peer reads in the next, with no wait between.
  void run_round(uint32_t round, size_t count) {
    Values values = input_of(side_, round, kCalls * count);
    const size_t size_bytes = std::span(values).size_bytes();
    qreduce::check(qr_memory_copy(plain_.get(), values.data(), size_bytes));
    for (size_t at = 0; at < values.size(); at += count) {
      uint32_t* const sums = buffer_.data<uint32_t>() + at;
      comm_->all_reduce(reinterpret_cast<uint32_t*>(plain_.get()) + at, sums, count, QR_I32);
      comm_->all_reduce(sums, sums, count, QR_I32);
    }
    comm_->synchronize();
    Values found(values.size());
    qreduce::check(qr_memory_copy(found.data(), buffer_.data(), size_bytes));
    const Values theirs = input_of(1 - side_, round, values.size());
    for (size_t i = 0; i < values.size(); ++i) {
      if (found[i] == 2 * (values[i] + theirs[i])) continue;
      throw std::runtime_error(
          fmt::format("between GPUs {}, on the {} link, a sum of {} bytes is wrong", name_, link(),
                      count * sizeof(uint32_t)));
    }
  }

  bool both_say(bool mine) {
    int32_t vote = mine ? 1 : 0;
    qreduce::check(qr_memory_copy(plain_.get(), &vote, sizeof vote));
    comm_->all_reduce(plain_.get(), plain_.get(), 1, QR_I32, QR_MIN);
    comm_->synchronize();
    qreduce::check(qr_memory_copy(&vote, plain_.get(), sizeof vote));
    return vote != 0;
  }

  const int side_;
  std::string name_;
  std::optional<qreduce::Communicator> comm_;
  std::unique_ptr<RankGpu> gpu_;
  Mapping plain_;
  qreduce::Buffer buffer_;
};

}  // namespace

std::string check_ordering(const Seat& seat) {
  // A CPU group of all ranks keeps the rounds in step, and ends them for all if one rank fails.
  qr_comm_options on_cpu = seat.options;
  on_cpu.backend = QR_BACKEND_CPU;
  on_cpu.device = nullptr;
  const qreduce::Communicator all(seat.group, seat.rank, seat.world, on_cpu);
  std::string links;
  // Each round pairs rank r with r XOR `bits`, so that every pair meets once.
  for (int bits = 1; bits < static_cast<int>(std::bit_ceil<uint32_t>(seat.world)); ++bits) {
    all.barrier();
    const int peer = seat.rank ^ bits;
    if (peer >= seat.world) continue;
    PairCheck pair(seat, peer);
    pair.run();
    if (seat.rank < peer) links += fmt::format("{}\n", pair.link());
  }
  return links;
}

}  // namespace qr::client

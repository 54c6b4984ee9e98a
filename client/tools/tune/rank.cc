// One rank of `qreduce tune`, which starts it as:
//   qreduce-tune-rank SOCKET BACKEND DEVICE RANK WORLD
#include <algorithm>
#include <csignal>
#include <random>

#include "client/tools/must.h"
#include "kernels/api/stopwatch.h"
#include "proto/base/socket.h"
#include "proto/base/text_field.h"
#include "proto/wire/names.h"
#include "proto/wire/trial.h"
#include "qreduce.hpp"

namespace qr::client {
namespace {

// Values of bf16 between 1/8 and 2, of both signs.
std::vector<uint16_t> random_values(int seed) {
  std::minstd_rand random(seed + 1);
  std::vector<uint16_t> values(kMaxTrialBytes / 2);
  for (uint16_t& value : values) value = 0x3e00 | (random() & 0x81ff);
  return values;
}

class TuningRank {
 public:
  TuningRank(BackendKind kind, std::string device, int rank, int world)
      : device_(std::move(device)), rank_(rank), world_(world), values_(random_values(rank)) {
    options_.backend = static_cast<qr_backend>(kind);
    options_.job = kTuningJob;
    options_.device = device_.c_str();
    options_.timeout_ms = 60'000;
    stopwatch_ = must(make_stopwatch(kind, std::stoi(device_)));
    plain_ = must(stopwatch_->allocate(2 * kMaxTrialBytes));
    must(stopwatch_->write(plain_.get(), std::as_bytes(std::span(values_))));
  }

  void run(const TrialOrder& order, TrialReport& report) {
    buffer_ = {};
    comm_.reset();
    comm_ =
        std::make_unique<qreduce::Communicator>(read_text(order.group), rank_, world_, options_);
    write_text(report.model, stopwatch_->model());
    for (uint32_t i = 0; i < order.count; ++i) report.times_us[i] = time_us(order.trials[i]);
  }

 private:
  std::byte* memory_for(const Trial& trial) {
    if (!trial.group_buffers) return plain_.get();
    if (buffer_.size_bytes() == 0) {
      buffer_ = comm_->allocate(2 * kMaxTrialBytes);
      must(stopwatch_->write(buffer_.data<std::byte>(), std::as_bytes(std::span(values_))));
    }
    return buffer_.data<std::byte>();
  }

  double time_us(const Trial& trial) {
    std::byte* const in = memory_for(trial);
    const bool by_graph = comm_->info().executor == QR_EXECUTOR_INLINE;
    const auto calls = std::clamp<uint64_t>(64 * kMiB / trial.size_bytes, 3, by_graph ? 64 : 8);
    const auto work = [&](void* stream) {
      for (uint64_t i = 0; i < calls; ++i) {
        qreduce::check(qr_all_reduce(comm_->get(), in, in + kMaxTrialBytes, trial.size_bytes / 2,
                                     QR_BF16, QR_SUM, static_cast<qr_codec>(trial.codec), stream));
      }
    };
    std::vector<double> times = must(stopwatch_->time_us(work, by_graph, 5));
    comm_->throw_if_failed();
    std::ranges::sort(times);
    return times[times.size() / 2] / static_cast<double>(calls);
  }

  const std::string device_;
  const int rank_;
  const int world_;
  const std::vector<uint16_t> values_;
  qr_comm_options options_{};
  std::unique_ptr<Stopwatch> stopwatch_;
  Mapping plain_;
  std::unique_ptr<qreduce::Communicator> comm_;
  qreduce::Buffer buffer_;
};

void serve(const Fd& socket, const std::vector<std::string>& words) {
  TrialReport report{};
  try {
    TuningRank rank(must(parse<BackendKind>(words.at(2), "the back end")), words.at(3),
                    std::stoi(words.at(4)), std::stoi(words.at(5)));
    while (wait_readable(std::array{socket.get()}, kForever) == 0) {
      const Result<Packet> order = receive_packet(socket);
      if (!order) return;
      rank.run(order->as<TrialOrder>(), report);
      send_message(socket, report);
    }
  } catch (const std::exception& failure) {
    report.status = Status::kDeviceError;
    write_text(report.text, failure.what());
    send_message(socket, report);
  }
}

}  // namespace
}  // namespace qr::client

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv, argv + argc);
  // Ignore these and exit when the socket closes, so that no kernel is running at exit.
  for (const int number : {SIGINT, SIGTERM}) (void)std::signal(number, SIG_IGN);
  qr::client::serve(qr::Fd(std::stoi(words.at(1))), words);
  return 0;
} catch (const std::exception&) {
  (void)std::fputs("qreduce-tune-rank: run `qreduce tune` instead\n", stderr);
  return 2;
}

#include "tests/bench/measure.h"

#include <mpi.h>

#include <algorithm>

#include "tests/support/jury.h"

namespace qr::bench {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

class Trial {
 public:
  Trial(const Arena& arena, const Contender& contender, size_t count)
      : arena_(arena), contender_(contender), count_(count) {
    const Options& options = arena.options;
    // A library may set itself up in its first call, which a capture would not allow.
    calls(1)();
    arena.platform.synchronize();
    run_ = calls(options.iterations);
    warm_up_ = calls(options.warm_up);
    if (options.graph) warm_up_ = run_ = arena.platform.capture(arena.stream, run_);
  }

  // The output that is judged is that of the timed calls.
  test::Verdict check(const test::Jury& jury, const test::Array& blank) const {
    arena_.platform.write(contender_.out.get(), blank);
    run_();
    const test::Array result = arena_.platform.read(contender_.out.get(), blank.dtype(), count_);
    contender_.check();
    return jury.judge(result, contender_.promise);
  }

  // The warm-up also brings the ranks into step, as no barrier on the host could.
  void time() {
    MPI_Barrier(MPI_COMM_WORLD);
    warm_up_();
    double time_us = arena_.platform.time_us(arena_.stream, run_) / arena_.options.iterations;
    contender_.check();
    MPI_Allreduce(MPI_IN_PLACE, &time_us, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    times_us_.push_back(time_us);
  }

  double time_us() const { return median(times_us_); }

 private:
  test::Work calls(int number) const {
    return [&who = contender_, count = count_, number] {
      for (int i = 0; i < number; ++i) who.call(who.in.get(), who.out.get(), count);
    };
  }

  const Arena& arena_;
  const Contender& contender_;
  size_t count_;
  test::Work run_;
  test::Work warm_up_;
  std::vector<double> times_us_;
};

// The best of several grids.
double copy_time_us(const Arena& arena, const test::Memory& memory, size_t size_bytes,
                    std::initializer_list<unsigned> grids) {
  double best = INFINITY;
  for (const unsigned blocks : grids) {
    const auto copy = [&] {
      arena.platform.copy_by_kernel(memory.get(), memory.get() + size_bytes / 2, size_bytes / 2,
                                    blocks, arena.stream);
    };
    copy();
    std::vector<double> times(5);
    for (double& time : times) time = arena.platform.time_us(arena.stream, copy);
    best = std::min(best, median(times));
  }
  return best;
}

}  // namespace

uint64_t measure(const Arena& arena, std::span<const Contender> contenders,
                 const test::Array& input, Report& report) {
  std::vector<Trial> trials;
  for (const Contender& contender : contenders) {
    arena.platform.write(contender.in.get(), input);
    MPI_Barrier(MPI_COMM_WORLD);
    trials.emplace_back(arena, contender, input.count());
  }
  // In turns, so that a change in the machine's speed meets all alike.
  for (int repeat = 0; repeat < arena.options.repeats; ++repeat) {
    for (Trial& trial : trials) trial.time();
  }

  const test::Jury jury(input, arena.options.op);
  const test::Array blank(input.dtype(), input.count());
  uint64_t wrong = 0;
  for (size_t i = 0; i < trials.size(); ++i) {
    const test::Verdict verdict = trials[i].check(jury, blank);
    report.add({contenders[i], input.count(), trials[i].time_us(), verdict});
    wrong += verdict.wrong;
  }
  return wrong;
}

void measure_limits(const Arena& arena, Report& report) {
  test::Platform& platform = arena.platform;
  if (test::mpi_rank() == 0) {
    const size_t size = platform.is_gpu() ? size_t{2} << 30 : size_t{256} << 20;
    const test::Memory memory = platform.allocate(size);
    if (!platform.is_gpu()) std::fill_n(memory.get(), size, std::byte{1});
    report.add_limit("copy", size, copy_time_us(arena, memory, size, {0}));
  }
  if (test::mpi_rank() == 0 && platform.is_gpu()) {
    constexpr size_t kSize = size_t{256} << 20;
    report.add_limit("host-copy", kSize,
                     copy_time_us(arena, platform.allocate_pinned(kSize), kSize, {16, 64, 0}));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace qr::bench

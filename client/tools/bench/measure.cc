#include "client/tools/bench/measure.h"

#include <mpi.h>

#include <algorithm>

#include "client/tools/bench/jury.h"

namespace qr::bench {
namespace {

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return values[values.size() / 2];
}

// Judging takes far longer than comparing, and most contenders give the bits of the one before.
Judgement remembering(Judgement judge) {
  return [judge = std::move(judge), last = Array(), last_promise = Promise(), verdict = Verdict()](
             const Array& result, Promise promise) mutable {
    int is_known = last.count() != 0 && promise == last_promise && result == last ? 1 : 0;
    PMPI_Allreduce(MPI_IN_PLACE, &is_known, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (is_known != 0) return verdict;
    last = result;
    last_promise = promise;
    return verdict = judge(result, promise);
  };
}

class Trial {
 public:
  Trial(const Arena& arena, const Contender& contender, const Workload& work)
      : arena_(arena),
        contender_(contender),
        norm_(std::make_shared<qr_norm>()),
        call_(work.call(contender.in.get(), contender.out.get(),
                        contender.promise.value_or(QR_CODEC_EXACT), *norm_)) {
    const Options& options = arena.options;
    // A library may initialize itself in its first call, which graph capture would not allow.
    calls(1)();
    arena.platform.synchronize();
    run_ = calls(options.iterations);
    warm_up_ = calls(options.warm_up);
    if (options.graph) warm_up_ = run_ = arena.platform.capture(arena.stream, run_);
  }

  // Checks the output of the same calls that are timed. It makes only one if each call would
  // change the result of the next.
  Verdict check(const Judgement& judge, const Array& input, const Array& blank) const {
    const bool in_place = arena_.options.form == Form::kPermuteInPlace;
    arena_.platform.write(contender_.out.get(), in_place ? input : blank);
    if (contender_.reset) contender_.reset();
    in_place || contender_.reset ? calls(1)() : run_();
    const Array result = arena_.platform.read(contender_.out.get(), blank.dtype(), blank.count());
    contender_.check();
    return judge(result, contender_.promise);
  }

  // The warm-up calls also align the ranks in time, more closely than a host barrier can.
  void time() {
    MPI_Barrier(MPI_COMM_WORLD);
    warm_up_();
    double time_us = arena_.platform.time_us(arena_.stream, run_) / arena_.options.iterations;
    contender_.check();
    PMPI_Allreduce(MPI_IN_PLACE, &time_us, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    times_us_.push_back(time_us);
  }

  const Contender& contender() const { return contender_; }
  double time_us() const { return median(times_us_); }

 private:
  Work calls(int number) const {
    return [&who = contender_, call = call_, number] {
      for (int i = 0; i < number; ++i) who.run(call);
    };
  }

  const Arena& arena_;
  const Contender& contender_;
  std::shared_ptr<qr_norm> norm_;
  qr_call call_;
  Work run_;
  Work warm_up_;
  std::vector<double> times_us_;
};

// The best time over several grid sizes.
double copy_time_us(const Arena& arena, const Memory& memory, size_t size_bytes,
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

// One core cannot fill the memory bus, so all ranks copy at once.
void measure_memory_rate(const Arena& arena, Report& report) {
  constexpr size_t kSize = size_t{512} << 20;
  const Memory memory = arena.platform.allocate(kSize);
  std::fill_n(memory.get(), kSize, std::byte{1});
  MPI_Barrier(MPI_COMM_WORLD);
  double time_us = copy_time_us(arena, memory, kSize, {0});
  PMPI_Allreduce(MPI_IN_PLACE, &time_us, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
  report.add_limit("copy", kSize * mpi_world(), time_us);
}

}  // namespace

uint64_t measure(const Arena& arena, std::span<const Contender> contenders, const Workload& work,
                 const Array& input, Report& report) {
  std::vector<Trial> trials;
  for (const Contender& contender : contenders) {
    if (!contender.serves(arena.options.form)) continue;
    arena.platform.write(contender.in.get(), input);
    MPI_Barrier(MPI_COMM_WORLD);
    trials.emplace_back(arena, contender, work);
  }
  // Interleave the contenders, so that drift in the machine's speed affects all alike.
  for (int repeat = 0; repeat < arena.options.repeats; ++repeat) {
    for (Trial& trial : trials) trial.time();
  }

  const Judgement judge = remembering(work.judge(input));
  const Array blank = work.blank_output();
  uint64_t wrong = 0;
  for (const Trial& trial : trials) {
    const Verdict verdict = trial.check(judge, input, blank);
    report.add({trial.contender(), work, trial.time_us(), verdict});
    wrong += verdict.wrong;
  }
  return wrong;
}

void measure_limits(const Arena& arena, Report& report) {
  Platform& platform = arena.platform;
  if (!platform.is_gpu()) return measure_memory_rate(arena, report);
  if (mpi_rank() == 0) {
    constexpr size_t kSize = size_t{2} << 30;
    report.add_limit("copy", kSize, copy_time_us(arena, platform.allocate(kSize), kSize, {0}));
  }
  if (mpi_rank() == 0) {
    constexpr size_t kSize = size_t{256} << 20;
    report.add_limit("host-copy", kSize,
                     copy_time_us(arena, platform.allocate_pinned(kSize), kSize, {16, 64, 0}));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

}  // namespace qr::bench

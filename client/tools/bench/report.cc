#include "client/tools/bench/report.h"

#include <fmt/format.h>

#include "client/tools/bench/jury.h"
#include "proto/wire/names.h"

namespace qr::bench {
namespace {

template <class Internal, class Public>
const char* word(Public value) {
  return name(static_cast<Internal>(value));
}

}  // namespace

Report::Report(const Options& options) : options_(options), speaking_(mpi_rank() == 0) {
  if (!speaking_ || options.csv.empty()) return;
  csv_.open(options.csv);
  if (!csv_) throw std::runtime_error("cannot write " + in_quotes(options.csv));
  csv_ << "form,world,backend,executor,link,launch,type,op,library,memory,blocks,codec,bytes,count,"
          "time_us,algbw_gbps,busbw_gbps,wrong,error\n";
}

void Report::begin(const qr_comm_info& plan, const std::string& model, const std::string& peer) {
  plan_ = plan;
  if (!speaking_) return;
  fmt::print("# qreduce {}: {} ranks, {} back end ({}), {} executor, {} link\n", qr_version(),
             plan.world, word<BackendKind>(plan.backend), model, word<Executor>(plan.executor),
             word<LinkKind>(plan.link));
  fmt::print("# peer: {}\n", peer);
  fmt::print("# {} calls; the slowest rank's time, median of {} runs of {}\n",
             options_.graph ? "replayed" : "eager", options_.repeats, options_.iterations);
  fmt::print("# error: the norm of the difference from the fp64 result, relative to that result\n");
  fmt::print("#{:>11} {:>11} {:>5} {:>5} {:>8} {:>6} {:>6} {:>5} {:>10} {:>8} {:>8} {:>7} {:>9}\n",
             "size", "count", "type", "redop", "library", "memory", "blocks", "codec", "time",
             "algbw", "busbw", "#wrong", "error");
  fmt::print("#{:>11} {:>11} {:>51} {:>8} {:>8} {:>17}\n", "(B)", "(elements)", "(us)", "(GB/s)",
             "(GB/s)", "(%)");
}

void Report::begin_form() const {
  if (speaking_) fmt::print("# {}\n", kFormNames[static_cast<size_t>(options_.form)]);
}

void Report::add(const Row& row) {
  if (!speaking_) return;
  const Contender& who = row.contender;
  const size_t size = row.work.count * value_bytes(options_.dtype);
  const double algorithm_rate = static_cast<double>(size) / row.time_us / 1000;
  const double bus_rate = algorithm_rate * row.work.bus_factor();
  const char* const codec = who.promise ? word<Codec>(*who.promise) : "none";
  const double error = row.verdict.relative_error();
  fmt::print(
      "{:>12} {:>11} {:>5} {:>5} {:>8} {:>6} {:>6} {:>5} {:>10.2f} {:>8.2f} {:>8.2f} {:>7} "
      "{:>9.4f}\n",
      size, row.work.count, word<Dtype>(options_.dtype), word<Op>(options_.op), who.library,
      who.memory, who.blocks != 0 ? std::to_string(who.blocks) : "auto", codec, row.time_us,
      algorithm_rate, bus_rate, row.verdict.wrong, 100 * error);
  write_csv(fmt::format("{},{},{},{},{},{},{:.3f},{:.3f},{:.3f},{},{:.6g}", who.library, who.memory,
                        who.blocks, codec, size, row.work.count, row.time_us, algorithm_rate,
                        bus_rate, row.verdict.wrong, error));
}

void Report::add_limit(const char* name, size_t size_bytes, double time_us) {
  if (!speaking_) return;
  const double rate = static_cast<double>(size_bytes) / time_us / 1000;
  fmt::print("# limit: {} reads and writes {:.1f} GB/s in all\n", name, rate);
  write_csv(fmt::format("{},,,,{},,{:.3f},{:.3f},,,", name, size_bytes, time_us, rate));
}

void Report::write_csv(const std::string& fields) {
  (void)std::fflush(stdout);
  if (!csv_.is_open()) return;
  csv_ << fmt::format("{},{},{},{},{},{},{},{},{}\n",
                      kFormNames[static_cast<size_t>(options_.form)], plan_.world,
                      word<BackendKind>(plan_.backend), word<Executor>(plan_.executor),
                      word<LinkKind>(plan_.link), options_.graph ? "graph" : "eager",
                      word<Dtype>(options_.dtype), word<Op>(options_.op), fields)
       << std::flush;
  if (!csv_) throw std::runtime_error("cannot write " + in_quotes(options_.csv));
}

}  // namespace qr::bench

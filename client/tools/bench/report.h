// The table on standard output, and the same rows as CSV. Only rank 0 writes.
#pragma once

#include <fstream>

#include "client/tools/bench/contender.h"

namespace qr::bench {

struct Row {
  const Contender& contender;
  const Workload& work;
  double time_us;
  Verdict verdict;
};

class Report {
 public:
  explicit Report(const Options& options);

  void begin(const qr_comm_info& plan, const std::string& model, const std::string& peer);
  void begin_form() const;
  void add(const Row& row);
  // A plain copy, which reads and writes `size_bytes` in all.
  void add_limit(const char* name, size_t size_bytes, double time_us);

 private:
  void write_csv(const std::string& fields);

  const Options& options_;
  const bool speaking_;
  qr_comm_info plan_{};
  std::ofstream csv_;
};

}  // namespace qr::bench

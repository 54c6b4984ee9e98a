#include "client/adapters/nccl/report.h"

#include <unistd.h>

#include <atomic>
#include <cstdio>
#include <mutex>

#include "client/core/variables.h"

namespace qr::nccl {
namespace {

std::atomic<unsigned long> taken;
std::atomic<unsigned long> passed;
std::atomic<unsigned long> quantized;

std::mutex error_mutex;
// Never destroyed: a watchdog may outlive the static objects.
std::string& last_error = *new std::string;

[[gnu::destructor]] void print_report() {
  if (taken + passed == 0 || !is_reporting()) return;
  (void)std::fprintf(stderr, "qreduce: process %d took %lu calls and passed on %lu\n", getpid(),
                     taken.load(), passed.load());
  if (variable("QREDUCE_CODEC").empty()) return;
  (void)std::fprintf(stderr, "qreduce: process %d quantized %lu calls\n", getpid(),
                     quantized.load());
}

}  // namespace

void warn_once(const std::string& warning) {
  static std::atomic_flag has_warned;
  if (has_warned.test_and_set()) return;
  (void)std::fprintf(stderr, "qreduce: warning: %s\n", warning.c_str());
}

void remember_error(const std::string& message) {
  const std::scoped_lock lock(error_mutex);
  last_error = "qreduce: " + message;
}

const char* last_error_after(const char* nccl_error) {
  const std::scoped_lock lock(error_mutex);
  if (last_error.empty()) return nccl_error;
  thread_local std::string both;
  both = nccl_error[0] == '\0' ? last_error : nccl_error + ("\n" + last_error);
  return both.c_str();
}

bool is_reporting() {
  static const bool kIsOn = switch_variable("QREDUCE_NCCL_REPORT").value_or(true);
  return kIsOn;
}

void count_quantized_calls(uint64_t calls) {
  quantized.fetch_add(calls, std::memory_order_relaxed);
}

void count_call(bool is_taken) {
  (is_taken ? taken : passed).fetch_add(1, std::memory_order_relaxed);
}

}  // namespace qr::nccl

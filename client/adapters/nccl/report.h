// What the drop-in tells its user.
#pragma once

#include <cstdint>
#include <string>

namespace qr::nccl {

void warn_once(const std::string& warning);

// Like NCCL's own, the last error belongs to the process.
void remember_error(const std::string& message);
// NCCL's last error, followed by qreduce's. Valid until this thread calls again.
const char* last_error_after(const char* nccl_error);

// The counts are printed at exit, if QREDUCE_NCCL_REPORT asks for it.
bool is_reporting();
void count_call(bool is_taken);
void count_quantized_calls(uint64_t calls);

}  // namespace qr::nccl

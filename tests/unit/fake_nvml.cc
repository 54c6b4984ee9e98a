// Answers as NVML would where NVLink bridges join GPUs in pairs: buses 0 and 1, then 2 and 3. The
// GPU on bus 8 is too old for the question, and there is none on bus 9.
#include <cstdint>
#include <string>

#pragma GCC visibility push(default)
// NOLINTBEGIN(readability-identifier-naming)
extern "C" {

int nvmlInit_v2() { return 0; }

int nvmlDeviceGetHandleByPciBusId_v2(const char* address, uintptr_t* device) {
  *device = std::stoul(address + 5, nullptr, 16);
  return *device == 9 ? 6 : 0;
}

int nvmlDeviceGetP2PStatus(uintptr_t device, uintptr_t peer, int capability, int* status) {
  *status = capability != 2 || device / 2 == peer / 2 ? 0 : 5;
  return peer == 8 ? 3 : 0;
}
}
// NOLINTEND(readability-identifier-naming)
#pragma GCC visibility pop

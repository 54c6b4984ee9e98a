#include "kernels/cuda/nvml.h"

#include <dlfcn.h>

#include "proto/base/error.h"

namespace qr::gpu {
namespace {

// From nvml.h, which not every toolkit has.
using NvmlDevice = struct NvmlDeviceTag*;
constexpr int kSuccess = 0;
constexpr int kErrorNotSupported = 3;
constexpr int kErrorFunctionNotFound = 13;
constexpr int kP2pCapsNvlink = 2;
constexpr int kP2pStatusOk = 0;

template <class... Args>
int call(void* nvml, const char* name, Args... args) {
  const auto function = reinterpret_cast<int (*)(Args...)>(dlsym(nvml, name));
  return function != nullptr ? function(args...) : kErrorFunctionNotFound;
}

Result<> check_nvml(int code, std::string_view action) {
  if (code == kSuccess) return Ok{};
  return error(Status::kUnsupported, "NVML cannot {}: its error {}", action, code);
}

Result<NvmlDevice> device_at(void* nvml, const std::string& address) {
  NvmlDevice device = nullptr;
  QR_TRY(check_nvml(call(nvml, "nvmlDeviceGetHandleByPciBusId_v2", address.c_str(), &device),
                    "find the GPU at " + address));
  return device;
}

}  // namespace

Result<bool> has_nvlink(const std::string& address, const std::string& other, const char* library) {
  // NVML is never closed or shut down: it is slow to start, and this runs for each pair of GPUs.
  void* const nvml = dlopen(library, RTLD_NOW | RTLD_LOCAL);
  // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps it per thread
  if (nvml == nullptr) return error(Status::kUnsupported, "cannot load NVML: {}", dlerror());
  QR_TRY(check_nvml(call(nvml, "nvmlInit_v2"), "start"));
  auto* const ours = QR_TRY(device_at(nvml, address));
  auto* const theirs = QR_TRY(device_at(nvml, other));
  int status = 0;
  const int code = call(nvml, "nvmlDeviceGetP2PStatus", ours, theirs, kP2pCapsNvlink, &status);
  if (code == kErrorNotSupported) return false;
  QR_TRY(check_nvml(code, "tell whether two GPUs have NVLink"));
  return status == kP2pStatusOk;
}

}  // namespace qr::gpu

#include <algorithm>
#include <filesystem>

#include "kernels/gpu/vendor.h"
#include "proto/text_field.h"

namespace qr::gpu::vendor {
namespace {

// Any HIP call would start the runtime. A runtime that has started holds the driver open.
bool runtime_has_started() {
  std::error_code ignored;
  return std::ranges::any_of(std::filesystem::directory_iterator("/proc/self/fd", ignored),
                             [&](const auto& entry) {
                               return std::filesystem::read_symlink(entry, ignored) == "/dev/kfd";
                             });
}

}  // namespace

std::optional<int> current_gpu() {
  int ordinal = 0;
  if (!runtime_has_started() || !check(hipGetDevice(&ordinal), "")) return std::nullopt;
  return ordinal;
}

std::optional<int> gpu_holding(const void* address) {
  hipPointerAttribute_t attributes{};
  if (hipPointerGetAttributes(&attributes, address) != hipSuccess) {
    (void)hipGetLastError();
    return std::nullopt;
  }
  if (attributes.type != hipMemoryTypeDevice && attributes.isManaged == 0) return std::nullopt;
  return std::max(attributes.device, 0);
}

Result<DeviceInfo> describe(int ordinal) {
  hipDeviceProp_t properties{};
  QR_TRY(check(hipGetDeviceProperties(&properties, ordinal), "describe a GPU"));
  hipUUID uuid{};
  QR_TRY(check(hipDeviceGetUuid(&uuid, ordinal), "identify a GPU"));
  DeviceInfo info{};
  std::ranges::copy(uuid.bytes, info.uuid.begin());
  // The UUID is 16 hexadecimal characters. A GPU without one gets its PCI address instead.
  if (info.uuid.back() == 0) {
    const std::array address{properties.pciDomainID, properties.pciBusID, properties.pciDeviceID};
    std::memcpy(info.uuid.data(), address.data(), sizeof address);
  }
  info.multiprocessors = properties.multiProcessorCount;
  write_text(info.model, properties.name);
  return info;
}

// `mps` stays 0: the scheduler may run processes side by side, but does not promise to.
Result<Context> open(int ordinal, DeviceInfo&) { return ordinal; }

Result<uint32_t> clock_ticks_per_us(int ordinal) {
  int kilohertz = 0;
  QR_TRY(check(hipDeviceGetAttribute(&kilohertz, hipDeviceAttributeWallClockRate, ordinal),
               "ask for the clock's rate"));
  return kilohertz >= 1000 ? static_cast<uint32_t>(kilohertz / 1000) : kUsualTicksPerUs;
}

uint64_t stream_id(Stream) { return 0; }

// For plain host memory ROCm 5 gives an error, and later ones no device address.
bool can_reach(int ordinal, const void* address) {
  hipPointerAttribute_t attributes{};
  return check(hipPointerGetAttributes(&attributes, address), "") &&
         attributes.devicePointer != nullptr &&
         (attributes.type != hipMemoryTypeDevice || attributes.isManaged != 0 ||
          attributes.device == ordinal);
}

Result<> launch(const Launch& launch) {
  void* argument = launch.argument;
  return check(hipLaunchKernel(launch.kernel, launch.grid, launch.block, &argument,
                               launch.shared_bytes, launch.stream),
               "launch a kernel");
}

namespace {

constexpr const char* kOrderAction = "order a graph";

struct Capture {
  hipGraph_t graph = nullptr;
  const hipGraphNode_t* last = nullptr;
  size_t count = 0;
};

Result<Capture> capture_of(Stream stream) {
  hipStreamCaptureStatus status{};
  unsigned long long id = 0;
  Capture capture;
  QR_TRY(check(hipStreamGetCaptureInfo_v2(stream, &status, &id, &capture.graph, &capture.last,
                                          &capture.count),
               kOrderAction));
  return capture;
}

}  // namespace

// Before ROCm 6.4, hipStreamWaitEvent has no flag for this.
Result<> wait_in_graph(Stream stream, hipEvent_t event) {
  const auto [graph, last, count] = QR_TRY(capture_of(stream));
  hipGraphNode_t node = nullptr;
  QR_TRY(check(hipGraphAddEventWaitNode(&node, graph, last, count, event), kOrderAction));
  return check(
      hipStreamUpdateCaptureDependencies(stream, &node, 1, hipStreamSetCaptureDependencies),
      kOrderAction);
}

Result<> record_in_graph(Stream stream, hipEvent_t event, hipGraphNode_t& node) {
  const auto [graph, last, count] = QR_TRY(capture_of(stream));
  if (node == nullptr) {
    return check(hipGraphAddEventRecordNode(&node, graph, last, count, event), kOrderAction);
  }
  const std::vector targets(count, node);
  return check(hipGraphAddDependencies(graph, last, targets.data(), count), kOrderAction);
}

}  // namespace qr::gpu::vendor

// The runtime's devices, errors, streams and launches.
#include "tests/simulator/device/context.h"

#include <atomic>
#include <map>
#include <mutex>
#include <utility>

#include "proto/base/limits.h"
#include "tests/simulator/device/gpu.h"

namespace qr::sim {
namespace {

// For more, a kernel must ask.
constexpr uint32_t kUsualSharedBytes = 48 * kKiB;

thread_local simError_t last_error = simSuccess;

struct Handles {
  std::mutex mutex;
  std::map<simStream_t, std::shared_ptr<Stream>> made;
  // Null and simStreamPerThread, on each GPU.
  std::map<std::pair<simStream_t, int>, std::shared_ptr<Stream>> implicit;
  std::map<std::pair<const void*, int>, uint32_t> shared_bytes;  // of a kernel on a GPU
};
Handles& handles = *new Handles;

std::shared_ptr<Stream> resolve(simStream_t handle) {
  const std::scoped_lock lock(handles.mutex);
  if (handle == nullptr || handle == simStreamPerThread) {
    auto& stream = handles.implicit[{handle, current_gpu()}];
    if (!stream) stream = std::make_shared<Stream>(current_gpu());
    return stream;
  }
  const auto found = handles.made.find(handle);
  return found != handles.made.end() ? found->second : nullptr;
}

uint32_t allowed_shared_bytes(const void* kernel) {
  if (machine().vendor == BackendKind::kHip) return machine().shared_bytes;
  const std::scoped_lock lock(handles.mutex);
  const auto found = handles.shared_bytes.find({kernel, current_gpu()});
  return found != handles.shared_bytes.end() ? found->second : kUsualSharedBytes;
}

}  // namespace

BackendKind vendor() { return machine().vendor; }

int& current_ordinal() {
  thread_local int ordinal = -1;
  return ordinal;
}

int current_gpu() { return visible_gpus().at(std::max(current_ordinal(), 0)); }

simError_t outcome(simError_t code) {
  if (fault() != nullptr) code = simErrorLaunchFailure;
  if (code != simSuccess && code != simErrorNotReady) last_error = code;
  return code;
}

const Stream* find_stream(simStream_t stream) { return resolve(stream).get(); }

simError_t with_stream(simStream_t handle, const std::function<simError_t(Stream&)>& body) {
  const std::shared_ptr<Stream> stream = resolve(handle);
  return outcome(stream ? body(*stream) : simErrorInvalidHandle);
}

simError_t submit(simStream_t handle, const Command& command) {
  return with_stream(handle, [&](Stream& stream) {
    stream.capture ? stream.capture->commands.push_back(command) : command(stream);
    return simSuccess;
  });
}

simError_t launch(const void* kernel, dim3 grid, dim3 block, const void* argument,
                  size_t argument_bytes, uint32_t shared_bytes, simStream_t stream) {
  const auto* const bytes = static_cast<const std::byte*>(argument);
  const Launch launched{reinterpret_cast<void (*)(const void*)>(const_cast<void*>(kernel)),
                        grid,
                        block,
                        shared_bytes,
                        {bytes, bytes + argument_bytes}};
  if (launched.blocks() == 0 || grid.x > INT32_MAX || grid.y > UINT16_MAX ||
      launched.threads() == 0 || launched.threads() > std::min(1024U, machine().resident_threads) ||
      shared_bytes > allowed_shared_bytes(kernel) || argument_bytes > 4 * kKiB) {
    return outcome(simErrorInvalidConfiguration);
  }
  const Stream* const target = find_stream(stream);
  if (target == nullptr || target->gpu != current_gpu()) return outcome(simErrorInvalidHandle);
  return submit(stream, [launched](Stream& on) {
    on.push({[running = std::make_shared<Grid>(on.gpu, launched)] { return running->advance(); },
             true});
  });
}

simError_t write_back_stores(simStream_t stream) {
  // Anything but a kernel does that.
  return submit(stream, [](Stream& on) { on.push({[] { return Progress::kDone; }}); });
}

simError_t signal_and_wait(simStream_t stream, uint64_t* signal, uint64_t* awaited,
                           uint64_t value) {
  return submit(stream, [=](Stream& on) {
    on.push({[=] {
      std::atomic_ref(*signal).store(value);
      return Progress::kDone;
    }});
    on.push({[=] {
      return std::atomic_ref(*awaited).load() >= value ? Progress::kDone : Progress::kStuck;
    }});
  });
}

}  // namespace qr::sim

namespace sim = qr::sim;

// The value that CUDA and HIP give it, and so QR_STREAM_PER_THREAD.
// NOLINTNEXTLINE(performance-no-int-to-ptr): never dereferenced
sim::Stream* const simStreamPerThread = reinterpret_cast<sim::Stream*>(2);

simError_t simGetLastError() {
  sim::outcome();
  return std::exchange(sim::last_error, simSuccess);
}

const char* simGetErrorString(simError_t code) {
  constexpr std::array kTexts{"no error",
                              "invalid argument",
                              "invalid device ordinal",
                              "invalid resource handle",
                              "invalid launch configuration",
                              "out of memory",
                              "operation not permitted in this state of a stream's capture",
                              "not ready"};
  return code == simErrorLaunchFailure ? sim::fault() : kTexts.at(code);
}

simError_t simGetDeviceCount(int* count) {
  *count = static_cast<int>(sim::visible_gpus().size());
  return simSuccess;
}

simError_t simGetDeviceProperties(simDeviceProp* properties, int) {
  properties->name = sim::machine().model.c_str();
  return simSuccess;
}

simError_t simSetDevice(int ordinal) {
  if (ordinal < 0 || ordinal >= std::ssize(sim::visible_gpus()))
    return sim::outcome(simErrorInvalidDevice);
  sim::current_ordinal() = ordinal;
  return simSuccess;
}

simError_t simDeviceSynchronize() {
  sim::Stream::synchronize_all(sim::current_gpu());
  return sim::outcome();
}

simError_t simStreamCreateWithFlags(simStream_t* stream, unsigned) {
  auto made = std::make_shared<sim::Stream>(sim::current_gpu());
  *stream = made.get();
  const std::scoped_lock lock(sim::handles.mutex);
  sim::handles.made[*stream] = std::move(made);
  return sim::outcome();
}

simError_t simStreamDestroy(simStream_t stream) {
  const std::scoped_lock lock(sim::handles.mutex);
  return sim::outcome(sim::handles.made.erase(stream) != 0 ? simSuccess : simErrorInvalidHandle);
}

simError_t simStreamQuery(simStream_t stream) {
  return sim::with_stream(stream, [](sim::Stream& found) {
    if (found.capture) return simErrorStreamCapture;
    return found.is_idle() ? simSuccess : simErrorNotReady;
  });
}

simError_t simStreamSynchronize(simStream_t stream) {
  return sim::with_stream(stream, [](sim::Stream& found) {
    if (found.capture) return simErrorStreamCapture;
    found.synchronize();
    return simSuccess;
  });
}

simError_t simFuncGetAttributes(simFuncAttributes*, const void* kernel) {
  return sim::outcome(kernel != nullptr ? simSuccess : simErrorInvalidValue);
}

simError_t simFuncSetAttribute(const void* kernel, unsigned, int value) {
  if (static_cast<uint32_t>(value) > sim::machine().shared_bytes)
    return sim::outcome(simErrorInvalidValue);
  const std::scoped_lock lock(sim::handles.mutex);
  sim::handles.shared_bytes[{kernel, sim::current_gpu()}] = value;
  return sim::outcome();
}

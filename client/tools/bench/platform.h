// Memory, streams and timing, on the CPU or on either vendor's GPU, so that one test suite and one
// benchmark serve every back end. Failures are exceptions.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

#include "client/tools/bench/reference/array.h"
#include "qreduce.h"

namespace qr::bench {

using Stream = void*;
using Memory = std::shared_ptr<std::byte>;
using Work = std::function<void()>;

class Platform {
 public:
  Platform() = default;
  Platform(const Platform&) = delete;
  Platform& operator=(const Platform&) = delete;
  virtual ~Platform() = default;

  virtual qr_backend backend() const = 0;
  virtual std::string model() const = 0;
  virtual Memory allocate(size_t size_bytes) = 0;
  // Host memory that kernels can reach.
  virtual Memory allocate_pinned(size_t size_bytes) = 0;
  // Memory in use on the whole device, by every process. 0 on the CPU.
  virtual size_t used_bytes() = 0;
  virtual std::shared_ptr<void> make_stream() = 0;

  // These four are queued on the stream.
  virtual void copy(void* to, const void* from, size_t size_bytes, Stream stream) = 0;
  // A plain kernel of 16-byte loads and stores. 0 blocks: as many as the size needs.
  virtual void copy_by_kernel(void* to, const void* from, size_t size_bytes, unsigned blocks,
                              Stream stream) = 0;
  virtual void delay(std::chrono::microseconds time, Stream stream) = 0;
  virtual void compare(const void* a, const void* b, size_t size_bytes, Stream stream) = 0;

  virtual void synchronize() = 0;
  // Waits for the comparisons, and says whether all since the last call found equal bytes.
  virtual bool all_were_equal() = 0;
  // Captures what `work` queues on the stream. The result replays it there.
  virtual Work capture(Stream stream, const Work& work) = 0;
  // The time that the stream takes for what `work` queues.
  virtual double time_us(Stream stream, const Work& work) = 0;

  bool is_gpu() const { return backend() != QR_BACKEND_CPU; }

  // These wait for all queued work, and for their own.
  void write(void* to, const Array& values);
  Array read(const void* from, qr_dtype dtype, size_t count);
  Memory upload(const Array& values);
};

// Makes GPU `rank` modulo the GPU count the thread's current device. QR_BACKEND_AUTO takes a GPU if
// there is one. Null if the back end has no device.
std::unique_ptr<Platform> open_platform(qr_backend backend, int rank);

// Whether this program runs under tests/simulator/run.
bool is_simulated();

// Loads a module from the library folder and looks up `function`. Vendor code is in modules so that
// the programs run without its libraries. On failure returns null, with the cause in `problem`.
void* find_in_module(const std::string& module, const char* function, std::string& problem);

}  // namespace qr::bench

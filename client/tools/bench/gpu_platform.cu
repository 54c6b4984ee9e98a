// The Platform of a GPU, built once for each vendor.
#include <stdexcept>

#include "client/tools/bench/launch.cuh"

namespace qr::bench {
namespace {

constexpr unsigned kBlockThreads = 512;

void must(QR_GPU(Error_t) code) {
  if (code != QR_GPU(Success)) throw std::runtime_error(QR_GPU(GetErrorString)(code));
}

struct Comparison {
  const char* a;
  const char* b;
  size_t size;
  int* different;
};

struct Copy {
  uint4* to;
  const uint4* from;
  size_t count;
};

__global__ void delay_kernel(QR_KERNEL_ARGUMENT(uint64_t) ticks) {
  for (const uint64_t start = gpu::clock_ticks(); gpu::clock_ticks() - start < ticks;) continue;
}

__global__ void compare_kernel(QR_KERNEL_ARGUMENT(Comparison) args) {
  for (size_t i = blockIdx.x * kBlockThreads + threadIdx.x; i < args.size;
       i += gridDim.x * kBlockThreads) {
    if (args.a[i] != args.b[i]) *args.different = 1;
  }
}

__global__ void copy_kernel(QR_KERNEL_ARGUMENT(Copy) args) {
  for (size_t i = blockIdx.x * kBlockThreads + threadIdx.x; i < args.count;
       i += gridDim.x * kBlockThreads) {
    args.to[i] = args.from[i];
  }
}

// For a kernel that reaches a collective's buffers with plain C++ accesses.
template <auto kKernel, class Args>
void launch_plain(unsigned blocks, Args args, Stream stream) {
#ifdef QR_SIMULATED
  must(sim::write_back_stores(native(stream)));
#endif
  launch<kKernel>(blocks, kBlockThreads, args, stream);
}

class GpuPlatform final : public Platform {
 public:
  explicit GpuPlatform(int ordinal) {
    must(QR_GPU(SetDevice)(ordinal));
    must(QR_GPU(GetDeviceProperties)(&properties_, ordinal));
    different_ = allocate_pinned(sizeof(int));
    different() = 0;
    must(QR_GPU(HostGetDevicePointer)(&different_on_device_, different_.get(), 0));
    must(QR_GPU(EventCreate)(&start_));
    must(QR_GPU(EventCreate)(&end_));
    // Load the kernels now: lazy loading would wait for the collectives that they must overlap.
    delay({}, nullptr);
    compare(nullptr, nullptr, 0, nullptr);
    synchronize();
  }

  qr_backend backend() const override { return static_cast<qr_backend>(gpu::vendor::kKind); }
  std::string model() const override { return properties_.name; }

  Memory allocate(size_t size_bytes) override {
    void* memory = nullptr;
    must(QR_GPU(Malloc)(&memory, size_bytes + 1));
    return {static_cast<std::byte*>(memory), [](void* held) { (void)QR_GPU(Free)(held); }};
  }
  Memory allocate_pinned(size_t size_bytes) override {
    constexpr size_t kPage = 4096;
    const Memory host(
        static_cast<std::byte*>(std::aligned_alloc(kPage, size_bytes / kPage * kPage + kPage)),
        std::free);
    must(QR_GPU(HostRegister)(host.get(), size_bytes, QR_GPU(HostRegisterMapped)));
    return {host.get(), [host](void* held) { (void)QR_GPU(HostUnregister)(held); }};
  }
  size_t used_bytes() override {
    size_t free = 0;
    size_t total = 0;
    must(QR_GPU(MemGetInfo)(&free, &total));
    return total - free;
  }
  std::shared_ptr<void> make_stream() override {
    QR_GPU(Stream_t) stream = nullptr;
    must(QR_GPU(StreamCreateWithFlags)(&stream, QR_GPU(StreamNonBlocking)));
    return {stream, [](Stream held) { (void)QR_GPU(StreamDestroy)(native(held)); }};
  }

  void copy(void* to, const void* from, size_t size_bytes, Stream stream) override {
    must(QR_GPU(MemcpyAsync)(to, from, size_bytes, QR_GPU(MemcpyDefault), native(stream)));
  }
  void copy_by_kernel(void* to, const void* from, size_t size_bytes, unsigned blocks,
                      Stream stream) override {
    const size_t count = size_bytes / sizeof(uint4);
    if (blocks == 0) blocks = static_cast<unsigned>(count / kBlockThreads + 1);
    launch_plain<copy_kernel>(
        blocks, Copy{static_cast<uint4*>(to), static_cast<const uint4*>(from), count}, stream);
  }
  void delay(std::chrono::microseconds time, Stream stream) override {
    launch<delay_kernel>(1, 1, uint64_t{gpu::vendor::kUsualTicksPerUs} * time.count(), stream);
  }
  void compare(const void* a, const void* b, size_t size_bytes, Stream stream) override {
    launch_plain<compare_kernel>(
        32,
        Comparison{static_cast<const char*>(a), static_cast<const char*>(b), size_bytes,
                   static_cast<int*>(different_on_device_)},
        stream);
  }

  void synchronize() override {
    must(QR_GPU(GetLastError)());
    must(QR_GPU(DeviceSynchronize)());
  }
  bool all_were_equal() override {
    synchronize();
    return std::exchange(different(), 0) == 0;
  }

  Work capture(Stream stream, const Work& work) override {
    must(QR_GPU(StreamBeginCapture)(native(stream), QR_GPU(StreamCaptureModeGlobal)));
    QR_GPU(Graph_t) graph = nullptr;
    try {
      work();
    } catch (...) {
      (void)QR_GPU(StreamEndCapture)(native(stream), &graph);
      throw;
    }
    must(QR_GPU(StreamEndCapture)(native(stream), &graph));
    QR_GPU(GraphExec_t) ready = nullptr;
    must(QR_GPU(GraphInstantiateWithFlags)(&ready, graph, 0));
    must(QR_GPU(GraphDestroy)(graph));
    const std::shared_ptr<void> owner(ready, [=](void*) { (void)QR_GPU(GraphExecDestroy)(ready); });
    return [owner, ready, stream] { must(QR_GPU(GraphLaunch)(ready, native(stream))); };
  }

  double time_us(Stream stream, const Work& work) override {
    must(QR_GPU(EventRecord)(start_, native(stream)));
    work();
    must(QR_GPU(EventRecord)(end_, native(stream)));
    must(QR_GPU(EventSynchronize)(end_));
    float milliseconds = 0;
    must(QR_GPU(EventElapsedTime)(&milliseconds, start_, end_));
    return 1000.0 * milliseconds;
  }

 private:
  int& different() const { return *reinterpret_cast<int*>(different_.get()); }

  gpu::vendor::DeviceProperties properties_{};
  Memory different_;
  void* different_on_device_ = nullptr;
  QR_GPU(Event_t) start_ = nullptr;
  QR_GPU(Event_t) end_ = nullptr;
};

}  // namespace
}  // namespace qr::bench

extern "C" QR_API qr::bench::Platform* qr_open_platform(int rank) {
  int count = 0;
  if (QR_GPU(GetDeviceCount)(&count) != QR_GPU(Success) || count == 0) return nullptr;
  return new qr::bench::GpuPlatform(rank % count);
}

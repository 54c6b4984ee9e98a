#include "kernels/gpu/host/gpu.h"

#include <algorithm>
#include <utility>

#include "kernels/gpu/algorithm/kernel_addresses.h"
#include "kernels/gpu/algorithm/message_args.h"
#include "kernels/gpu/experts/expert_args.h"
#include "kernels/gpu/local/local_kernels.h"
#include "proto/base/error.h"
#include "proto/base/text_field.h"
#include "proto/wire/names.h"

namespace qr::gpu {
namespace {

const void* address_of(KernelId kernel) {
  static const KernelAddresses addresses = []<size_t... kFiles>(std::index_sequence<kFiles...>) {
    KernelAddresses all{};
    (add_kernels<static_cast<KernelFile>(kFiles)>(all), ...);
    return all;
  }(std::make_index_sequence<static_cast<size_t>(KernelFile::kCount)>());
  return addresses[static_cast<size_t>(kernel)];
}

// The dynamic shared memory of one block.
constexpr uint32_t shared_bytes(const KernelRow& row) {
  const bool prefetches = is_lossy(row.codec) || (row.streams && vendor::kCopiesAsynchronously);
  return prefetches ? vendor::kPrefetchBytes : 0;
}

// Asking for a kernel's attributes loads it.
Result<QR_GPU(FuncAttributes)> load(const void* kernel) {
  QR_GPU(FuncAttributes) attributes{};
  QR_TRY(check(QR_GPU(FuncGetAttributes)(&attributes, kernel),
               "load qreduce's kernels (were they built for this GPU's architecture?)"));
  return attributes;
}

}  // namespace

Result<> check(QR_GPU(Error_t) code, const char* action) {
  if (code == QR_GPU(Success)) return Ok{};
  (void)QR_GPU(GetLastError)();  // clears the error, or the application would see it as its own
  return error(code == QR_GPU(ErrorMemoryAllocation) ? Status::kOutOfMemory : Status::kDeviceError,
               "{} cannot {}: {}", name(vendor::kKind), action, QR_GPU(GetErrorString)(code));
}

template <class Release>
auto Gpu::released(Release release) const {
  return [context = context_, is_alive = is_alive_, release = std::move(release)](auto* resource) {
    if (!is_alive()) return;
    const vendor::Scope scope(context);
    (void)check(release(resource), "");
  };
}

Result<std::shared_ptr<Gpu>> Gpu::open(int ordinal) {
  auto gpu = std::make_shared<Gpu>();
  gpu->ordinal_ = ordinal;
  DeviceInfo& info = gpu->info_ = QR_TRY(vendor::describe(ordinal)).info;
  gpu->context_ = QR_TRY(vendor::open(ordinal, info));
  gpu->is_alive_ = QR_TRY(vendor::watch_for_reset(gpu->context_));
  gpu->ticks_per_us_ = QR_TRY(vendor::clock_ticks_per_us(ordinal));

  const uint32_t needed = vendor::kPrefetchBytes;
  const uint32_t allowed = QR_TRY(vendor::max_shared_bytes(ordinal));
  if (allowed < needed) {
    return error(Status::kUnsupported,
                 "{} gives a block {} bytes of shared memory, and qreduce needs {}",
                 read_text(info.model), allowed, needed);
  }
  gpu->packed_blocks_ = std::min(vendor::kMaxPackedBlocks, allowed / needed);
  info.resident_blocks = info.multiprocessors * gpu->packed_blocks_;
  return gpu;
}

Result<> Gpu::start(const Gpu* other) {
  const auto scope = make_current();
  if (other != nullptr && other->context_ == context_ && other->is_alive_()) {
    stream_ = other->stream_;
    return load_kernels();
  }
  Stream stream = nullptr;
  QR_TRY(check(QR_GPU(StreamCreateWithFlags)(&stream, QR_GPU(StreamNonBlocking)), "make a stream"));
  stream_.reset(stream, released(QR_GPU(StreamDestroy)));
  return load_kernels();
}

Result<std::shared_ptr<Gpu>> Gpu::open_and_start(int ordinal) {
  std::shared_ptr<Gpu> gpu = QR_TRY(open(ordinal));
  QR_TRY(gpu->start());
  return gpu;
}

Result<> Gpu::check_alive() const {
  if (is_alive_()) return Ok{};
  return error(Status::kDeviceError, "GPU {} has been reset since the join; join again", ordinal_);
}

Result<> Gpu::check_stream(Stream stream) const {
  if (vendor::can_use(context_, stream)) return Ok{};
  return error(Status::kInvalidArgument,
               "the stream {} is of another GPU or context; this communicator's is GPU {}",
               fmt::ptr(stream), ordinal_);
}

Result<> Gpu::load_kernels() {
  for (size_t kernel = 0; kernel < static_cast<size_t>(LocalKernel::kCount); ++kernel) {
    const auto attributes = QR_TRY(load(address_of(static_cast<LocalKernel>(kernel))));
    overlaps_launches_ = vendor::can_overlap_launches(attributes);
  }
  for (const void* const kernel :
       {gate_address(), column_scales_address(), messages_address(), message_gate_address(),
        ordered_copy_address(), expert_handshake_address(), expert_short_sum_address()})
    QR_TRY(load(kernel));
  for (const auto& [send, spread, sum] : expert_kernels()) {
    for (const void* const kernel : {send, spread, sum}) QR_TRY(load(kernel));
  }
  for (uint32_t row = 0; row < kKernels.size(); ++row) {
    const void* const kernel = address_of(static_cast<KernelId>(row));
    QR_TRY(load(kernel));
    const auto needed = static_cast<int>(packed_blocks_ * shared_bytes(kKernels[row]));
    if (needed == 0) continue;
    QR_TRY(check(
        QR_GPU(FuncSetAttribute)(kernel, QR_GPU(FuncAttributeMaxDynamicSharedMemorySize), needed),
        "give a kernel its shared memory"));
  }
  return Ok{};
}

Result<> Gpu::synchronize() const {
  return check(QR_GPU(StreamSynchronize)(stream()), "finish its work");
}

Result<OwnedEvent> Gpu::make_event(unsigned flags) const {
  QR_GPU(Event_t) event = nullptr;
  QR_TRY(check(QR_GPU(EventCreateWithFlags)(&event, flags), "make an event"));
  return OwnedEvent(event, released(QR_GPU(EventDestroy)));
}

Result<Mapping> Gpu::allocate_private(size_t size_bytes) const {
  void* memory = nullptr;
  QR_TRY(check(QR_GPU(Malloc)(&memory, size_bytes), "allocate GPU memory"));
  return Mapping(static_cast<std::byte*>(memory), released(QR_GPU(Free)));
}

Result<Mapping> Gpu::allocate_zeroed(size_t size_bytes) const {
  Mapping memory = QR_TRY(allocate_private(size_bytes));
  QR_TRY(check(QR_GPU(MemsetAsync)(memory.get(), 0, size_bytes, stream()), "clear memory"));
  QR_TRY(synchronize());
  return memory;
}

Result<Mapping> Gpu::pin(Mapping host, size_t size_bytes) const {
  constexpr unsigned kFlags = QR_GPU(HostRegisterMapped) | QR_GPU(HostRegisterPortable);
  std::byte* const address = host.get();
  QR_TRY(check(QR_GPU(HostRegister)(address, size_bytes, kFlags), "pin shared host memory"));
  const Mapping pinned(address, released([host = std::move(host)](std::byte*) {
                         return QR_GPU(HostUnregister)(host.get());
                       }));
  void* on_device = nullptr;
  QR_TRY(check(QR_GPU(HostGetDevicePointer)(&on_device, address, 0), "map shared host memory"));
  return Mapping(pinned, static_cast<std::byte*>(on_device));
}

Result<Mapping> Gpu::import_memory(const Fd& fd, const IpcHandle& handle, size_t size_bytes) const {
  Mapping memory = QR_TRY(vendor::import_memory(ordinal_, fd, handle, size_bytes));
  std::byte* const address = memory.get();
  // Imported memory does not belong to the context, so it must be unmapped even after a reset.
  return Mapping(address, [context = context_, memory = std::move(memory)](std::byte*) mutable {
    const vendor::Scope scope(context);
    memory.reset();
  });
}

Result<> Gpu::launch(KernelId kernel, KernelArgs& args, uint32_t ranks, uint32_t multiprocessors,
                     Stream stream) const {
  const uint32_t blocks = args.call.route.blocks;
  const uint32_t packed = blocks > multiprocessors ? packed_blocks_ : 1;
  return vendor::launch({address_of(kernel), dim3(ceil_div(blocks, packed), ranks),
                         dim3(kThreads, packed), &args, stream, overlaps_launches_,
                         packed * shared_bytes(row_of(kernel))});
}

Result<> Gpu::launch_blocks(const void* kernel, vendor::Argument argument, uint32_t blocks,
                            uint32_t multiprocessors, Stream stream) const {
  const uint32_t packed = blocks > multiprocessors ? packed_blocks_ : 1;
  return vendor::launch({kernel, ceil_div(blocks, packed), dim3(kThreads, packed), argument, stream,
                         overlaps_launches_});
}

Result<> Gpu::launch_gate(KernelArgs& args, Stream stream) const {
  return vendor::launch({gate_address(), 1, kThreads, &args, stream, overlaps_launches_});
}

Result<> Gpu::launch_column_scales(KernelArgs& args, uint32_t ranks, Stream stream) const {
  return vendor::launch(
      {column_scales_address(), dim3(1, ranks), kThreads, &args, stream, overlaps_launches_});
}

}  // namespace qr::gpu

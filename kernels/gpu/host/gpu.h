// One started GPU: the owner of its private resources, and the launcher of its kernels.
#pragma once

#include <memory>
#include <type_traits>

#include "kernels/gpu/host/vendor.h"
#include "kernels/gpu/protocol/call_view.h"

namespace qr::gpu {

using OwnedEvent = std::shared_ptr<std::remove_pointer_t<QR_GPU(Event_t)>>;

class Gpu {
 public:
  // Only info() and check_alive() may be used before start().
  static Result<std::shared_ptr<Gpu>> open(int ordinal);
  // Loads every kernel up front: a lazy load could block behind a spinning kernel. It shares the
  // stream of `other`, if that is of the same context.
  Result<> start(const Gpu* other = nullptr);
  static Result<std::shared_ptr<Gpu>> open_and_start(int ordinal);

  // An error once the application has reset the GPU. Nothing made before may then be used.
  Result<> check_alive() const;

  int ordinal() const { return ordinal_; }
  const DeviceInfo& info() const { return info_; }
  uint32_t ticks_per_us() const { return ticks_per_us_; }
  // For HandOffWait::bound_ticks.
  uint64_t longest_wait_ticks(std::chrono::milliseconds timeout) const {
    return std::chrono::microseconds(timeout + kLongestSuspension).count() *
           uint64_t{ticks_per_us_};
  }
  bool overlaps_launches() const { return overlaps_launches_; }

  // The functions below need this GPU to be current. Any thread may destroy what they return.
  [[nodiscard]] vendor::Scope make_current() const { return vendor::Scope(context_); }

  // A stream of our own, which does not wait for the default stream.
  Stream stream() const { return stream_.get(); }
  Result<> synchronize() const;
  Result<> check_stream(Stream stream) const;

  Result<OwnedEvent> make_event(unsigned flags = QR_GPU(EventDisableTiming)) const;
  Result<Mapping> allocate_private(size_t size_bytes) const;
  Result<Mapping> allocate_zeroed(size_t size_bytes) const;
  Result<Mapping> pin(Mapping host, size_t size_bytes) const;
  Result<Mapping> import_memory(const Fd& fd, const IpcHandle& handle, size_t size_bytes) const;

  // `ranks` is the number of ranks in `args.group.ranks`. If a rank has more blocks than
  // `multiprocessors`, several are packed into each launched block.
  Result<> launch(KernelId kernel, KernelArgs& args, uint32_t ranks, uint32_t multiprocessors,
                  Stream stream) const;
  Result<> launch_blocks(const void* kernel, vendor::Argument argument, uint32_t blocks,
                         uint32_t multiprocessors, Stream stream) const;
  Result<> launch_gate(KernelArgs& args, Stream stream) const;
  Result<> launch_column_scales(KernelArgs& args, uint32_t ranks, Stream stream) const;

 private:
  Result<> load_kernels();
  // A deleter that runs `release` with the GPU current, unless a reset has freed the resource.
  template <class Release>
  auto released(Release release) const;

  int ordinal_ = 0;
  DeviceInfo info_{};
  vendor::Context context_{};
  vendor::IsAlive is_alive_;
  uint32_t packed_blocks_ = 0;
  uint32_t ticks_per_us_ = 0;
  bool overlaps_launches_ = false;
  std::shared_ptr<std::remove_pointer_t<Stream>> stream_;
};

}  // namespace qr::gpu

#include "kernels/gpu/host/gpu.h"

#include <algorithm>
#include <set>
#include <vector>

#include "kernels/codec/codec.h"
#include "proto/base/error.h"
#include "proto/base/text_field.h"
#include "proto/wire/names.h"

namespace qr::gpu {
namespace {

const void* exact_kernel_for(const KernelChoice& choice) {
  if (choice.fusion == Fusion::kSlabs || choice.fusion == Fusion::kNorm)
    return fused_kernel(choice);
  const bool has_shares =
      is_sharded(choice.collective) || choice.collective == Collective::kBroadcast;
  return has_shares ? share_kernel(choice) : exact_kernel(choice);
}

// Replaces `choices` by each of them with each of these values in one field.
template <class T>
void vary(std::vector<KernelChoice>& choices, T KernelChoice::* field,
          std::initializer_list<T> values) {
  std::vector<KernelChoice> varied;
  for (KernelChoice choice : choices) {
    for (const T value : values) varied.emplace_back(choice).*field = value;
  }
  choices = std::move(varied);
}

uint32_t lossy_shared_bytes(Dtype dtype) {
  return vendor::kRunsAhead * kThreads * kRunValues * size_of(dtype);
}

std::set<const void*> exact_kernels() {
  std::set<const void*> kernels{move_kernel(), copy_word_kernel()};
  using enum PermuteBy;
  for (const PermuteBy way : {kAtoms, kShortRows, kBytes, kManyBytes})
    kernels.insert(permute_kernel(way));
  for (const uint32_t unit : {1U, 4U, kAtomBytes}) kernels.insert(swap_kernel(unit));
  for (const Dtype dtype : {Dtype::kF16, Dtype::kBf16, Dtype::kF32})
    kernels.insert({norm_kernel(dtype), slabs_kernel(dtype)});
  std::vector<KernelChoice> choices;
  for (size_t dtype = 0; dtype < names_of(Dtype{}).size(); ++dtype) {
    for (uint32_t world = 1; world <= kMaxGpuRanks; ++world) {
      choices.push_back({{}, static_cast<Dtype>(dtype), {Op::kSum, false, world}, {}, {}, {}});
    }
  }
  using enum Collective;
  vary(choices, &KernelChoice::collective,
       {kAllReduce, kReduceScatter, kAllGather, kBroadcast, kAllToAll});
  vary(choices, &KernelChoice::algorithm, {Algorithm::kOneShot, Algorithm::kTwoShot});
  vary(choices, &KernelChoice::protocol, {Protocol::kLl, Protocol::kSimple, Protocol::kZeroCopy});
  // kAny also finds the kernels of the other operations.
  vary(choices, &KernelChoice::fusion,
       {Fusion::kNone, Fusion::kSlabs, Fusion::kNorm, Fusion::kAny});
  for (const KernelChoice& choice : choices) kernels.insert(exact_kernel_for(choice));
  kernels.erase(nullptr);
  return kernels;
}

}  // namespace

Result<> check(QR_GPU(Error_t) code, const char* action) {
  if (code == QR_GPU(Success)) return Ok{};
  (void)QR_GPU(GetLastError)();  // or the application would take it for its own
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

  // The codecs' kernels for f32 take the most shared memory.
  const uint32_t needed = lossy_shared_bytes(Dtype::kF32);
  const uint32_t allowed = QR_TRY(vendor::max_shared_bytes(ordinal));
  if (allowed < needed) {
    return error(Status::kUnsupported,
                 "{} gives a block {} bytes of shared memory, and qreduce needs {}",
                 read_text(info.model), allowed, needed);
  }
  gpu->packed_blocks_ = std::min(vendor::kMaxPackedBlocks, allowed / needed);
  info.resident_blocks = info.multiprocessors * gpu->packed_blocks_;
  info.can_push = 1;
  return gpu;
}

Result<> Gpu::start() {
  const auto scope = make_current();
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
  for (const void* kernel : exact_kernels()) {
    QR_GPU(FuncAttributes) attributes{};
    QR_TRY(check(QR_GPU(FuncGetAttributes)(&attributes, kernel),
                 "load qreduce's kernels (were they built for this GPU's architecture?)"));
    overlaps_launches_ = vendor::can_overlap_launches(attributes);
  }
  for (const Dtype dtype : {Dtype::kF16, Dtype::kF32}) {
    for (auto codec = static_cast<size_t>(Codec::kQ8); codec < names_of(Codec{}).size(); ++codec) {
      const void* const kernel = lossy_kernel(dtype, static_cast<Codec>(codec));
      QR_GPU(FuncAttributes) attributes{};
      QR_TRY(check(QR_GPU(FuncGetAttributes)(&attributes, kernel), "load a codec's kernel"));
      QR_TRY(check(
          QR_GPU(FuncSetAttribute)(kernel, QR_GPU(FuncAttributeMaxDynamicSharedMemorySize),
                                   static_cast<int>(packed_blocks_ * lossy_shared_bytes(dtype))),
          "give a codec's kernel its shared memory"));
    }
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
  // It does not belong to the context, so it outlives a reset.
  return Mapping(address, [context = context_, memory = std::move(memory)](std::byte*) mutable {
    const vendor::Scope scope(context);
    memory.reset();
  });
}

Result<> Gpu::launch(const void* kernel, Codec codec, KernelArgs& args, uint32_t ranks,
                     Stream stream) const {
  const uint32_t packed = args.route.blocks > args.multiprocessors ? packed_blocks_ : 1;
  return vendor::launch({kernel, dim3(ceil_div(args.route.blocks, packed), ranks),
                         dim3(kThreads, packed), &args, stream, overlaps_launches_,
                         is_lossy(codec) ? packed * lossy_shared_bytes(args.dtype) : 0});
}

KernelArgs group_arguments(const Plan& plan, std::span<const Mapping> staging) {
  KernelArgs args{};
  args.rule.world = plan.world;
  args.staging_is_far = staging_is_far(plan);
  args.pushes = plan.tuning.pushes != 0;
  args.multiprocessors = plan.executor == Executor::kInline ? plan.multiprocessors : kMaxBlocks;
  args.layout = staging_layout(plan);
  std::ranges::transform(staging, args.staging, [](const Mapping& part) { return part.get(); });
  return args;
}

void set_call(KernelArgs& args, const Call& call, const Route& route) {
  args.size_bytes = call.size_bytes();
  args.rule.op = call.op;
  args.rule.saturate = call.saturate;
  args.route = route;
  args.collective = call.collective;
  args.root = call.root;
  args.ends = plain_ends(call, args.rule.world);
  args.is_unequal = call.is_unequal;
  for (uint32_t rank = 0; call.collective == Collective::kAllToAll && rank < args.rule.world;
       ++rank) {
    args.in_extents[rank] = args.out_extents[rank] = {rank * args.size_bytes, args.size_bytes};
  }
  args.sum_unit = lossy_sum_unit(args.rule);
  args.dtype = call.dtype;
  args.nan_pattern = nan_pattern(call.dtype);
}

const void* kernel_for(const KernelArgs& args, Codec codec, Fusion fusion) {
  if (!is_lossy(codec)) {
    return exact_kernel_for({args.collective, args.dtype, args.rule, args.route.algorithm,
                             args.route.protocol, fusion});
  }
  return fusion == Fusion::kNone || fusion == Fusion::kAny ? lossy_kernel(args.dtype, codec)
                                                           : nullptr;
}

}  // namespace qr::gpu

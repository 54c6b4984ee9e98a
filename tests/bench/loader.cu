// Times the plain loader beside the tile loader on split-K slabs, short rows and packed planes, and
// checks that both give the same bytes. Each case makes 64 MiB of bf16.
#include <algorithm>
#include <cstdio>
#include <functional>
#include <random>
#include <string>
#include <vector>

#include "kernels/gpu/codec/lossy.cuh"
#include "kernels/gpu/local/alone.cuh"

namespace qr::gpu {
namespace {

constexpr size_t kBytes = 64 * kMiB;
constexpr uint32_t kMostSlabs = 16;
constexpr uint32_t kWires = 4;
constexpr uint32_t kRuns = kBytes / 2 / kRunValues;

// Sums four ranks' q8 codes, which are 32 bytes a run, as a one-shot all-reduce does.
template <class Loader>
__global__ __launch_bounds__(kThreads, 2) void sum_planes(QR_KERNEL_ARGUMENT(KernelArgs) args) {
  const Lossy<Codec::kQ8, 2, false> coder(args);
  const uint32_t passes = kRuns / kThreads / gridDim.x;
  const auto first_run = [&](uint32_t tile) {
    return (blockIdx.x * passes + tile / kWires) * kThreads;
  };
  LossySum sum{};
  Loader::stream(
      passes * kWires,
      [&](uint32_t tile, uint32_t atom) -> AtomSource {
        return {args.call.buffers[0].in +
                    ((tile % kWires * kRuns + first_run(tile)) * 2 + atom) * kAtomBytes,
                true};
      },
      [&](uint32_t tile, const Packet<2>& codes) {
        // Every block is rotated, and has no outlier.
        const uint32_t tag = 100 | BlockKind{64}.with_rotation().tag_of(lane_of_block());
        coder.add(sum, {__builtin_bit_cast(Codes, codes), tag}, true);
        if (tile % kWires + 1 < kWires) return;
        Packet<4> result[1] = {coder.narrow(sum.values)};
        Span<>(args.call.buffers[0].out, kBytes).store(first_run(tile) + threadIdx.x, result);
        sum = {};
      });
}

std::byte* allocate(size_t size_bytes) {
  void* memory = nullptr;
  if (cudaMalloc(&memory, size_bytes) != cudaSuccess) return nullptr;
  return static_cast<std::byte*>(memory);
}

double median_us(const std::function<void()>& launch) {
  constexpr int kCalls = 10;
  cudaEvent_t start = nullptr;
  cudaEvent_t end = nullptr;
  cudaEventCreate(&start);
  cudaEventCreate(&end);
  std::vector<float> times(5);
  for (float& milliseconds : times) {
    launch();
    cudaEventRecord(start);
    for (int i = 0; i < kCalls; ++i) launch();
    cudaEventRecord(end);
    cudaEventSynchronize(end);
    cudaEventElapsedTime(&milliseconds, start, end);
  }
  std::ranges::sort(times);
  return 1000.0 * times[times.size() / 2] / kCalls;
}

template <class Args>
bool compare(const std::string& title, void (*plain)(Args), void (*tiled)(Args), uint32_t blocks,
             const Args& args, std::byte* out) {
  std::vector<char> results[2];
  double times[2];
  for (int i = 0; i < 2; ++i) {
    cudaMemset(out, i, kBytes);
    times[i] = median_us([&] { (i == 0 ? plain : tiled)<<<blocks, kThreads>>>(args); });
    results[i].resize(kBytes);
    cudaMemcpy(results[i].data(), out, kBytes, cudaMemcpyDeviceToHost);
  }
  const bool same = cudaGetLastError() == cudaSuccess && results[0] == results[1];
  std::printf("| %s | %.1f | %.1f |%s\n", title.c_str(), times[0], times[1], same ? "" : " WRONG");
  return same;
}

int main() {
  std::byte* const in = allocate(2 * kBytes * kMostSlabs);
  std::byte* const out = allocate(kBytes);
  if (in == nullptr || out == nullptr) {
    std::fputs("qreduce-loader-bench: it needs an NVIDIA GPU with 3 GiB free\n", stderr);
    return 1;
  }
  std::mt19937 random(1);
  std::vector<float> values(kBytes / 2 + kMostSlabs);
  std::ranges::generate(values,
                        [&] { return std::uniform_real_distribution<float>(-1, 1)(random); });
  for (uint32_t slab = 0; slab < kMostSlabs; ++slab) {
    cudaMemcpy(in + 2 * kBytes * slab, &values[slab], 2 * kBytes, cudaMemcpyHostToDevice);
  }

  std::puts("| Case | Plain loads, µs | Tile loader, µs |\n| --- | --- | --- |");
  bool right = true;
  for (const uint32_t slabs : {2U, 4U, kMostSlabs}) {
    MoveArgs args{out, in, kBytes};
    args.prologue.slabs = {2 * kBytes, slabs};
    right &=
        compare(std::to_string(slabs) + " split-K slabs", sum_slabs_alone<Bf16, PlainLoader<2, 4>>,
                sum_slabs_alone<Bf16, TileLoader<2, 3>>, kBytes / kSlabsBlockBytes, args, out);
  }
  for (const uint64_t row_bytes : {16, 32, 64, 128, 1024}) {
    right &= compare("Rows of " + std::to_string(row_bytes) + " bytes, permuted",
                     permute_atoms<PlainLoader<1, 4>>, permute_atoms<TileLoader<1, 4>>,
                     kBytes / kPermuteBlockBytes,
                     Permutation{in, out, 256, kBytes / 256 / row_bytes, row_bytes}, out);
  }
  KernelArgs args{};
  args.call.buffers[0].in = in;
  args.call.buffers[0].out = out;
  args.call.dtype = Dtype::kBf16;
  args.call.sum_unit = 1;
  right &= compare("Four ranks' q8 planes, summed", sum_planes<PlainLoader<2, 2>>,
                   sum_planes<TileLoader<2, 3>>, 256, args, out);
  return right ? 0 : 1;
}

}  // namespace
}  // namespace qr::gpu

int main() { return qr::gpu::main(); }

// Times three ways to give each 32 values of f16 a Hadamard transform. The codecs use the fastest.

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <random>

#include "kernels/gpu/codec/rotation.cuh"

namespace qr::gpu {
namespace {

constexpr int kBlocks = 264;
constexpr int kRounds = 2000;

// Each way says which of a warp's 1,024 values a lane has as its number `i`, before and after.
struct InRegisters {
  static constexpr const char* kName = "in one lane's registers";
  static constexpr int in_index(int lane, int i) { return 32 * lane + i; }
  static constexpr int out_index(int lane, int i) { return in_index(lane, i); }
  static QR_DEVICE void rotate(Run& run) { hadamard(run); }
};

QR_DEVICE void butterfly(Halves& a, Halves& b) {
  const Halves first = a;
  a = first + b;
  b = first - b;
}

// Four lanes share a transform, and each has eight values of four transforms.
struct ByShuffles {
  static constexpr const char* kName = "across four lanes, by shuffles";
  static constexpr int in_index(int lane, int i) {
    return lane / 4 * 128 + i / 8 * 32 + lane % 4 * 8 + i % 8;
  }
  static constexpr int out_index(int lane, int i) { return in_index(lane, i); }

  static QR_DEVICE void rotate(Run& run) {
    QR_UNROLL
    for (Halves& word : run.word) {
      word = multiply_add(both_high(word), {0xbc00'3c00}, both_low(word));
      word = multiply_add(word, both(threadIdx.x & 1 ? -1 : 1), {from_partner<1>(word.bits)});
      word = multiply_add(word, both(threadIdx.x & 2 ? -1 : 1), {from_partner<2>(word.bits)});
    }
    QR_UNROLL
    for (int i = 0; i < kRunWords; i += 2) butterfly(run.word[i], run.word[i + 1]);
    QR_UNROLL
    for (int i = 0; i < kRunWords; ++i) {
      if ((i & 2) == 0) butterfly(run.word[i], run.word[i + 2]);
    }
  }
};

// Four stages are a product with a 16×16 matrix, and the fifth is left to the adders. The result
// stays as the tensor cores leave it.
struct OnTensorCores {
  static constexpr const char* kName = "on tensor cores, by ldmatrix";
  static constexpr int in_index(int lane, int i) { return 32 * lane + i; }
  static constexpr int out_index(int lane, int i) {
    return (i / 16 * 16 + i / 2 % 2 * 8 + lane / 4) * 32 + i / 4 % 4 * 8 + lane % 4 * 2 + i % 2;
  }

  static QR_DEVICE void rotate(Run& run) {
    __shared__ uint4 rows[kThreads][4];
    const uint32_t lane = threadIdx.x % 32;
    // Eight rows' atoms of one column then lie in different banks.
    const auto atom = [&](uint32_t row, uint32_t column) {
      return &rows[threadIdx.x - lane + row][column ^ (row / 2 % 4)];
    };
    __syncwarp();
    QR_UNROLL
    for (int i = 0; i < 4; ++i) {
      const Halves* words = &run.word[4 * i];
      *atom(lane, i) = {words[0].bits, words[1].bits, words[2].bits, words[3].bits};
    }
    __syncwarp();
    const auto sign = [&](uint32_t row) { return __popc(row & lane / 4) % 2 == 0 ? 1.0F : -1.0F; };
    const Halves signs = halves(sign(lane % 4 * 2), sign(lane % 4 * 2 + 1));
    QR_UNROLL
    for (int tile = 0; tile < 4; ++tile) {
      uint32_t a[4];
      const auto from = static_cast<uint32_t>(
          __cvta_generic_to_shared(atom(tile / 2 * 16 + lane % 16, tile % 2 * 2 + lane / 16)));
      asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                   : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3])
                   : "r"(from)
                   : "memory");
      QR_UNROLL
      for (int half = 0; half < 2; ++half) {
        Halves* to = &run.word[4 * tile + 2 * half];
        asm("mma.sync.aligned.m16n8k16.row.col.f16.f16.f16.f16 {%0, %1}, {%2, %3, %4, %5}, {%6, "
            "%7}, {%8, %8};"
            : "=r"(to[0].bits), "=r"(to[1].bits)
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(signs.bits),
              "r"((half == 0 ? signs : -signs).bits), "r"(0));
      }
    }
    QR_UNROLL
    for (int i = 0; i < kRunWords; ++i) {
      if ((i & 4) == 0) butterfly(run.word[i], run.word[i + 4]);
    }
  }
};

template <class Way>
__global__ void __launch_bounds__(kThreads) rotate(const float* in, float* out, int rounds) {
  const int lane = static_cast<int>(threadIdx.x % 32);
  const size_t warp = (blockIdx.x * kThreads + threadIdx.x - lane) * size_t{kRunValues};
  Run run;
  QR_UNROLL
  for (int i = 0; i < kRunWords; ++i) {
    run.word[i] =
        halves(in[warp + Way::in_index(lane, 2 * i)], in[warp + Way::in_index(lane, 2 * i + 1)]);
  }
  QR_NO_UNROLL
  for (int round = 0; round < rounds; ++round) Way::rotate(run);
  QR_UNROLL
  for (int i = 0; i < kRunWords; ++i) {
    out[warp + Way::out_index(lane, 2 * i)] = widen_f16(run.word[i].bits).low;
    out[warp + Way::out_index(lane, 2 * i + 1)] = widen_f16(run.word[i].bits).high;
  }
}

// One round is checked. Over many the values overflow, which does not change the time.
template <class Way>
bool measure(const float* in, float* out, size_t count) {
  rotate<Way><<<kBlocks, kThreads>>>(in, out, 1);
  if (cudaDeviceSynchronize() != cudaSuccess) return false;
  size_t wrong = 0;
  for (size_t i = 0; i < count; ++i) {
    float sum = 0;
    for (size_t j = 0; j < 32; ++j)
      sum += (__builtin_parity(i & j) != 0 ? -1.0F : 1.0F) * in[i / 32 * 32 + j];
    wrong += sum == out[i] ? 0 : 1;
  }
  cudaEvent_t marks[3];
  for (cudaEvent_t& mark : marks) cudaEventCreate(&mark);
  // The difference between two lengths leaves out the loads and stores. Each is the least of
  // several runs, since a delay in the short one would pass for speed.
  float short_ms = INFINITY;
  float long_ms = INFINITY;
  for (int run = 0; run < 5; ++run) {
    for (int length = 0; length < 3; ++length) {
      rotate<Way><<<kBlocks, kThreads>>>(in, out, kRounds * (length == 2 ? 11 : 1));
      cudaEventRecord(marks[length]);
    }
    if (cudaDeviceSynchronize() != cudaSuccess) return false;
    float ms = 0;
    cudaEventElapsedTime(&ms, marks[0], marks[1]);
    short_ms = std::min(short_ms, ms);
    cudaEventElapsedTime(&ms, marks[1], marks[2]);
    long_ms = std::min(long_ms, ms);
  }
  std::printf("%-32s %6.2f Tvalues/s, %zu wrong\n", Way::kName,
              1e-8 * count * kRounds / (long_ms - short_ms), wrong);
  return wrong == 0;
}

}  // namespace
}  // namespace qr::gpu

int main() {
  using namespace qr::gpu;
  constexpr size_t kCount = size_t{kBlocks} * qr::kThreads * qr::kRunValues;
  float* in = nullptr;
  if (cudaMallocHost(&in, 2 * kCount * sizeof(float)) != cudaSuccess) {
    std::puts("skipped: there is no NVIDIA GPU");
    return 77;
  }
  std::mt19937 random(1);
  for (size_t i = 0; i < kCount; ++i) in[i] = static_cast<float>(random() % 127) - 63;
  const bool right[] = {measure<InRegisters>(in, in + kCount, kCount),
                        measure<ByShuffles>(in, in + kCount, kCount),
                        measure<OnTensorCores>(in, in + kCount, kCount)};
  return right[0] && right[1] && right[2] ? 0 : 1;
}

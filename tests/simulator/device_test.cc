// The simulator's own promises, with kernels that are written to break each rule.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <set>

#include "intrinsics.cuh"
#include "tests/simulator/device/machine.h"

namespace qr::gpu {
namespace {

using sim::machine;
using testing::HasSubstr;

template <class Args>
simError_t launch(void (*kernel)(const Args&), uint32_t blocks, uint32_t threads, Args args,
                  uint32_t shared_bytes = 0, simStream_t stream = nullptr) {
  return sim::launch(reinterpret_cast<const void*>(kernel), blocks, threads, &args, sizeof(Args),
                     shared_bytes, stream);
}

// Host memory that every GPU has mapped.
template <class T>
class Pinned {
 public:
  Pinned() { EXPECT_EQ(simHostRegister(&value, sizeof value, 0), simSuccess); }
  Pinned(const Pinned&) = delete;
  Pinned& operator=(const Pinned&) = delete;
  ~Pinned() { (void)simHostUnregister(&value); }

  alignas(kLineBytes) T value{};
};

void do_nothing(const int&) {}

TEST(Launch, PastALimitFails) {
  const auto* const kernel = reinterpret_cast<const void*>(&do_nothing);
  const uint32_t most = machine().shared_bytes;
  EXPECT_EQ(launch(do_nothing, 0, 32, 0), simErrorInvalidConfiguration);
  EXPECT_EQ(launch(do_nothing, 1, 1025, 0), simErrorInvalidConfiguration);
  // On CUDA a kernel must ask for more than 48 KiB.
  EXPECT_EQ(launch(do_nothing, 1, 32, 0, most) == simSuccess, vendor::kKind == BackendKind::kHip);
  EXPECT_NE(simFuncSetAttribute(kernel, 0, static_cast<int>(most + 1)), simSuccess);
  EXPECT_EQ(simFuncSetAttribute(kernel, 0, static_cast<int>(most)), simSuccess);
  EXPECT_EQ(launch(do_nothing, 1, 32, 0, most), simSuccess);
  EXPECT_EQ(launch(do_nothing, 1, 32, 0, most + 1), simErrorInvalidConfiguration);
  void* memory = nullptr;
  EXPECT_EQ(simMalloc(&memory, machine().memory_bytes + 1), simErrorMemoryAllocation);
}

struct Census {
  uint32_t resident;
  uint32_t most;
  uint32_t finished;
};

// Each block stays for a while, so that all that fit are there at once.
void take_census(Census* const& census) {
  census->most = max(census->most, ++census->resident);
  for (int i = 0; i < 1000; ++i) (void)clock_ticks();
  --census->resident;
  ++census->finished;
}

TEST(Launch, ABlockThatDoesNotFitWaits) {
  const uint32_t blocks = 3 * machine().multiprocessors;
  const uint32_t shared_bytes = machine().shared_bytes / 2;
  Census census{};
  ASSERT_EQ(simFuncSetAttribute(reinterpret_cast<const void*>(&take_census), 0,
                                static_cast<int>(shared_bytes)),
            simSuccess);
  ASSERT_EQ(launch(take_census, blocks, 1, &census, shared_bytes), simSuccess);
  ASSERT_EQ(simDeviceSynchronize(), simSuccess);
  EXPECT_EQ(census.most, 2 * machine().multiprocessors);
  EXPECT_EQ(census.finished, blocks);
}

void count_warp(uint32_t* const& lanes) {
  if (any_of_warp(threadIdx.x == 0)) ++*lanes;
}

TEST(Launch, AWarpHasTheMachinesLanes) {
  uint32_t lanes = 0;
  ASSERT_EQ(launch(count_warp, 1, kThreads, &lanes), simSuccess);
  ASSERT_EQ(simDeviceSynchronize(), simSuccess);
  EXPECT_EQ(lanes, machine().lanes);
}

void touch(std::byte* const& address) { store_to(address, uint32_t{1}); }

void part_ways(const int&) { threadIdx.x < 8 ? sync_block() : (void)any_of_warp(true); }

// A fault ends a process's use of its GPUs.
void expect_fault(const std::function<void()>& provoke, const char* cause) {
  const auto run = [&] {
    provoke();
    _exit(simDeviceSynchronize() == simErrorLaunchFailure ? 0 : 1);
  };
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(
      run(), testing::ExitedWithCode(0),
      testing::AllOf(HasSubstr(cause), HasSubstr("seed " + std::to_string(machine().seed))));
}

std::byte* allocate(size_t size_bytes) {
  void* memory = nullptr;
  EXPECT_EQ(simMalloc(&memory, size_bytes), simSuccess);
  return static_cast<std::byte*>(memory);
}

TEST(Fault, NamesItsCauseAndTheSeed) {
  static uint32_t pageable = 0;
  expect_fault([] { launch(touch, 1, 1, reinterpret_cast<std::byte*>(&pageable)); }, "not mapped");
  expect_fault([] { launch(touch, 1, 1, allocate(64) + 64); }, "not mapped");
  expect_fault([] { launch(touch, 1, 1, allocate(64) + 2); }, "misaligned");
  expect_fault(
      [] {
        std::byte* const freed = allocate(64);
        launch(touch, 1, 1, freed);
        simFree(freed);
        launch(touch, 1, 1, freed);
      },
      "not mapped");
  expect_fault(
      [] {
        std::byte* const of_first_gpu = allocate(64);
        simSetDevice(1);
        launch(touch, 1, 1, of_first_gpu);
      },
      "not mapped");
  expect_fault([] { launch(part_ways, 1, kThreads, 0); }, "different barriers");
}

// The litmus test of message passing.
struct Message {
  alignas(kLineBytes) uint64_t data;
  alignas(kLineBytes) uint64_t flag;
  alignas(kLineBytes) uint64_t is_listening;
  alignas(kLineBytes) uint64_t received;
};

struct Role {
  Message* message;
  std::optional<sim::FenceScope> fence;
};

void send(const Role& role) {
  while (load_relaxed(&role.message->is_listening) == 0) continue;
  store_to(reinterpret_cast<std::byte*>(&role.message->data), uint64_t{1});
  if (role.fence) sim::release(*role.fence, nullptr);
  store_relaxed(&role.message->flag, 1);
  while (load_relaxed(&role.message->received) == 0) continue;
}

void receive(const Role& role) {
  const auto* const data = reinterpret_cast<const std::byte*>(&role.message->data);
  (void)load_from<uint64_t>(data);
  store_relaxed(&role.message->is_listening, 1);
  while (load_relaxed(&role.message->flag) == 0) continue;
  if (role.fence) sim::acquire(*role.fence, nullptr);
  store_relaxed(&role.message->received, 1 + load_from<uint64_t>(data));
}

bool can_miss_the_data(std::optional<sim::FenceScope> release,
                       std::optional<sim::FenceScope> acquire) {
  for (int round = 0; round < 64; ++round) {
    Pinned<Message> message;
    simSetDevice(1);
    launch(send, 1, 1, Role{&message.value, release});
    simSetDevice(0);
    launch(receive, 1, 1, Role{&message.value, acquire});
    for (const int ordinal : {1, 0}) {
      simSetDevice(ordinal);
      EXPECT_EQ(simDeviceSynchronize(), simSuccess);
    }
    if (message.value.received != 2) return true;
  }
  return false;
}

TEST(Memory, PassesAMessageOnlyWithBothFencesAtSystemScope) {
  using enum sim::FenceScope;
  EXPECT_FALSE(can_miss_the_data(kSystem, kSystem));
  EXPECT_TRUE(can_miss_the_data(std::nullopt, kSystem));
  EXPECT_TRUE(can_miss_the_data(kSystem, std::nullopt));
  EXPECT_TRUE(can_miss_the_data(kDevice, kSystem));
  EXPECT_TRUE(can_miss_the_data(kSystem, kDevice));
}

void note_order(std::vector<uint32_t>* const& order) {
  order->push_back(blockIdx.x * kThreads + threadIdx.x);
}

// test_machines.py compares what this prints under different seeds.
TEST(Threads, RunInChangingOrders) {
  std::set<std::vector<uint32_t>> orders;
  for (int round = 0; round < 8; ++round) {
    std::vector<uint32_t> order;
    ASSERT_EQ(launch(note_order, 4, kThreads, &order), simSuccess);
    ASSERT_EQ(simDeviceSynchronize(), simSuccess);
    std::cout << "first thread: " << order.front() << "\n";
    orders.insert(order);
  }
  EXPECT_GT(orders.size(), 4U);
}

}  // namespace
}  // namespace qr::gpu

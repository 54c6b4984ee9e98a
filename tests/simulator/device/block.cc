#include "tests/simulator/device/block.h"

#include <fmt/format.h>
#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <boost/context/fixedsize_stack.hpp>
#include <cstring>
#include <numeric>
#include <span>
#include <utility>

#include "proto/base/limits.h"

namespace qr::sim {

Position* running = nullptr;

namespace {

namespace context = boost::context;

// Not a multiple of a page, or all stacks would share a few sets of the CPU's cache.
constexpr size_t kStackBytes = 32 * kKiB + 320;

// At least twice the polls in one pass of a spin loop, so that a parked thread has seen all in
// vain.
constexpr uint32_t kPatience = 32;
// Enough for a spin loop to get to its look at the clock.
constexpr uint32_t kLongPatience = 8192;
constexpr auto kTimedWakeEvery = std::chrono::milliseconds(4);

// Shared memory starts as NaNs.
constexpr int kLitter = 0xff;

struct Pool {
  std::vector<Block*> all;
  std::vector<Block*> idle;
  Thread scheduler;  // stands for the device thread's own stack
  Thread* previous = nullptr;
};
Pool& pool = *new Pool;

void switch_to(Thread& next) {
  pool.previous = &Block::thread();
  running = &next;
  context::fiber from = std::move(next.fiber).resume();
  pool.previous->fiber = std::move(from);
}

bool has_changed(const Thread::Watch& watch) {
  auto* const words = reinterpret_cast<uint64_t*>(const_cast<std::byte*>(watch.address));
  return std::atomic_ref(words[0]).load() != watch.seen[0] ||
         (watch.size_bytes > sizeof *words && std::atomic_ref(words[1]).load() != watch.seen[1]);
}

}  // namespace

Block& Block::start(Gpu& gpu, const Launch& launch, dim3 index) {
  if (pool.idle.empty()) pool.idle.push_back(pool.all.emplace_back(new Block));
  Block& block = *pool.idle.back();
  pool.idle.pop_back();
  block.begin(gpu, launch, index);
  return block;
}

void Block::destroy_all() {
  const auto memory = AddressSpace::of_process().hold();
  for (const Block* const block : std::exchange(pool.all, {})) delete block;
  pool.idle.clear();
  malloc_trim(0);
}

void Block::forget_addresses() {
  for (Block* const block : pool.all) {
    block->gpu_->leftovers.write_back_all();
    block->cache_.clear();
    block->known_regions_ = {};
    // They wake, and look their flags up again.
    for (Thread* const thread : block->parked_) thread->watched.clear();
  }
}

void Block::begin(Gpu& gpu, const Launch& launch, dim3 index) {
  if (gpu_ != &gpu) known_regions_ = {};
  gpu_ = &gpu;
  launch_ = &launch;
  const uint32_t lanes = machine().lanes;
  unfinished_ = launch.threads();
  while (threads_.size() < unfinished_) add_thread();
  for (uint32_t number = 0; number < unfinished_; ++number) {
    Thread& thread = *by_number_[number];
    static_cast<Position&>(thread) = {{number % launch.block.x, number / launch.block.x},
                                      index,
                                      launch.block,
                                      launch.grid,
                                      number % lanes};
    thread.copies.clear();
  }
  team_sizes_ = {32, lanes, launch.block.x};
  for (size_t team = 0; team < meetings_.size(); ++team) {
    const size_t count = ceil_div(unfinished_, team_sizes_[team]);
    if (meetings_[team].size() < count) meetings_[team].resize(count);
  }
  shared_.reserve(machine().shared_bytes / sizeof(SharedLine));
  shared_used_bytes_ = 0;
  shared_variables_.clear();
  shared_variable(nullptr, launch.shared_bytes);

  delays_copies_ = one_in(gpu.random, 2);
  last_timed_wake_ = Clock::now();
  cache_.begin(gpu.number, gpu.leftovers, gpu.random);
  prefetch();
  make_ready(0, unfinished_);
}

void Block::add_thread() {
  Thread& added = threads_.emplace_back();
  added.block = this;
  added.number = by_number_.size();
  added.warp = added.number / machine().lanes;
  by_number_.push_back(&added);
  added.fiber = context::fiber(std::allocator_arg, context::fixedsize_stack(kStackBytes),
                               [this](context::fiber&& from) -> context::fiber {
                                 pool.previous->fiber = std::move(from);
                                 for (;;) {
                                   launch_->kernel(launch_->argument.data());
                                   --unfinished_;
                                   suspend();
                                 }
                               });
}

// Hardware may load a line at any time, so it can be stale though this kernel has not yet read it.
void Block::prefetch() {
  for (const std::byte* const address : cache_.first_loads()) {
    const Region* const region = AddressSpace::of_process().find(address);
    if (region == nullptr || region->is_private || !region->is_open_to(gpu_->number)) continue;
    cache_.prefetch(address, region->home);
  }
}

void Block::make_ready(uint32_t first, uint32_t count) {
  const uint32_t lanes = machine().lanes;
  std::array<uint32_t, 32> order{};
  const std::span warps(order.data(), ceil_div(count, lanes));
  std::iota(warps.begin(), warps.end(), 0);
  std::ranges::shuffle(warps, gpu_->random);
  for (const uint32_t warp : warps) {
    const auto begin = by_number_.begin() + first + warp * lanes;
    const auto added =
        ready_.insert(ready_.end(), begin, begin + std::min(lanes, count - warp * lanes));
    if (one_in(gpu_->random, 2)) std::reverse(added, ready_.end());
  }
}

Progress Block::take_turn() {
  bool has_worked = !ready_.empty();
  has_worked |= wake_pollers();
  run_ready_threads();
  if (!has_worked) has_worked = let_pollers_see_the_time();
  if (fault() != nullptr) return Progress::kStuck;
  if (unfinished_ == 0) {
    cache_.end();
    pool.idle.push_back(this);
    return Progress::kDone;
  }
  if (ready_.empty() && parked_.empty()) {
    raise_fault(gpu_->number,
                fmt::format("the threads of block {} wait for each other at different "
                            "barriers or cross-lane operations, with {} lanes",
                            by_number_[0]->block_index.x, machine().lanes));
  }
  has_worked |= cache_.drift();
  return has_worked ? Progress::kWorked : Progress::kStuck;
}

void Block::run_ready_threads() {
  is_pausing_ = false;
  running = &pool.scheduler;
  if (!ready_.empty()) suspend();
}

void Block::suspend() {
  Thread* next = &pool.scheduler;
  if (!ready_.empty() && !is_pausing_) {
    next = ready_.back();
    ready_.pop_back();
    next->watched.clear();
    next->patience = std::max(next->patience, kPatience);
  }
  if (next != running) switch_to(*next);
}

const Gathered& Block::meet(Team team, uint32_t value) {
  Thread& self = thread();
  const uint32_t size = team_sizes_[static_cast<size_t>(team)];
  const uint32_t which = self.number / size;
  const uint32_t position = (self.number - which * size) % 64;
  Meeting& meeting = meetings_[static_cast<size_t>(team)][which];
  Gathered& result = meeting.results[meeting.turn];
  if (meeting.arrived++ == 0) result.nonzero = 0;
  result.nonzero |= uint64_t{value != 0} << position;
  result.values[position] = value;
  if (meeting.arrived < size) {
    suspend();
    return result;
  }
  meeting.arrived = 0;
  meeting.turn ^= 1;
  if (team == Team::kRow) {
    make_ready(which * size, size);
    is_pausing_ = one_in(gpu_->random, 8);
    // A row that spins through barriers must not starve the other.
    if (is_pausing_) std::ranges::rotate(ready_, ready_.end() - size);
    suspend();
    return result;
  }
  for (uint32_t number = which * size; number < (which + 1) * size; ++number) {
    if (number != self.number) ready_.push_back(by_number_[number]);
  }
  return result;
}

void Block::note_poll(const Thread::Watch& watch) {
  Thread& self = thread();
  const auto known = std::ranges::find(self.watched, watch.address, &Thread::Watch::address);
  if (known != self.watched.end() && known->seen == watch.seen) {
    if (--self.patience == 0) park();
    return;
  }
  (known != self.watched.end() ? *known : self.watched.emplace_back()) = watch;
  self.patience = std::max(self.patience, kPatience);
}

void Block::note_clock_read() {
  Thread& self = thread();
  self.patience = std::min(self.patience, kPatience);
  // A thread that watches no flag waits for the time itself.
  if (self.watched.empty() && --self.patience == 0) park();
}

void Block::park() {
  parked_.push_back(&thread());
  suspend();
}

bool Block::wake_pollers() {
  bool has_news = false;
  std::erase_if(parked_, [&](Thread* thread) {
    if (!thread->watched.empty() && std::ranges::none_of(thread->watched, has_changed))
      return false;
    has_news |= !thread->watched.empty();
    ready_.push_back(thread);
    return true;
  });
  return has_news;
}

// A spin also ends at its deadline, or when the group fails. One thread spins on until it has
// looked, and the others follow only if that ended its wait.
bool Block::let_pollers_see_the_time() {
  if (Clock::now() - last_timed_wake_ < kTimedWakeEvery) return false;
  // In case a loop polls more flags than kPatience allows for.
  if (++timed_wakes_ % 64 == 0) {
    for (Thread* const thread : parked_) thread->watched.clear();
  }
  bool has_worked = false;
  while (!parked_.empty() && ready_.empty() && fault() == nullptr) {
    const auto first = std::ranges::min_element(parked_, {}, &Thread::number);
    Thread* const woken = *first;
    parked_.erase(first);
    woken->patience = kLongPatience;
    ready_.push_back(woken);
    run_ready_threads();
    if (std::ranges::find(parked_, woken) != parked_.end()) break;
    woken->patience = kPatience;
    has_worked = true;
  }
  if (!has_worked) last_timed_wake_ = Clock::now();
  return has_worked;
}

const Region& Block::region_of(const void* address, size_t size_bytes) {
  for (const Region& known : known_regions_) {
    if (known.holds(address, size_bytes)) return known;
  }
  const Region* const region = AddressSpace::of_process().find(address);
  if (region == nullptr || !region->holds(address, size_bytes) ||
      !region->is_open_to(gpu_->number)) {
    fail(fmt::format("touches {} bytes at {}, which this GPU has not mapped", size_bytes, address));
  }
  return known_regions_[region_misses_++ % known_regions_.size()] = *region;
}

void* Block::shared_variable(const void* key, size_t size_bytes) {
  for (const auto& [known, address] : shared_variables_) {
    if (known == key) return address;
  }
  const size_t first_line = shared_used_bytes_ / sizeof(SharedLine);
  shared_used_bytes_ += round_up(size_bytes, sizeof(SharedLine));
  if (shared_used_bytes_ > machine().shared_bytes)
    fail(fmt::format("needs {} bytes of shared memory", shared_used_bytes_));
  // Within the reserved room, so nothing moves.
  shared_.resize(shared_used_bytes_ / sizeof(SharedLine));
  std::memset(shared_.data() + first_line, kLitter, size_bytes);
  return shared_variables_.emplace_back(key, shared_.data() + first_line).second;
}

void Block::fail(const std::string& cause) {
  raise_fault(gpu_->number, fmt::format("thread {} of block {} {}", thread().number,
                                        thread().block_index.x, cause));
  switch_to(pool.scheduler);
  std::abort();  // it is never resumed
}

}  // namespace qr::sim

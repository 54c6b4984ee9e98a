#include "tests/simulator/device/cache.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <cstring>

namespace qr::sim {
namespace {

constexpr size_t kWordBytes = sizeof(uint64_t);

uint8_t dirty_bytes(const Line& line, size_t offset) {
  return line.dirty[offset / 64] >> offset % 64;
}

std::atomic_ref<uint64_t> word_at(const std::byte* address) {
  return std::atomic_ref(*reinterpret_cast<uint64_t*>(const_cast<std::byte*>(address)));
}

}  // namespace

// An aligned 64-bit word is indivisible, and nothing larger is.
void Line::write_back() {
  for (size_t at = 0; at < kBytes; at += kWordBytes) {
    const uint8_t bytes = dirty_bytes(*this, at);
    if (bytes == 0xff) {
      uint64_t word = 0;
      std::memcpy(&word, &data[at], kWordBytes);
      word_at(address + at).store(word, std::memory_order_release);
      continue;
    }
    for (size_t i = 0; bytes >> i != 0; ++i) {
      if ((bytes >> i & 1) != 0)
        std::atomic_ref(address[at + i]).store(data[at + i], std::memory_order_release);
    }
  }
  dirty = {};
  has_flags = false;
}

void Line::read(size_t offset, size_t size_bytes, std::byte* to) const {
  for (size_t at = offset; at < offset + size_bytes; at += kWordBytes, to += kWordBytes) {
    auto word = std::bit_cast<std::array<std::byte, kWordBytes>>(
        word_at(address + at).load(std::memory_order_acquire));
    const uint8_t bytes = dirty_bytes(*this, at);
    for (size_t i = 0; bytes >> i != 0; ++i) {
      if ((bytes >> i & 1) != 0) word[i] = data[at + i];
    }
    std::memcpy(to, word.data(), kWordBytes);
  }
}

void Leftovers::add(Line& line) {
  constexpr size_t kMostLines = 4;
  write_back(line.address);
  if (lines_.size() == kMostLines) write_back(lines_.front().address);
  lines_.push_back(line);
  line.dirty = {};
}

void Leftovers::write_back(const std::byte* address) {
  const auto found = std::ranges::find(lines_, address, &Line::address);
  if (found == lines_.end()) return;
  found->write_back();
  lines_.erase(found);
}

void Leftovers::write_back_all() {
  for (Line& line : lines_) line.write_back();
  lines_.clear();
}

void Cache::begin(int gpu, Leftovers& leftovers, Random& random) {
  // Another GPU may not have these lines mapped.
  if (gpu != gpu_) clear();
  gpu_ = gpu;
  leftovers_ = &leftovers;
  random_ = &random;
  loads_ = 0;
  acquire(FenceScope::kSystem);
}

void Cache::end() {
  for (uint32_t warp = 0; warp < stored_.size(); ++warp) {
    if (stored_[warp].empty()) continue;
    Line& kept = *stored_[warp][(*random_)() % stored_[warp].size()];
    if (kept.is_dirty() && !kept.has_flags && one_in(*random_, 2)) leftovers_->add(kept);
    write_back(warp, [](const Line&) { return true; });
  }
}

Line& Cache::add(const std::byte* address, int home) {
  Line& line = slot_of(address);
  if (line.is_dirty()) line.write_back();
  line.address = line_of(address);
  line.home = static_cast<uint8_t>(home);
  line.epoch = 0;
  return line;
}

void Cache::fetch(Line& line) {
  leftovers_->write_back(line.address);
  line.read(0, Line::kBytes, line.data.data());
  line.epoch = epoch_of(line);
}

void Cache::prefetch(const std::byte* address, int home) { fetch(add(address, home)); }

const std::byte* Cache::load(Line& line, const std::byte* address) {
  if (line.epoch != epoch_of(line)) {
    fetch(line);
    if (loads_ < first_loads_.size()) first_loads_[loads_++] = line.address;
  }
  return &line.data[address - line.address];
}

std::byte* Cache::store(Line& line, std::byte* address, size_t size_bytes, uint32_t warp,
                        bool is_flag) {
  // An earlier kernel's store must not arrive after this one.
  if (!line.is_dirty()) leftovers_->write_back(line.address);
  if ((line.warps >> warp & 1) == 0) stored_[warp].push_back(&line);
  line.warps |= 1U << warp;
  line.has_flags |= is_flag;
  const size_t offset = address - line.address;
  line.dirty[offset / 64] |= ~uint64_t{0} >> (64 - size_bytes) << offset % 64;
  return &line.data[offset];
}

void Cache::poll(const std::byte* address, size_t size_bytes, std::byte* to) {
  leftovers_->write_back(line_of(address));
  if (const Line* const line = find(address))
    return line->read(address - line->address, size_bytes, to);
  for (size_t at = 0; at < size_bytes; at += kWordBytes) {
    const uint64_t word = word_at(address + at).load(std::memory_order_acquire);
    std::memcpy(to + at, &word, kWordBytes);
  }
}

void Cache::acquire(FenceScope scope) {
  ++near_epoch_;
  if (scope == FenceScope::kSystem) ++far_epoch_;
}

template <class Choose>
void Cache::write_back(uint32_t warp, Choose choose) {
  std::erase_if(stored_[warp], [&](Line* line) {
    if (line->is_dirty() && !choose(*line)) return false;
    if (line->is_dirty()) line->write_back();
    line->warps &= ~(1U << warp);
    return true;
  });
}

void Cache::release(FenceScope scope) {
  for (uint32_t warp = 1; warp < stored_.size(); ++warp) {
    if (!stored_[warp].empty()) release_warp(warp, scope);
  }
  release_warp(0, scope);
}

void Cache::release_warp(uint32_t warp, FenceScope scope) {
  if (scope == FenceScope::kSystem) leftovers_->write_back_all();
  write_back(warp,
             [&](const Line& line) { return scope == FenceScope::kSystem || line.home == gpu_; });
}

bool Cache::drift() {
  const bool with_data = one_in(*random_, 2);
  const bool only_some = one_in(*random_, 4);
  const uint32_t first = (*random_)();
  bool had_flags = false;
  for (uint32_t i = 0; i < stored_.size(); ++i) {
    write_back((first + i) % stored_.size(), [&](const Line& line) {
      had_flags |= line.has_flags;
      return (line.has_flags || with_data) && (!only_some || one_in(*random_, 2));
    });
  }
  return had_flags;
}

void Cache::clear() {
  for (uint32_t warp = 0; warp < stored_.size(); ++warp)
    write_back(warp, [](const Line&) { return true; });
  for (Line& line : lines_) line.address = nullptr;
}

}  // namespace qr::sim

// One rank's ends of the FIFOs in proto/shared/cpu_staging.h. Nothing here waits.
#pragma once

#include <bit>
#include <span>
#include <vector>

#include "kernels/cpu/lines.h"
#include "proto/base/host_memory.h"
#include "proto/shared/control_block.h"
#include "proto/shared/staging.h"

namespace qr::cpu {

// Calls `body(rank)` for the ranks of a set in rising order, starting above `after` and wrapping.
template <class Body>
[[gnu::always_inline]] inline void each_rank(RankSet ranks, int after, Body body) {
  for (RankSet left = std::rotr(ranks, after + 1); left != 0; left &= left - 1)
    body((std::countr_zero(left) + after + 1) % kMaxRanks);
}

template <class Body>
[[gnu::always_inline]] inline void each_rank(RankSet ranks, Body body) {
  each_rank(ranks, -1, body);
}

// In a message's tag, it tells an eager call's from a handshake.
inline constexpr uint32_t kEagerTag = 2;

// Where a FIFO lies, and how many messages have passed this end of it.
class FifoEnd {
 public:
  FifoEnd(FifoEntry* messages, std::byte* slots, uint32_t slot_bytes)
      : messages_(messages), slots_(slots), slot_bytes_(slot_bytes) {}

  uint32_t slot_bytes() const { return slot_bytes_; }
  FifoEntry& next() const { return messages_[count_ % kFifoDepth]; }
  // Where the next message's data lies, if it has this size.
  std::byte* data(size_t size_bytes) const {
    return size_bytes <= sizeof FifoEntry::data ? next().data : slot(count_);
  }

 protected:
  // Never 0, which is what new memory holds.
  uint32_t next_flag() const { return static_cast<uint32_t>(2 * count_ + 1); }

  std::byte* slot(uint64_t message) const { return slots_ + message % kFifoDepth * slot_bytes_; }
  const FifoEntry& after_next() const { return messages_[(count_ + 1) % kFifoDepth]; }

  uint64_t count_ = 0;

 private:
  FifoEntry* messages_;
  std::byte* slots_;
  uint32_t slot_bytes_;
};

class FifoReader : public FifoEnd {
 public:
  FifoReader(FifoEnd end, uint64_t& taken, Doorbell& writer)
      : FifoEnd(end), taken_(&taken), writer_(&writer) {}

  // Pairs with the release in FifoWriter::post: a message is whole before its flag.
  bool has_next() const { return load_acquire(next().flag) == next_flag(); }

  // While one of several messages is read, the next one's flag can be on its way.
  void look_ahead() const { fetch_to_read(reinterpret_cast<const std::byte*>(&after_next())); }

  // Ends the reading of a message.
  void take() {
    // Pairs with the acquire in FifoWriter::behind: the writer reuses nothing that is being read.
    store_release(*taken_, ++count_);
    tap_doorbell(*writer_);
  }
  // The same for a handshake, whose writer learns it from the next handshake.
  void pass() { ++count_; }

 private:
  uint64_t* taken_;
  Doorbell* writer_;
};

class FifoWriter : public FifoEnd {
 public:
  struct Reader {
    int rank;
    uint64_t* taken;
    Doorbell* doorbell;
  };

  FifoWriter(FifoEnd end, std::vector<Reader> readers)
      : FifoEnd(end), readers_(std::move(readers)) {}

  // The readers that have yet to make room for the next message.
  RankSet blockers() { return count_ - taken_by_all_ < kFifoDepth ? 0 : behind(kFifoDepth - 1); }
  // The readers that have yet to take the last one.
  RankSet unread_by() { return behind(0); }

  void post(uint32_t tag, uint64_t value) {
    FifoEntry& message = next();
    message.tag = tag;
    message.value = value;
    store_release(message.flag, next_flag());
    ++count_;
  }
  // After a call's only message, with this much data. It shortens the trips of this one and the
  // next, if that is like it: see lines.h.
  void speed_up(size_t size_bytes) const {
    constexpr size_t kMostBytes = 2 * kKiB;
    if (size_bytes <= sizeof FifoEntry::data) return;
    for (size_t at = 0; at < std::min(size_bytes, kMostBytes); at += kCacheLineBytes) {
      hand_over(slot(count_ - 1) + at);
      fetch_to_write(slot(count_) + at);
    }
  }
  void wake_readers() const {
    for (const Reader& reader : readers_) tap_doorbell(*reader.doorbell);
  }

  // After a handshake: every reader has entered this call, and so is done with earlier messages.
  void note_handshake() { taken_by_all_ = count_ - 1; }

 private:
  // The readers that have more than this many messages left to take.
  RankSet behind(uint64_t most) {
    RankSet ranks = 0;
    uint64_t least = count_;
    for (const Reader& reader : readers_) {
      const uint64_t taken = std::max(load_acquire(*reader.taken), taken_by_all_);
      least = std::min(least, taken);
      ranks |= RankSet{count_ - taken > most} << reader.rank;
    }
    taken_by_all_ = least;
    return ranks;
  }

  std::vector<Reader> readers_;
  uint64_t taken_by_all_ = 0;
};

// All are indexed by rank.
struct Fifos {
  Fifos(const Plan& plan, std::span<const Mapping> staging, const ControlBlock& control);

  std::vector<CpuFlags*> flags;
  std::vector<FifoWriter> to;          // the rank's own index has its FIFO to all
  std::vector<FifoReader> from;        // each peer's FIFO to this rank
  std::vector<FifoReader> broadcasts;  // each peer's FIFO to all
};

// The ranks of a set whose FIFO is empty. It has no branch on a flag, so the cache misses overlap.
inline RankSet silent(std::span<const FifoReader> readers, RankSet ranks) {
  RankSet empty = 0;
  each_rank(ranks, [&](int rank) { empty |= RankSet{!readers[rank].has_next()} << rank; });
  return empty;
}

}  // namespace qr::cpu

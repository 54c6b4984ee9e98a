#include <cstring>

#include "kernels/cpu/eager.h"

namespace qr::cpu {
namespace {

// In a tag: the message holds no data, but the RemoteBytes from which its readers copy the share.
// That saves a copy, and costs the sender a wait for them.
constexpr uint32_t kLent = 1;
// From these sizes on that pays: for a share in the host heap, and by cross-memory attach.
constexpr uint64_t kLeastMappedBytes = 8 * kKiB;
constexpr uint64_t kLeastAttachedBytes = 32 * kKiB;

// A rank copies its own share while it would otherwise wait, this much at a time.
constexpr uint64_t kOwnPieceBytes = 16 * kKiB;

class Exchange {
 public:
  Exchange(const EagerCall& call, PeerMemory& peer_memory)
      : call_(call),
        task_(call.task),
        rank_(call.control.rank()),
        peer_memory_(peer_memory),
        readers_(task_.is_same_for_all ? call.fifos.broadcasts : call.fifos.from),
        writes_(writes_for(task_.out_bytes)),
        sending_(task_.to & ~only(rank_)),
        receiving_(task_.from & ~only(rank_)) {
    if (task_.is_same_for_all && sending_ != 0) sending_ = only(rank_);
    each_rank(sending_, [&](int peer) { sent_[peer] = 0; });
    each_rank(receiving_, [&](int peer) { received_[peer] = 0; });
    if ((task_.to & task_.from & only(rank_)) != 0) take_own_share();
  }

  Result<> run() {
    while ((sending_ | receiving_) != 0 && !failure_) {
      if (move_on()) continue;
      if (own_copied_ < own_bytes_) {
        copy_own(kOwnPieceBytes);
      } else {
        QR_TRY(call_.control.await([&] { return blockers(); }, call_.wait()));
      }
    }
    if (failure_) return *failure_;
    copy_own(own_bytes_);
    // A peer that has failed may already have reused the memory that it lent.
    if (has_borrowed_) {
      std::atomic_thread_fence(std::memory_order_acquire);
      QR_TRY(call_.control.status());
    }
    if (wrong_size_) return *wrong_size_;
    return Ok{};
  }

 private:
  void take_own_share() {
    const EagerTask::Bytes& own = task_.sends[rank_];
    if (has_size(rank_, own.size_bytes) && own.data != task_.receives[rank_].data)
      own_bytes_ = own.size_bytes;
  }

  void copy_own(uint64_t most_bytes) {
    const uint64_t size = std::min(most_bytes, own_bytes_ - own_copied_);
    if (size == 0) return;
    cpu::copy(task_.receives[rank_].data + own_copied_, task_.sends[rank_].data + own_copied_, size,
              writes_);
    own_copied_ += size;
  }

  bool has_size(int peer, uint64_t size_bytes) {
    const uint64_t expected = task_.receives[peer].size_bytes;
    const bool suits = task_.allows_short ? size_bytes <= expected : size_bytes == expected;
    if (!suits && !wrong_size_) wrong_size_ = call_.wrong_size(peer, size_bytes, expected);
    return suits;
  }

  // Moves one message in each FIFO that can. Returns whether any could.
  bool move_on() {
    bool has_moved = false;
    each_rank(sending_, rank_, [&](int peer) {
      if (blockers_of(peer) != 0) return;
      send(peer);
      has_moved = true;
    });
    const RankSet arrived = receiving_ & ~silent(readers_, receiving_);
    each_rank(arrived, rank_, [&](int peer) { receive(peer); });
    return has_moved || arrived != 0;
  }

  RankSet blockers_of(int peer) const {
    FifoWriter& fifo = call_.fifos.to[peer];
    return (lending_ & only(peer)) != 0 ? fifo.unread_by() : fifo.blockers();
  }

  // Empty as soon as any FIFO can move on.
  RankSet blockers() const {
    RankSet all = silent(readers_, receiving_);
    bool can_move = all != receiving_;
    each_rank(sending_, [&](int peer) {
      const RankSet some = blockers_of(peer);
      can_move |= some == 0;
      all |= some;
    });
    return can_move ? 0 : all;
  }

  void send(int peer) {
    if ((lending_ & only(peer)) != 0) {
      sending_ ^= only(peer);
      return;
    }
    FifoWriter& fifo = call_.fifos.to[peer];
    const auto [data, size_bytes] = task_.sends[peer];
    if (sent_[peer] == 0 && size_bytes >= kLeastMappedBytes && lend(fifo, data, size_bytes)) {
      lending_ |= only(peer);
    } else {
      const size_t size = std::min<uint64_t>(size_bytes - sent_[peer], fifo.slot_bytes());
      cpu::copy(fifo.data(size), data + sent_[peer], size);
      fifo.post(call_.tag, size_bytes);
      if (size == size_bytes) fifo.speed_up(size);
      if ((sent_[peer] += size) == size_bytes) sending_ ^= only(peer);
      // The rank's own share is the same bytes, which are now in the cache.
      if (task_.is_same_for_all) copy_own(size);
    }
    fifo.wake_readers();
  }

  bool lend(FifoWriter& fifo, const std::byte* data, uint64_t size_bytes) const {
    // A gather's root reads one share at a time, and the later lenders would wait for all that.
    if (task_.call.collective == Collective::kGather && call_.control.world() > 2 &&
        size_bytes <= kFifoDepth * fifo.slot_bytes()) {
      return false;
    }
    const RemoteBytes bytes = host_heap::locate(data, size_bytes);
    // Several readers would contend for the same pages in the kernel, and staging costs them only
    // one more copy in all.
    const bool has_one_reader = !task_.is_same_for_all || call_.control.world() == 2;
    // A scatter's root would copy its shares one by one, while its peers read theirs at once.
    const int copies =
        task_.call.collective == Collective::kScatter ? call_.control.world() - 1 : 1;
    const bool attaches =
        has_one_reader && size_bytes >= kLeastAttachedBytes && peer_memory_.should_attach(copies);
    if (!attaches && !(peer_memory_.can_map() && bytes.is_in_heap())) return false;
    std::memcpy(fifo.data(sizeof bytes), &bytes, sizeof bytes);
    fifo.post(call_.tag | kLent, size_bytes);
    return true;
  }

  // A share of the wrong size is taken and dropped, so that later calls find their own messages.
  void receive(int peer) {
    FifoReader& fifo = readers_[peer];
    const FifoEntry& message = fifo.next();
    if ((message.tag & ~kLent) != call_.tag) {
      failure_ = call_.control.raise_mismatch(peer, call_.number);
      return;
    }
    const uint64_t size_bytes = message.value;
    const bool is_wanted = has_size(peer, size_bytes);
    std::byte* const to = task_.receives[peer].data;
    uint64_t size = size_bytes - received_[peer];
    if ((message.tag & kLent) != 0) {
      if (is_wanted) borrow(peer, message, {to, size_bytes});
      // The lender must not take a failed copy for a finished one.
      if (failure_) return;
    } else {
      if (size > fifo.slot_bytes()) fifo.look_ahead();
      size = std::min<uint64_t>(size, fifo.slot_bytes());
      if (is_wanted) cpu::copy(to + received_[peer], fifo.data(size), size, writes_);
    }
    fifo.take();
    if ((received_[peer] += size) == size_bytes) receiving_ ^= only(peer);
  }

  void borrow(int peer, const FifoEntry& message, std::span<std::byte> to) {
    RemoteBytes bytes{};
    std::memcpy(&bytes, message.data, sizeof bytes);
    has_borrowed_ = true;
    const Result<> read = peer_memory_.read(peer, bytes, to, writes_);
    if (!read)
      failure_ =
          call_.control.raise(make_failure(read.error().status, only(peer), read.error().message));
  }

  const EagerCall& call_;
  const EagerTask& task_;
  const int rank_;
  PeerMemory& peer_memory_;
  const std::span<FifoReader> readers_;
  const Writes writes_;

  // The FIFOs that are not done, as indices of Fifos::to and of `readers_`.
  RankSet sending_;
  RankSet receiving_;
  RankSet lending_ = 0;
  // Bytes so far. Only the entries of those FIFOs are set.
  std::array<uint64_t, kMaxRanks> sent_;
  std::array<uint64_t, kMaxRanks> received_;
  uint64_t own_bytes_ = 0;
  uint64_t own_copied_ = 0;
  bool has_borrowed_ = false;
  std::optional<Error> failure_;
  std::optional<Error> wrong_size_;
};

}  // namespace

Result<> copy_eagerly(const EagerCall& call, PeerMemory& peer_memory) {
  return Exchange(call, peer_memory).run();
}

}  // namespace qr::cpu

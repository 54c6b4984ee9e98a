#include "client/adapters/python/native/pools.h"

#include <array>
#include <map>
#include <mutex>
#include <utility>

namespace qr::python {
namespace {

constexpr size_t kPieceAlignment = 512;

class Arena {
 public:
  bool open(const std::shared_ptr<void>& buffer, size_t size_bytes) {
    const std::scoped_lock lock(mutex_);
    if (buffer_) return false;
    buffer_ = buffer;
    size_bytes_ = size_bytes;
    is_open_ = true;
    return true;
  }

  // The first gap that is large enough. Null tells PyTorch that the pool is out of memory.
  void* allocate(size_t size_bytes) {
    const std::scoped_lock lock(mutex_);
    if (!is_open_ || size_bytes == 0 || size_bytes > size_bytes_) return nullptr;
    size_bytes += -size_bytes % kPieceAlignment;
    size_t start = 0;
    for (const auto& [offset, taken] : pieces_) {
      if (offset - start >= size_bytes) break;
      start = offset + taken;
    }
    if (size_bytes > size_bytes_ - start) return nullptr;
    pieces_[start] = size_bytes;
    return base() + start;
  }

  void free(void* piece) {
    change([&] { pieces_.erase(static_cast<std::byte*>(piece) - base()); });
  }
  void close() {
    change([&] { is_open_ = false; });
  }

 private:
  std::byte* base() const { return static_cast<std::byte*>(buffer_.get()); }

  template <class Change>
  void change(Change make) {
    std::shared_ptr<void> unused;  // dropped after the lock
    const std::scoped_lock lock(mutex_);
    make();
    if (!is_open_ && pieces_.empty()) unused = std::move(buffer_);
  }

  std::mutex mutex_;
  std::shared_ptr<void> buffer_;
  size_t size_bytes_ = 0;
  bool is_open_ = false;
  std::map<size_t, size_t> pieces_;  // sizes, by offset
};

// Never destroyed, since PyTorch frees its memory late in the process's exit.
Arena& arena(size_t number) {
  static auto* const all = new std::array<Arena, kMostPools>;
  return (*all)[number];
}

template <size_t... kNumbers>
constexpr auto functions_of(std::index_sequence<kNumbers...>) {
  return std::array{PoolFunctions{
      [](size_t size_bytes, int, void*) { return arena(kNumbers).allocate(size_bytes); },
      [](void* piece, size_t, int, void*) { arena(kNumbers).free(piece); }}...};
}

}  // namespace

std::optional<Pool> open_pool(const std::shared_ptr<void>& buffer, size_t size_bytes) {
  static constexpr auto kFunctions = functions_of(std::make_index_sequence<kMostPools>());
  for (size_t number = 0; number < kMostPools; ++number) {
    if (!arena(number).open(buffer, size_bytes)) continue;
    return Pool{kFunctions[number],
                std::shared_ptr<Arena>(&arena(number), [](Arena* held) { held->close(); })};
  }
  return std::nullopt;
}

}  // namespace qr::python

// Allocators that cut a group buffer into pieces, for PyTorch's memory pools. All pieces lie in one
// buffer, so allocating is not collective, and ranks need not pick the same piece.
#pragma once

#include <memory>
#include <optional>

namespace qr::python {

// With the signatures of PyTorch's pluggable allocator. Neither takes the GIL.
struct PoolFunctions {
  void* (*allocate)(size_t size_bytes, int ordinal, void* stream);
  void (*free)(void* piece, size_t size_bytes, int ordinal, void* stream);
};

struct Pool {
  PoolFunctions functions;
  // The buffer is held while this or any piece lives.
  std::shared_ptr<void> lease;
};

// The functions get no argument that could tell pools apart, so each pool needs a pair of its own.
inline constexpr size_t kMostPools = 64;

// Empty if kMostPools are in use.
std::optional<Pool> open_pool(const std::shared_ptr<void>& buffer, size_t size_bytes);

}  // namespace qr::python

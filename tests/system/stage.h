// For tests of calls with several inputs and outputs. Every rank gets every input over MPI, and so
// judges its own result.
#pragma once

#include <random>

#include "tests/system/fixture.h"

namespace qr::test {

// Plain memory and two group buffers.
enum class Home : uint8_t { kPlain, kFirstBuffer, kSecondBuffer };

// Values on the device, between guard bytes.
struct Placed {
  std::byte* data;
  qr_dtype dtype;
  size_t count;

  // Fails the test if a guard has changed.
  Array read() const;
};

class Stage {
 public:
  Stage(qreduce::Communicator comm, size_t size_bytes);

  const qreduce::Communicator& comm() const { return comm_; }
  Stream stream() const { return stream_.get(); }

  // It stays until the first put() after a run(). `skew` is in values, from an aligned address.
  Placed put(const Array& values, size_t skew = 0, Home home = Home::kPlain);
  // Throws if the call fails.
  void run(const qr_call& call);

 private:
  qreduce::Communicator comm_;
  std::shared_ptr<void> stream_;
  size_t size_bytes_;
  Memory plain_;
  std::array<qreduce::Buffer, 2> buffers_;
  size_t used_ = 0;
};

// By rank.
std::vector<Array> inputs_of_all(qr_dtype dtype, size_t count, uint64_t seed,
                                 Kind kind = Kind::kNormal);
std::vector<Array> slices_of(const std::vector<Array>& arrays, size_t first, size_t count);

// Something that no call would write.
Array blank(qr_dtype dtype, size_t count);

bool is_same_on_all_ranks(const Array& values);

// The same choices on every rank.
class Dice {
 public:
  explicit Dice(uint64_t seed) : random_(seed) {}

  size_t below(size_t end) { return random_() % end; }
  bool one_in(size_t number) { return below(number) == 0; }
  template <class T, size_t kSize>
  T of(const std::array<T, kSize>& choices) {
    return choices[below(kSize)];
  }
  // Up to 2^bits, small ones as often as large, and half of them multiples of 8.
  size_t count(size_t bits) {
    const size_t any = below(size_t{2} << below(bits));
    return one_in(2) ? any : any / 8 * 8;
  }
  // The exception: mostly 0, and else different on each rank.
  size_t skew() { return one_in(4) ? (below(9) + mpi_rank()) % 9 : 0; }

 private:
  std::mt19937_64 random_;
};

}  // namespace qr::test

// Seeded sequences of every kind of CPU call, each checked against the reference.
#pragma once

#include "qreduce.hpp"

namespace qr::test {

// All ranks pass the same numbers. No rank's buffer is much larger than `most_bytes`.
void make_random_calls(const qreduce::Communicator& comm, uint64_t seed, int calls,
                       size_t most_bytes);

}  // namespace qr::test

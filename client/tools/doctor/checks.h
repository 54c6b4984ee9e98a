// The checks that the doctor runs on GPUs. Each returns this rank's lines, or throws.
#pragma once

#include <string>

#include "qreduce.hpp"

namespace qr::client {

// Where one rank of a check stands.
struct Seat {
  std::string group;
  int rank;
  int world;
  qr_comm_options options;
};

// Runs each protocol between each pair of ranks, with data that changes in every call. Answers with
// the link of each pair in which this rank is the lower.
std::string check_ordering(const Seat& seat);

// Times a few all-reduces beside NCCL's or RCCL's, and checks both results. Rank 0 answers.
std::string compare_with_nccl(const Seat& seat);

}  // namespace qr::client

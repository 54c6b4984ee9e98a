// The checks that the doctor runs on GPUs. Each returns this rank's lines, or throws.
#pragma once

#include <string>

#include "qreduce.hpp"

namespace qr::client {

// What one rank of a check needs to join its group.
struct Seat {
  std::string group;
  int rank;
  int world;
  qr_comm_options options;
};

// Runs each protocol between each pair of ranks, with data that changes in every call. Returns one
// line, the link's name, for each pair in which this rank is the lower.
std::string check_ordering(const Seat& seat);

// Times a few all-reduces against NCCL or RCCL, and checks both results. Only rank 0 returns lines.
std::string compare_with_nccl(const Seat& seat);

}  // namespace qr::client

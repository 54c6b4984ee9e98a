// Finds the fastest Tuning for one kind of group, given a way to time calls.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "proto/wire/trial.h"

namespace qr::cli {

struct Timed {
  Tuning granted;  // the daemon may give fewer blocks than were asked for
  std::vector<double> times_us;
};

using Timer = std::function<Result<Timed>(const Tuning& tuning, std::span<const Trial> trials)>;

struct Found {
  Tuning tuning;
  // Speed-up over the starting tuning, across exact calls of every size.
  double mean_gain;
  double largest_gain;
};

// The most times that search() calls its timer.
inline constexpr int kSearchSteps = 20;

Result<Found> search(const Tuning& start, const Timer& timer);

}  // namespace qr::cli

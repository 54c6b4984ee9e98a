// The daemon's log: lines of key=value pairs, on standard error.
#pragma once

namespace qr::daemon {

// While a Log exists, a background thread does the writing, so a stalled reader blocks no group.
class Log {
 public:
  // For the journal, lines start with a priority and have no timestamp, since it adds its own.
  explicit Log(bool is_for_journal);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();
};

}  // namespace qr::daemon

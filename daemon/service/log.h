// The daemon's log: lines of key=value pairs, on standard error.
#pragma once

namespace qr::daemon {

// While it lives a thread does the writing, so that a reader who stalls holds up no group.
class Log {
 public:
  // The journal takes a line's priority from its start, and adds the time itself.
  explicit Log(bool is_for_journal);
  Log(const Log&) = delete;
  Log& operator=(const Log&) = delete;
  ~Log();
};

}  // namespace qr::daemon

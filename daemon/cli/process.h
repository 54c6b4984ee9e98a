// Starting programs, with no shell in between.
#pragma once

#include <sys/types.h>

#include <filesystem>
#include <string>
#include <vector>

#include "proto/base/result.h"

namespace qr::cli {

enum class Terminal : uint8_t {
  kShared,    // the child gets the terminal's signals
  kDetached,  // it gets none, so it can outlast a job that handles Ctrl-C
};

// The child has no signal blocked, and gets SIGTERM if this process dies. If the program cannot be
// run, the child says so and exits with 127 or 126, as under a shell.
Result<pid_t> spawn(const std::vector<std::string>& command, Terminal terminal);

// Sets an environment variable for children spawned later. Call it before any thread starts.
Result<> set_variable(const char* name, const std::string& value);

// The program of this name in the same folder as this one.
std::filesystem::path sibling_program(const char* name);

// The library of this name in this installation.
std::filesystem::path own_library(const char* name);

// A wait status as a shell reports it.
int exit_code(int wait_status);

// Reaps a child, and returns its exit_code().
Result<int> wait_for_exit(pid_t child);

}  // namespace qr::cli

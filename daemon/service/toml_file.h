#pragma once

#include <toml++/toml.h>

#include <filesystem>
#include <fstream>

#include "proto/base/error.h"
#include "proto/wire/names.h"

namespace qr::daemon {

inline Result<toml::table> read_toml(const std::filesystem::path& path) {
  if (std::error_code ignored; std::filesystem::is_directory(path, ignored)) {
    return error(Status::kInvalidArgument, "it is a folder");
  }
  std::ifstream file(path, std::ios::binary);
  if (!file) return os_error(Status::kInvalidArgument, "cannot read it");
  try {
    return toml::parse(file);
  } catch (const toml::parse_error& failure) {
    const auto line = failure.source().begin.line;
    return error(Status::kInvalidArgument, "{}{}", printable(failure.description()),
                 line != 0 ? fmt::format(" (line {}; it must be TOML, in UTF-8)", line) : "");
  }
}

}  // namespace qr::daemon

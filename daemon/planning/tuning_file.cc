#include "daemon/planning/tuning_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <sstream>

#include "daemon/service/toml_file.h"
#include "proto/base/error.h"
#include "proto/base/fd.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

constexpr int64_t kFormat = 1;

// The keys of one [[setting]].
template <class SettingType, class TuningType, class Visit>
void each_field(SettingType& setting, TuningType& tuning, Visit visit) {
  visit("backend", setting.backend);
  visit("model", setting.model);
  visit("executor", setting.executor);
  visit("link", setting.link);
  visit("world", setting.world);
  visit("ranks_per_gpu", setting.ranks_per_gpu);
  visit("blocks", tuning.blocks);
  visit("direct_blocks", tuning.direct_blocks);
  visit("share_bytes", tuning.share_bytes);
  visit("one_shot_words_max_bytes", tuning.one_shot_words_max_bytes);
  visit("two_shot_words_max_bytes", tuning.two_shot_words_max_bytes);
  visit("one_shot_tiles_max_bytes", tuning.one_shot_tiles_max_bytes);
  visit("direct_min_bytes", tuning.direct_min_bytes);
  visit("codec_min_bytes", tuning.codec_min_bytes);
}

template <class T>
Result<T> read_field(const toml::table& entry, const char* key) {
  if constexpr (std::is_integral_v<T>) {
    if (const auto number = entry[key].value<T>(); number && entry[key].is_integer())
      return *number;
    return error(Status::kInvalidArgument, "{} must be given, as a whole number from 0", key);
  } else {
    const auto text = entry[key].value_exact<std::string>();
    if (!text) return error(Status::kInvalidArgument, "{} must be given, in quotes", key);
    if constexpr (std::is_enum_v<T>) {
      const T value = QR_TRY(parse<T>(*text, key));
      if (value != T::kAuto) return value;
      return error(Status::kInvalidArgument, "{} must be named, not auto", key);
    } else {
      return *text;
    }
  }
}

Result<> refuse_other_keys(const toml::table& rest) {
  if (rest.empty()) return Ok{};
  return error(Status::kInvalidArgument, "unknown key {}", in_quotes(rest.begin()->first.str()));
}

Result<> add_entry(const toml::table& entry, TuningTable& table) {
  Setting setting{};
  Tuning tuning{};
  toml::table rest = entry;
  Result<> outcome = Ok{};
  each_field(setting, tuning, [&]<class T>(const char* key, T& field) {
    const Result<T> value = read_field<T>(entry, key);
    if (value) field = *value;
    if (!value && outcome) outcome = value.error();
    rest.erase(key);
  });
  QR_TRY(refuse_other_keys(rest));
  QR_TRY(outcome);
  QR_TRY(validate(tuning));
  if (table.emplace(setting, tuning).second) return Ok{};
  return error(Status::kInvalidArgument, "an earlier setting is for the same group");
}

Result<TuningTable> read_table(const toml::table& file) {
  if (const uint32_t format = QR_TRY(read_field<uint32_t>(file, "format")); format != kFormat) {
    return error(Status::kVersionMismatch, "it has format {}, and qreduce {} reads format {}",
                 format, QR_RELEASE, kFormat);
  }
  toml::table rest = file;
  rest.erase("format");
  rest.erase("setting");
  QR_TRY(refuse_other_keys(rest));

  TuningTable table;
  if (!file.contains("setting")) return table;
  if (!file["setting"].is_array_of_tables()) {
    return error(Status::kInvalidArgument, "each setting must begin with [[setting]]");
  }
  for (const toml::node& entry : *file["setting"].as_array()) {
    if (const Result<> added = add_entry(*entry.as_table(), table); !added) {
      return error(added.error().status, "the setting at line {}: {}", entry.source().begin.line,
                   added.error().message);
    }
  }
  return table;
}

std::string to_toml(const TuningTable& table) {
  std::ostringstream out;
  out << "# Written by `qreduce tune`.\nformat = " << kFormat << '\n';
  for (const auto& [setting, tuning] : table) {
    out << "\n[[setting]]\n";
    each_field(setting, tuning, [&]<class T>(const char* key, const T& field) {
      if constexpr (std::is_enum_v<T>) {
        out << toml::table{{key, name(field)}} << '\n';
      } else if constexpr (std::is_integral_v<T>) {
        out << toml::table{{key, static_cast<int64_t>(field)}} << '\n';
      } else {
        out << toml::table{{key, field}} << '\n';
      }
    });
  }
  return out.str();
}

// On false, errno says why.
bool write_durably(const std::string& path, std::string_view text) {
  Fd file(open(path.c_str(), O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, 0666));
  while (file && !text.empty()) {
    const ssize_t written = write(file.get(), text.data(), text.size());
    if (written < 0) return false;
    text.remove_prefix(written);
  }
  return file && fsync(file.get()) == 0 && close(file.release()) == 0;
}

}  // namespace

std::filesystem::path default_tuning_file() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe): no thread sets it
  const char* const home = std::getenv("HOME");
  return home != nullptr && *home != '\0'
             ? std::filesystem::path(home) / ".config/qreduce/tuning.toml"
             : "";
}

Result<TuningTable> read_tuning_file(const std::filesystem::path& path, bool required) {
  if (!required && access(path.c_str(), F_OK) != 0) return TuningTable{};
  const Result<toml::table> file = read_toml(path);
  Result<TuningTable> table = file ? read_table(*file) : file.error();
  if (table) return table;
  return error(table.error().status, "the tuning file {}: {}", in_quotes(path.native()),
               table.error().message);
}

Result<> write_tuning_file(const std::filesystem::path& path, const TuningTable& table) {
  std::error_code problem;
  const std::filesystem::path target =
      std::filesystem::weakly_canonical(std::filesystem::absolute(path), problem);
  if (!problem) std::filesystem::create_directories(target.parent_path(), problem);
  if (problem) {
    return error(Status::kDenied, "cannot make the folder of {}: {}", in_quotes(path.native()),
                 problem.message());
  }
  const std::string draft = fmt::format("{}.{}", target.native(), getpid());
  if (write_durably(draft, to_toml(table)) && std::rename(draft.c_str(), target.c_str()) == 0)
    return Ok{};
  const Error failure = os_error(Status::kDenied, "cannot write {}", in_quotes(path.native()));
  std::filesystem::remove(draft, problem);
  return failure;
}

}  // namespace qr::daemon

// The words by which users name each enumeration's values, in variables, flags and messages.
#pragma once

#include <array>
#include <span>
#include <string>
#include <string_view>

#include "proto/base/quoting.h"
#include "proto/base/result.h"
#include "proto/wire/types.h"

namespace qr {

using Names = std::span<const char* const>;

// Each table is indexed by the enumeration's value.
Names names_of(Status);
Names names_of(Collective);
Names names_of(Dtype);
Names names_of(Op);
Names names_of(Codec);
Names names_of(BackendKind);
Names names_of(Executor);
Names names_of(LinkKind);
Names names_of(Algorithm);
Names names_of(Path);

template <class Enum>
bool is_valid(Enum value) {
  return static_cast<size_t>(value) < names_of(value).size();
}

template <class Enum>
const char* name(Enum value) {
  return is_valid(value) ? names_of(value)[static_cast<size_t>(value)] : "unknown";
}

// The position of `text` in `names`, in any letter case. The error lists the valid words.
Result<size_t> find_name(Names names, std::string_view text, std::string_view what);

template <class Enum>
Result<Enum> parse(std::string_view text, std::string_view what) {
  return static_cast<Enum>(QR_TRY(find_name(names_of(Enum{}), text, what)));
}

// 8-4-4-4-12 hexadecimal digits, as nvidia-smi prints after "GPU-".
std::string to_string(const Uuid& uuid);

// "rank 3" or "ranks 1, 2".
std::string describe_ranks(RankSet ranks);

}  // namespace qr

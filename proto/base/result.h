// A value or the error that prevented it.
#pragma once

#include <string>
#include <tl/expected.hpp>
#include <utility>

#include "proto/base/status.h"

namespace qr {

struct Error {
  Status status = Status::kOk;
  std::string message;
};

struct Ok {};

// tl::expected, plus implicit conversion from Error and a warning if the result is ignored.
template <class T = Ok>
struct [[nodiscard]] Result : tl::expected<T, Error> {
  Result(T value) : tl::expected<T, Error>(tl::in_place, std::move(value)) {}
  Result(Error error) : tl::expected<T, Error>(tl::unexpect, std::move(error)) {}
};

}  // namespace qr

// Yields the value of a Result, or returns its error from the enclosing function.
#define QR_TRY(...)                         \
  __extension__({                           \
    auto qr_tried = (__VA_ARGS__);          \
    if (!qr_tried) return qr_tried.error(); \
    std::move(*qr_tried);                   \
  })

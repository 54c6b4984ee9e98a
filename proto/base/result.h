// A value or the error that prevented it.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "proto/wire/types.h"

namespace qr {

struct Error {
  Status status = Status::kOk;
  std::string message;
};

struct Ok {};

template <class T = Ok>
class [[nodiscard]] Result {
 public:
  Result(T value) : value_(std::move(value)) {}
  Result(Error error) : error_(std::move(error)) {}

  explicit operator bool() const { return !error_; }
  // NOLINTBEGIN(bugprone-unchecked-optional-access): callers test the result first.
  T& operator*() { return *value_; }
  const T& operator*() const { return *value_; }
  T* operator->() { return &*value_; }
  const T* operator->() const { return &*value_; }
  const Error& error() const { return *error_; }
  // NOLINTEND(bugprone-unchecked-optional-access)

 private:
  std::optional<T> value_;
  std::optional<Error> error_;
};

}  // namespace qr

// Yields the value of a Result, or returns its error from the enclosing function.
#define QR_TRY(...)                         \
  __extension__({                           \
    auto qr_tried = (__VA_ARGS__);          \
    if (!qr_tried) return qr_tried.error(); \
    std::move(*qr_tried);                   \
  })

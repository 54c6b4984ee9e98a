// For the ranks of `qreduce tune` and `doctor`, whose failures are exceptions.
#pragma once

#include <stdexcept>

#include "proto/base/result.h"

namespace qr::client {

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

}  // namespace qr::client

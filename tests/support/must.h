#pragma once

#include <stdexcept>

#include "proto/base/result.h"

namespace qr::test {

template <class T>
T must(Result<T> result) {
  if (!result) throw std::runtime_error(result.error().message);
  return std::move(*result);
}

}  // namespace qr::test

// Where a request's buffers are (their "homes"), and host copies of those on a GPU.
#pragma once

#include <memory>

#include "client/adapters/mpi/request.h"

namespace qr::mpi {

struct Home {
  qr_backend backend = QR_BACKEND_CPU;
  int device = -1;

  bool is_gpu() const { return backend != QR_BACKEND_CPU; }
  bool operator==(const Home&) const = default;
};

struct Homes {
  Home in;
  Home out;

  bool has_gpu() const { return in.is_gpu() || out.is_gpu(); }
};

Home home_of(const void* memory);
Homes homes_of(const Request& request);

using Scratch = std::unique_ptr<std::byte[]>;

inline Scratch make_scratch(size_t size_bytes) {
  return std::make_unique_for_overwrite<std::byte[]>(size_bytes);
}

// A copy of a request in which host buffers replace those on a GPU.
class OnHost {
 public:
  OnHost(const Request& original, Homes homes);

  const Request& request() const { return request_; }
  // Copies the output to the GPU. Call it once the collective has succeeded.
  void copy_back() const;

 private:
  Request request_;
  void* const gpu_out_;
  Scratch in_;
  Scratch out_;
};

}  // namespace qr::mpi

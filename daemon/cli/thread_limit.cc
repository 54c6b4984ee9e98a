// gRPC aborts or hangs if pthread_create fails. This wrapper exits instead, and names the limit.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <cstdio>

#include "proto/base/error.h"

extern "C" __attribute__((visibility("default"))) int pthread_create(
    pthread_t* thread, const pthread_attr_t* attributes, void* (*function)(void*),
    void* argument) noexcept {
  static const auto create_in_libc =
      reinterpret_cast<decltype(&pthread_create)>(dlsym(RTLD_NEXT, "pthread_create"));
  const int code = create_in_libc(thread, attributes, function, argument);
  // Null attributes mean std::thread, which handles the error by throwing.
  if (code != EAGAIN || attributes == nullptr) return code;
  (void)std::fprintf(stderr, "qreduce: %s\n", qr::describe_thread_limits().c_str());
  _exit(1);
}

// gRPC aborts or hangs if it is refused a thread. This ends the command with the limit's name.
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
  // std::thread passes no attributes, and throws.
  if (code != EAGAIN || attributes == nullptr) return code;
  (void)std::fprintf(stderr, "qreduce: %s\n", qr::describe_thread_limits().c_str());
  _exit(1);
}

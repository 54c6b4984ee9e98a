#include "client/nccl/real.h"

#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <string>

#include "client/nccl/report.h"

namespace qr::nccl {
namespace {

// It is not linked, since that would load another copy than the one that a framework brings.
void* open_real() {
  // NOLINTNEXTLINE(concurrency-mt-unsafe)
  const char* name = std::getenv("QREDUCE_NCCL_LIBRARY");
  if (name == nullptr || name[0] == '\0') {
    for (const char* const loaded : {"libnccl.so.2", "librccl.so.1"}) {
      if (void* const library = dlopen(loaded, RTLD_LAZY | RTLD_NOLOAD)) return library;
    }
    name = access("/dev/kfd", F_OK) == 0 ? "librccl.so.1" : "libnccl.so.2";
  }
  void* const library = dlopen(name, RTLD_LAZY);
  if (library != nullptr && dlsym(library, "qr_version") != nullptr) {
    warn_once(std::string(name) +
              " is the drop-in itself; QREDUCE_NCCL_LIBRARY names the real one");
    return nullptr;
  }
  if (library == nullptr) {
    // NOLINTNEXTLINE(concurrency-mt-unsafe): glibc keeps it per thread
    warn_once(std::string("set QREDUCE_NCCL_LIBRARY to the real library's path: ") + dlerror());
  }
  return library;
}

}  // namespace

void* find_real(const char* name) {
  static void* const library = open_real();
  void* const function = library != nullptr ? dlsym(library, name) : nullptr;
  if (function == nullptr) warn_once(std::string("the real NCCL has no ") + name);
  return function;
}

}  // namespace qr::nccl

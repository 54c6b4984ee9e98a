#include "client/adapters/nccl/real.h"

#include <dlfcn.h>
#include <unistd.h>

#include <atomic>
#include <cstdlib>
#include <string>

#include "client/adapters/nccl/report.h"

namespace qr::nccl {
namespace {

#ifdef __x86_64__
constexpr const char* kFirstGlibc = "GLIBC_2.2.5";
#else
constexpr const char* kFirstGlibc = "GLIBC_2.17";
#endif

// NCCL is not linked, since that would load a different copy from the one that a framework bundles.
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
  if (library != nullptr && system_dlsym()(library, "qr_version") != nullptr) {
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

void* look_up(const char* name) {
  static void* const library = open_real();
  return library != nullptr ? system_dlsym()(library, name) : nullptr;
}

}  // namespace

Dlsym system_dlsym() noexcept {
  // No lock or static guard, since an allocator may call dlsym while it initializes.
  static constinit std::atomic<void*> found = nullptr;
  if (found == nullptr) found = dlvsym(RTLD_NEXT, "dlsym", kFirstGlibc);
  return reinterpret_cast<Dlsym>(found.load());
}

void* find_real(const char* name) {
  void* const function = look_up(name);
  if (function == nullptr) warn_once(std::string("the real NCCL has no ") + name);
  return function;
}

void* real_all_to_all() {
  static void* const rccls = look_up("ncclAllToAll");
  return rccls != nullptr ? rccls : QR_FIND_REAL(ncclAlltoAll);
}

}  // namespace qr::nccl

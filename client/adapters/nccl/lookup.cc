// vLLM, SGLang and JAX open NCCL themselves and look its functions up on that handle, which would
// go past a preloaded library. So the drop-in replaces dlsym too.
#include <dlfcn.h>

#include <cstring>
#include <string>

#include "client/adapters/nccl/real.h"
#include "client/adapters/nccl/report.h"

namespace qr::nccl {
namespace {

const char* library_of(const void* address) {
  Dl_info info{};
  return dladdr(address, &info) != 0 ? info.dli_fname : "";
}

void* find_own(const char* name) {
  static void* const self =
      dlopen(library_of(reinterpret_cast<void*>(&find_own)), RTLD_LAZY | RTLD_NOLOAD);
  return self != nullptr ? system_dlsym()(self, name) : nullptr;
}

[[gnu::noinline]] void* find_nccl_function(void* handle, const char* name) {
  void* const theirs = system_dlsym()(handle, name);
  if (theirs == nullptr) return nullptr;
  void* found = find_own(name);
  if (found == nullptr) {
    found = theirs;
  } else if (found != theirs && find_real(name) != theirs) {
    warn_once(std::string("this program calls ") + library_of(theirs) +
              ", a second NCCL, whose calls the drop-in cannot take; name that one in "
              "QREDUCE_NCCL_LIBRARY");
    found = theirs;
  }
  // Clear any error from our own lookups, since the caller's has succeeded.
  (void)dlerror();  // NOLINT(concurrency-mt-unsafe): glibc keeps it per thread
  return found;
}

}  // namespace
}  // namespace qr::nccl

extern "C" [[gnu::visibility("default")]] void* dlsym(void* handle, const char* name) noexcept {
  if (handle != RTLD_DEFAULT && handle != RTLD_NEXT && std::strncmp(name, "nccl", 4) == 0) {
    return qr::nccl::find_nccl_function(handle, name);
  }
  // This must be a tail call: glibc resolves RTLD_NEXT relative to the return address.
  return qr::nccl::system_dlsym()(handle, name);
}

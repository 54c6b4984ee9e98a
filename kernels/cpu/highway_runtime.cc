// The two libhwy functions that Highway's dispatch calls. libqreduce defines them itself, because
// linking libhwy would load the system's libstdc++ into a process that may need a newer one.
#include <hwy/targets.h>

#include "kernels/cpu/supported_targets.h"

namespace hwy {

// NOLINTBEGIN(readability-identifier-naming): as Highway names them
int64_t SupportedTargets() { return qr::cpu::supported_targets(); }

ChosenTarget& GetChosenTarget() {
  static ChosenTarget chosen;
  return chosen;
}
// NOLINTEND(readability-identifier-naming)

}  // namespace hwy

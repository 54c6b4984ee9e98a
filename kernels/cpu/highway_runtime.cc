// The two functions of libhwy that its dispatch calls. libqreduce has these in place of that
// library, which would bring the system's libstdc++ into a process that needs a newer one.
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

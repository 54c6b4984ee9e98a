#pragma once

#include "kernels/backend.h"

namespace qr::cpu {

Backend& backend();

}  // namespace qr::cpu

#pragma once

#include "kernels/api/backend.h"

namespace qr::cpu {

Backend& backend();

}  // namespace qr::cpu

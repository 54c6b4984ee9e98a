#pragma once

#include "client/tools/must.h"

namespace qr::test {

using client::must;

}  // namespace qr::test

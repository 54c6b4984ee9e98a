// Where two devices lie in the PCI tree, as sysfs shows it.
#pragma once

#include <filesystem>
#include <string>

#include "proto/base/result.h"
#include "proto/wire/types.h"

namespace qr {

// The addresses are like "0000:c1:00.0", in either letter case.
Result<Path> pci_path_between(const std::string& address, const std::string& other,
                              const std::filesystem::path& sysfs = "/sys");

}  // namespace qr

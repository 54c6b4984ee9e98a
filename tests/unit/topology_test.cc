#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>

#include "kernels/cuda/nvml.h"
#include "kernels/gpu/host/pci.h"

namespace qr {
namespace {

namespace fs = std::filesystem;

class Sysfs : public testing::Test {
 protected:
  Sysfs() {
    fs::create_directories(root / "bus/pci/devices");
    // Two NUMA nodes in each socket.
    for (const int cpu : {0, 16, 32}) {
      const fs::path folder = root / "devices/system/cpu" / ("cpu" + std::to_string(cpu));
      fs::create_directories(folder / "topology");
      std::ofstream(folder / "topology/physical_package_id") << cpu / 32 << "\n";
    }
  }
  ~Sysfs() override { fs::remove_all(root); }

  std::string add(const fs::path& place, const char* cpus) const {
    fs::create_directories(root / "devices" / place);
    std::ofstream(root / "devices" / place / "local_cpulist") << cpus << "\n";
    fs::create_symlink("../../../devices" / place, root / "bus/pci/devices" / place.filename());
    return place.filename();
  }

  const fs::path root = testing::TempDir() + "sysfs-" + std::to_string(getpid());
};

TEST_F(Sysfs, NamesTheFileOfEachVendorsGpu) {
  const std::string gpu = add("pci0000:15/0000:15:01.0/0000:1a:00.0", "0-15");
  EXPECT_EQ(render_device_file(gpu, root), "");
  EXPECT_EQ(nvidia_device_file(gpu, root), "");
  for (const char* node : {"card1", "renderD129"})
    fs::create_directories(root / "bus/pci/devices" / gpu / "drm" / node);
  fs::create_directories(root / "driver/nvidia/gpus" / gpu);
  std::ofstream(root / "driver/nvidia/gpus" / gpu / "information")
      << "IRQ:   \t\t 35\nBus Location: \t 0000:1a:00.0\nDevice Minor: \t 3\nGPU Excluded:\t No\n";
  EXPECT_EQ(render_device_file("0000:1A:00.0", root), "/dev/dri/renderD129");
  EXPECT_EQ(nvidia_device_file("0000:1A:00.0", root), "/dev/nvidia3");
}

TEST_F(Sysfs, ShowsWhatLiesBetweenTwoGpus) {
  const fs::path above = "pci0000:15/0000:15:01.0/0000:16:00.0";
  const std::string gpu = add(above / "0000:17:00.0/0000:1a:00.0", "0-15,64-79");
  const auto path_to = [&](const fs::path& place, const char* cpus) {
    return *pci_path_between(gpu, add(place, cpus), root);
  };
  EXPECT_EQ(path_to(above / "0000:17:01.0/0000:1b:00.0", "0-15"), Path::kPcieSwitch);
  EXPECT_EQ(path_to(above / "0000:17:02.0/0000:1c:00.0/0000:1d:00.0/0000:1e:00.0", "0-15"),
            Path::kPcieSwitch);
  EXPECT_EQ(path_to("pci0000:15/0000:15:02.0/0000:20:00.0", "0-15"), Path::kHostBridge);
  EXPECT_EQ(path_to("pci0000:40/0000:40:01.0/0000:41:00.0", "16-31"), Path::kHostBridge);
  EXPECT_EQ(path_to("pci0000:80/0000:80:01.0/0000:81:00.0", "32-47"), Path::kOtherSocket);
  // As CUDA spells them.
  EXPECT_EQ(*pci_path_between("0000:1A:00.0", "0000:1B:00.0", root), Path::kPcieSwitch);
}

TEST_F(Sysfs, OfAVirtualMachineHasAllGpusOnTheRootBus) {
  EXPECT_EQ(*pci_path_between(add("pci0000:00/0000:00:04.0", "0-15"),
                              add("pci0000:00/0000:00:05.0", "0-15"), root),
            Path::kHostBridge);
}

TEST_F(Sysfs, ThatLacksAGpuIsAnErrorThatNamesIt) {
  EXPECT_THAT(pci_path_between("0000:01:00.0", "0000:02:00.0", root).error().message,
              testing::HasSubstr("0000:01:00.0"));
}

TEST(Nvml, TellsWhichPairsHaveNvlinkOrWhyItCannot) {
  const auto request = [](const char* other, const char* library = FAKE_NVML) {
    return gpu::has_nvlink("0000:00:00.0", other, library);
  };
  EXPECT_TRUE(request("0000:01:00.0").value());
  EXPECT_FALSE(request("0000:02:00.0").value());
  EXPECT_FALSE(request("0000:08:00.0").value());
  EXPECT_THAT(request("0000:09:00.0").error().message, testing::HasSubstr("0000:09:00.0"));
  EXPECT_THAT(request("0000:01:00.0", "libnone.so").error().message,
              testing::HasSubstr("libnone.so"));
}

}  // namespace
}  // namespace qr

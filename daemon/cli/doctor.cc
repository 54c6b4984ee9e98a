#include "daemon/cli/doctor.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "daemon/cli/control_client.h"
#include "daemon/cli/private_daemon.h"
#include "daemon/cli/process.h"
#include "proto/attach.h"
#include "proto/error.h"
#include "proto/fd.h"
#include "proto/names.h"

namespace qr::cli {
namespace {

using Stub = ControlClient::Stub;
using Backend = api::Topology::Backend;

struct Vendor {
  const char* backend;
  const char* node;  // it exists if the kernel has the driver
  const char* tool;
};
constexpr std::array kVendors{Vendor{"cuda", "/dev/nvidiactl", "nvidia-smi"},
                              Vendor{"hip", "/dev/kfd", "rocminfo"}};

class Doctor {
 public:
  bool run(const std::filesystem::path& runtime_dir) {
    Result<ControlClient> client = ControlClient::connect(runtime_dir);
    std::unique_ptr<PrivateDaemon> stand_in;
    if (client) {
      passed("permissions",
             fmt::format("uid {} may use {}", geteuid(), in_quotes(runtime_dir.native())));
    } else {
      report_no_daemon(client.error());
      auto started = PrivateDaemon::start({"--log-level", "error"});
      if (!started) {
        failed("daemon", started.error().message, "");
        return false;
      }
      stand_in = std::move(*started);
      client = ControlClient::connect(stand_in->folder());
    }
    runtime_dir_ = stand_in ? stand_in->folder() : runtime_dir;
    if (const Result<> asked = client ? examine(*client) : client.error(); !asked) {
      failed("daemon", asked.error().message,
             "read `journalctl -u qreduce`, then `systemctl restart qreduce`");
    }
    return is_well_;
  }

 private:
  static void print(const char* verdict, const char* subject, const std::string& finding,
                    const std::string& fix) {
    fmt::print("{:<8}{:<13}{}\n", verdict, subject, finding);
    if (!fix.empty()) fmt::print("{:<8}{:<13}{}\n", "", "  to fix it:", fix);
    (void)std::fflush(stdout);
  }
  static void passed(const char* subject, const std::string& finding) {
    print("ok", subject, finding, "");
  }
  static void noted(const char* subject, const std::string& finding, const std::string& fix) {
    print("note", subject, finding, fix);
  }
  void failed(const char* subject, const std::string& finding, const std::string& fix) {
    print("FAILED", subject, finding, fix);
    is_well_ = false;
  }

  void report_no_daemon(const Error& cause) {
    if (cause.status == Status::kDenied) {
      failed(
          "permissions", cause.message,
          "ask for the group that owns the sockets, or for another SocketMode in qreduce.socket");
    } else {
      failed("daemon", cause.message,
             "for the node's daemon, `systemctl enable --now qreduce.socket`; if it has failed, "
             "see `journalctl -u qreduce`");
    }
    noted("daemon", "the rest is checked with a private daemon", "");
  }

  Result<> examine(const ControlClient& client) {
    const api::DaemonStatus status = QR_TRY(client.call(&Stub::GetStatus));
    const std::string versions =
        fmt::format("this command is {}, the daemon {}", QR_RELEASE, status.version());
    if (status.newest_protocol() < kOldestProtocol || status.oldest_protocol() > kNewestProtocol) {
      failed("versions", versions + ", with no protocol in common", "upgrade the older of the two");
    } else if (status.version() != QR_RELEASE) {
      noted("versions", versions, "after an upgrade, `systemctl restart qreduce`");
    } else {
      passed("versions", versions);
    }
    if (status.draining()) {
      failed("daemon", "it is draining, and admits no new group", "`qreduce drain --resume`");
      return Ok{};
    }
    all_reduce("cpu", {"", ""});
    const api::Topology topology = QR_TRY(client.call(&Stub::GetTopology));
    for (const Vendor& vendor : kVendors) {
      const auto found = std::ranges::find(topology.backends(), vendor.backend, &Backend::name);
      if (found != topology.backends().end() && has_driver(vendor, *found)) examine_gpus(*found);
    }
    return Ok{};
  }

  bool has_driver(const Vendor& vendor, const Backend& backend) {
    const bool has_node = access(vendor.node, F_OK) == 0;
    if (backend.gpus().empty() && !has_node) {
      noted("driver",
            fmt::format("{}: no driver, since {} is missing", vendor.backend, vendor.node),
            fmt::format("if there is such a GPU, install its driver so that `{}` lists it",
                        vendor.tool));
    } else if (backend.gpus().empty()) {
      failed(
          "driver", "in the daemon: " + backend.problem(),
          fmt::format(
              "install qreduce-{}, see that the daemon's user can run `{}`, and restart the daemon",
              vendor.backend, vendor.tool));
    } else if (has_node && access(vendor.node, R_OK | W_OK) != 0) {
      failed("permissions", fmt::format("uid {} may not open {}", geteuid(), vendor.node),
             "add the user to that file's group");
    } else {
      passed("driver", fmt::format("{}: {} × {}", vendor.backend, backend.gpus_size(),
                                   backend.gpus(0).model()));
      return true;
    }
    return false;
  }

  void examine_gpus(const Backend& backend) {
    std::vector<std::string> devices;
    for (const auto& gpu : backend.gpus()) devices.push_back(gpu.uuid());
    const bool is_shared = devices.size() == 1;
    devices.resize(std::clamp<size_t>(devices.size(), 2, kMaxGpuRanks), devices[0]);
    const std::string plan = all_reduce(backend.name(), devices);
    if (plan.find("host link") != std::string::npos) {
      noted("peer access", "writes between GPUs do not arrive, so calls take the slower host link",
            "where the hardware allows it, turn off PCIe ACS and set the IOMMU to pass-through");
    } else if (!plan.empty()) {
      passed("peer access", is_shared ? "there is one GPU" : "writes arrive between all GPUs");
    }
    if (backend.name() != "cuda" || plan.empty()) return;
    if (plan.find("with MPS") != std::string::npos) return passed("MPS", "it is running");
    noted("MPS", "it is off, so ranks that share a GPU take turns, and cannot use graphs",
          "only if ranks share a GPU: `nvidia-cuda-mps-control -d`");
  }

  // Returns how it ran; nothing if it failed.
  std::string all_reduce(const std::string& backend, const std::vector<std::string>& devices) {
    const std::string group = fmt::format("doctor-{}", std::random_device()());
    const Fd answers(memfd_create("answers", 0));
    if (!answers || fcntl(answers.get(), F_SETFL, O_APPEND) != 0) {
      failed("all-reduce", os_error(Status::kOutOfMemory, "cannot make a memfd").message, "");
      return "";
    }
    std::vector<Result<pid_t>> ranks;
    ranks.reserve(devices.size());
    for (const std::string& device : devices) {
      ranks.push_back(spawn(
          {sibling_program("qreduce-doctor-rank"), std::to_string(answers.get()), runtime_dir_,
           group, backend, device, std::to_string(ranks.size()), std::to_string(devices.size())},
          Terminal::kShared));
    }
    bool is_right = true;
    std::string line;
    for (const Result<pid_t>& rank : ranks) {
      const Result<int> code = rank ? wait_for_exit(*rank) : rank.error();
      is_right = is_right && code && *code == 0;
      if (!code) line = code.error().message;
    }
    // The first failure is the cause of the rest.
    std::ifstream lines(fmt::format("/proc/self/fd/{}", answers.get()));
    for (bool is_cause = !line.empty(); !is_cause && std::getline(lines, line);)
      is_cause = is_right || line.starts_with("rank");
    const std::string finding = fmt::format("{} ranks on {}: {}", devices.size(), backend, line);
    if (!is_right) {
      failed("all-reduce", finding,
             "see to that cause, and to any QREDUCE_* or *_VISIBLE_DEVICES variable that is set");
      return "";
    }
    passed("all-reduce", finding);
    return line;
  }

  std::filesystem::path runtime_dir_;
  bool is_well_ = true;
};

}  // namespace

bool run_doctor(const std::filesystem::path& runtime_dir) { return Doctor().run(runtime_dir); }

}  // namespace qr::cli

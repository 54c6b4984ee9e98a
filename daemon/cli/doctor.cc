#include "daemon/cli/doctor.h"

#include <sys/utsname.h>

#include <algorithm>
#include <fstream>

#include "daemon/cli/control_client.h"
#include "daemon/cli/doctor_ranks.h"
#include "daemon/cli/output.h"
#include "daemon/cli/private_daemon.h"
#include "proto/base/error.h"
#include "proto/wire/attach.h"
#include "proto/wire/names.h"

namespace qr::cli {
namespace {

using Stub = ControlClient::Stub;
using Backend = api::Topology::Backend;

struct Vendor {
  const char* backend;
  const char* node;  // the device node, which exists if the kernel has the driver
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

  // For a report: all that has been printed, and the topology.
  std::string transcript() const { return findings_ + "\n" + topology_; }

 private:
  void print(const char* verdict, const char* subject, const std::string& finding,
             const std::string& fix) {
    std::string text = fmt::format("{:<8}{:<13}{}\n", verdict, subject, finding);
    if (!fix.empty()) text += fmt::format("{:<8}{:<13}{}\n", "", "  to fix it:", fix);
    fmt::print("{}", text);
    (void)std::fflush(stdout);
    findings_ += text;
  }
  void passed(const char* subject, const std::string& finding) {
    print("ok", subject, finding, "");
  }
  void noted(const char* subject, const std::string& finding, const std::string& fix) {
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
    if (status.newest_protocol() < kNewestVersion || status.oldest_protocol() > kNewestVersion) {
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
    topology_ = format_topology(topology);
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
    if (plan.empty()) return;
    report_peer_access(backend, plan.find("host link") != std::string::npos);
    const bool has_mps = plan.find("with MPS") != std::string::npos;
    if (has_mps) {
      passed("MPS", "it is running");
    } else if (backend.name() == "cuda") {
      noted("MPS", "it is off, so ranks that share a GPU take turns, and cannot use graphs",
            "only if ranks share a GPU: `nvidia-cuda-mps-control -d`");
    }
    // Without MPS, ranks that share a GPU are time-sliced, so these two checks would show nothing.
    if (is_shared && !has_mps) return;
    if (check_ordering(backend.name(), devices)) compare_with_nccl(backend.name(), devices);
  }

  void report_peer_access(const Backend& backend, bool takes_host_link) {
    const auto is_far = [](const std::string& path) {
      return path == name(Path::kHostBridge) || path == name(Path::kOtherSocket);
    };
    if (!backend.path_problem().empty()) {
      noted("topology", "plans take the GPUs' links to be fast, since " + backend.path_problem(),
            "let the daemon load the driver's management library, and read /sys");
    }
    if (!takes_host_link) {
      passed("peer access",
             backend.gpus_size() == 1 ? "there is one GPU" : "writes arrive between all GPUs");
    } else if (backend.gpus(0).peers_size() + 1 < backend.gpus_size()) {
      noted("peer access", "the driver gives none, so calls take the slower host link", "");
    } else if (std::ranges::any_of(backend.gpus(0).paths(), is_far)) {
      passed("peer access", "groups that span a host bridge take the host link, as NCCL's do");
    } else {
      noted("peer access", "writes between GPUs do not arrive, so calls take the slower host link",
            "let each rank see all GPUs; where the hardware allows it, turn off PCIe ACS and set "
            "the IOMMU to pass-through");
    }
  }

  // Returns a line with the library version, executor and link; empty if the all-reduce failed.
  std::string all_reduce(const std::string& backend, const std::vector<std::string>& devices) {
    const auto lines = run_check("sum", runtime_dir_, backend, devices);
    const std::string finding = fmt::format("{} ranks on {}: {}", devices.size(), backend,
                                            lines ? lines->at(0) : lines.error().message);
    if (!lines) {
      failed("all-reduce", finding,
             "see to that cause, and to any QREDUCE_* or *_VISIBLE_DEVICES variable that is set");
      return "";
    }
    passed("all-reduce", finding);
    return lines->at(0);
  }

  bool check_ordering(const std::string& backend, const std::vector<std::string>& devices) {
    const auto links = run_check("order", runtime_dir_, backend, devices);
    if (!links) {
      failed("ordering", links.error().message,
             "run jobs with QREDUCE_LINK=host, and send us the file of `qreduce doctor --report`");
      return false;
    }
    const auto on_peer_link = std::ranges::count(*links, name(LinkKind::kPeer));
    passed("ordering",
           fmt::format("no flag overtook its data; pairs of GPUs: {} on the peer link, {} on the "
                       "host link",
                       on_peer_link, std::ssize(*links) - on_peer_link));
    return true;
  }

  void compare_with_nccl(const std::string& backend, const std::vector<std::string>& devices) {
    const auto lines = run_check("compare", runtime_dir_, backend, devices);
    if (!lines && lines.error().status == Status::kTimeout)
      return noted("speed", lines.error().message + " in NCCL", "try NCCL_P2P_DISABLE=1");
    if (!lines) return failed("speed", lines.error().message, "");
    for (const std::string& line : *lines) {
      if (line.starts_with("no ")) {
        noted("speed", line, "");
      } else if (line.ends_with("than planned")) {
        noted("speed", line, "`qreduce tune`, and send us the file of `qreduce doctor --report`");
      } else {
        passed("speed", line);
      }
    }
  }

  std::string findings_;
  std::string topology_;
  std::filesystem::path runtime_dir_;
  bool is_well_ = true;
};

}  // namespace

Result<bool> run_doctor(const std::filesystem::path& runtime_dir,
                        const std::filesystem::path& report_file) {
  const auto unwritable = [&] {
    return os_error(Status::kInvalidArgument, "cannot write {}", in_quotes(report_file.native()));
  };
  // Fail before the slow checks if the file is unwritable. Append mode preserves an older report.
  if (!report_file.empty() && !std::ofstream(report_file, std::ios::app)) return unwritable();
  Doctor doctor;
  const bool is_well = doctor.run(runtime_dir);
  if (report_file.empty()) return is_well;
  utsname system{};
  uname(&system);
  std::ofstream report(report_file);
  report << fmt::format("qreduce {} on Linux {}, {}\n\n{}", QR_RELEASE, system.release,
                        system.machine, doctor.transcript());
  if (!report.flush()) return unwritable();
  return is_well;
}

}  // namespace qr::cli

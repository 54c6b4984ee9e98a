#include "daemon/control/control_service.h"

#include <spdlog/spdlog.h>

#include "daemon/service/headroom.h"
#include "daemon/service/spare_threads.h"
#include "proto/base/error.h"
#include "proto/base/text_field.h"
#include "proto/control.grpc.pb.h"
#include "proto/wire/names.h"

namespace qr::daemon {
namespace {

using grpc::ServerContext;

constexpr size_t kMaxReasonBytes = 256;
// gRPC's synchronous API reports a cancelled stream only when polled.
constexpr std::chrono::milliseconds kCancelCheck{200};

grpc::Status to_grpc(const Error& failure) {
  switch (failure.status) {
    case Status::kDenied:
      return {grpc::StatusCode::PERMISSION_DENIED, failure.message};
    case Status::kOutOfMemory:
      return {grpc::StatusCode::RESOURCE_EXHAUSTED, failure.message};
    default:
      return {grpc::StatusCode::INVALID_ARGUMENT, failure.message};
  }
}

grpc::Status no_such_group(uint64_t id) {
  return {grpc::StatusCode::NOT_FOUND, fmt::format("there is no group {}", id)};
}

grpc::Status for_administrators(const char* action) {
  return to_grpc(error(Status::kDenied, "only root or the daemon's user may {} it", action));
}

void describe_backend(const BackendLoader& load, BackendKind kind, api::Topology::Backend& out) {
  out.set_name(name(kind));
  if (kind == BackendKind::kCpu) return;
  const Result<DaemonBackend*> backend = load(kind);
  const auto gpus = backend ? (*backend)->gpus() : backend.error();
  if (!gpus) return out.set_problem(gpus.error().message);
  for (const GpuDescription& gpu : *gpus) {
    api::Topology::Gpu& shown = *out.add_gpus();
    shown.set_uuid(to_string(gpu.info.uuid));
    shown.set_model(read_text(gpu.info.model));
    shown.set_multiprocessors(gpu.info.multiprocessors);
    for (const Uuid& peer : gpu.peers) shown.add_peers(to_string(peer));
    for (int peer = 0; peer < std::ssize(*gpus); ++peer) {
      const Result<Path> path = (*backend)->path_between(out.gpus_size() - 1, peer);
      shown.add_paths(name(path ? *path : Path::kUnknown));
      if (!path) out.set_path_problem(printable(path.error().message));
    }
  }
}

class ControlService final : public api::Control::Service {
 public:
  ControlService(Caller caller, Registry& registry, Services& services, Clock::time_point started)
      : caller_(caller), registry_(registry), services_(services), started_(started) {}

  grpc::Status GetStatus(ServerContext*, const api::GetStatusRequest*,
                         api::DaemonStatus* status) override {
    status->set_version(QR_RELEASE);
    status->set_oldest_protocol(kOldestVersion);
    status->set_newest_protocol(kNewestVersion);
    status->set_pid(getpid());
    status->set_uptime_seconds(
        static_cast<uint32_t>((Clock::now() - started_) / std::chrono::seconds(1)));
    status->set_draining(registry_.draining());
    for (const auto& group : registry_.list(caller_)) {
      const api::Group shown = group->describe();
      status->set_groups(status->groups() + 1);
      status->set_memory_bytes(status->memory_bytes() + shown.memory_bytes());
      for (const api::Rank& rank : shown.ranks()) {
        if (rank.connected()) status->set_ranks(status->ranks() + 1);
      }
    }
    return grpc::Status::OK;
  }

  grpc::Status GetTopology(ServerContext*, const api::GetTopologyRequest*,
                           api::Topology* topology) override {
    for (const BackendKind kind : {BackendKind::kCpu, BackendKind::kCuda, BackendKind::kHip}) {
      describe_backend(services_.load_backend, kind, *topology->add_backends());
    }
    return grpc::Status::OK;
  }

  grpc::Status CreateGroup(ServerContext*, const api::CreateGroupRequest* request,
                           api::Group* shown) override {
    const Result<std::shared_ptr<Group>> group = create(*request);
    if (!group) return to_grpc(group.error());
    if (!*group) {
      return {grpc::StatusCode::ALREADY_EXISTS,
              fmt::format("this job has a group {} already", in_quotes(request->name()))};
    }
    *shown = (*group)->describe();
    return grpc::Status::OK;
  }

  grpc::Status ListGroups(ServerContext*, const api::ListGroupsRequest*,
                          api::ListGroupsResponse* response) override {
    size_t answer_bytes = 0;
    for (const auto& group : registry_.list(caller_)) {
      answer_bytes += (*response->add_groups() = group->describe()).ByteSizeLong();
      if (const Result<> fits = require_memory_to_send(answer_bytes); !fits)
        return to_grpc(fits.error());
    }
    return grpc::Status::OK;
  }

  grpc::Status GetGroup(ServerContext*, const api::GetGroupRequest* request,
                        api::Group* shown) override {
    const auto group = registry_.find(caller_, GroupId{request->id()});
    if (!group) return no_such_group(request->id());
    *shown = group->inspect();
    return grpc::Status::OK;
  }

  grpc::Status AbortGroup(ServerContext*, const api::AbortGroupRequest* request,
                          api::Group* shown) override {
    if (request->reason().size() > kMaxReasonBytes) {
      return to_grpc(error(Status::kInvalidArgument, "the reason has {} bytes; the limit is {}",
                           request->reason().size(), kMaxReasonBytes));
    }
    const auto group = registry_.find(caller_, GroupId{request->id()});
    if (!group) return no_such_group(request->id());
    group->abort(request->reason());
    *shown = group->describe();
    registry_.collect(group);
    return grpc::Status::OK;
  }

  grpc::Status WatchEvents(ServerContext* context, const api::WatchEventsRequest*,
                           grpc::ServerWriter<api::Event>* stream) override {
    // A watch occupies its thread indefinitely. That may have been a spare, so replace it.
    if (const Result<> kept = keep_spare_threads(); !kept) return to_grpc(kept.error());
    const auto subscription = services_.events.subscribe(caller_);
    stream->SendInitialMetadata();
    while (!context->IsCancelled()) {
      const auto next = subscription->next(kCancelCheck);
      if (!next) return to_grpc(next.error());
      if (*next && !stream->Write(**next)) break;
    }
    return grpc::Status::CANCELLED;
  }

  grpc::Status Drain(ServerContext* context, const api::DrainRequest* request,
                     api::DaemonStatus* status) override {
    if (!caller_.is_administrator()) return for_administrators("drain");
    registry_.set_draining(!request->resume());
    spdlog::info("event={} uid={}", request->resume() ? "resumed" : "draining", caller_.uid);
    return GetStatus(context, nullptr, status);
  }

  grpc::Status Reload(ServerContext* context, const api::ReloadRequest*,
                      api::DaemonStatus* status) override {
    if (!caller_.is_administrator()) return for_administrators("reload");
    if (const Result<> taken = services_.reload(); !taken) {
      return {grpc::StatusCode::FAILED_PRECONDITION,
              "the daemon keeps its old settings: " + taken.error().message};
    }
    return GetStatus(context, nullptr, status);
  }

  grpc::Status ListPolicies(ServerContext*, const api::ListPoliciesRequest*,
                            api::ListPoliciesResponse* response) override {
    Result<api::ListPoliciesResponse> listed = registry_.policies().list(caller_);
    if (!listed) return to_grpc(listed.error());
    *response = std::move(*listed);
    return grpc::Status::OK;
  }

  grpc::Status RemovePolicy(ServerContext*, const api::RemovePolicyRequest* request,
                            api::NamedPolicy* shown) override {
    const Result<GroupKey> key = key_of(*request);
    if (!key) return to_grpc(key.error());
    const auto removed = registry_.policies().remove(caller_, *key);
    if (!removed) return to_grpc(removed.error());
    if (const std::optional<api::NamedPolicy>& policy = *removed; policy) {
      *shown = *policy;
      return grpc::Status::OK;
    }
    return {grpc::StatusCode::NOT_FOUND,
            fmt::format("uid {} has no policy for group {} of job {}", key->uid,
                        in_quotes(key->name), in_quotes(key->job))};
  }

 private:
  template <class Request>
  Result<GroupKey> key_of(const Request& request) const {
    GroupKey key{request.has_uid() ? request.uid() : caller_.uid, request.job(), request.name()};
    if (!caller_.may_act_for(key.uid)) {
      return error(Status::kDenied, "only root or the daemon's user may act for another uid");
    }
    if (key.job.size() > kMaxJobBytes) {
      return error(Status::kInvalidArgument, "the job token has {} bytes; the limit is {}",
                   key.job.size(), kMaxJobBytes);
    }
    // A rank's name and token end at the first NUL, so no rank could join such a group.
    if ((key.name + key.job).find('\0') != std::string::npos)
      return error(Status::kInvalidArgument, "a group's name and job token cannot hold a NUL");
    QR_TRY(validate_place(key.name, 0, 1, BackendKind::kAuto));
    return key;
  }

  Result<std::shared_ptr<Group>> create(const api::CreateGroupRequest& request) {
    const GroupKey key = QR_TRY(key_of(request));
    const auto world = static_cast<int>(std::min<uint32_t>(request.world(), INT_MAX));
    QR_TRY(validate_place(key.name, 0, world, BackendKind::kAuto));
    std::optional<Policy> policy;
    if (request.has_policy()) policy = QR_TRY(read_policy(request.policy()));
    return registry_.create(caller_, key, world, policy);
  }

  const Caller caller_;
  Registry& registry_;
  Services& services_;
  const Clock::time_point started_;
};

}  // namespace

std::unique_ptr<grpc::Service> make_control_service(Caller caller, Registry& registry,
                                                    Services& services, Clock::time_point started) {
  return std::make_unique<ControlService>(caller, registry, services, started);
}

}  // namespace qr::daemon

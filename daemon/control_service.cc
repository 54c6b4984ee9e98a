#include "daemon/control_service.h"

#include <spdlog/spdlog.h>

#include "proto/control.grpc.pb.h"
#include "proto/control_tuning.h"
#include "proto/error.h"
#include "proto/names.h"
#include "proto/text_field.h"

namespace qr::daemon {
namespace {

using grpc::ServerContext;

constexpr size_t kMaxReasonBytes = 256;
// gRPC's blocking interface tells of a cancelled stream only when asked.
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

template <class Enum>
Result<Enum> parse_or_auto(const std::string& text, const char* what) {
  return text.empty() ? Enum::kAuto : parse<Enum>(text, what);
}

Result<Policy> read_policy(const api::Policy& given) {
  Policy policy;
  policy.forbid_lossy = given.forbid_lossy();
  policy.fixed.executor = QR_TRY(parse_or_auto<Executor>(given.executor(), "policy.executor"));
  policy.fixed.link = QR_TRY(parse_or_auto<Link>(given.link(), "policy.link"));
  policy.fixed.algorithm = QR_TRY(parse_or_auto<Algorithm>(given.algorithm(), "policy.algorithm"));
  policy.fixed.max_blocks = given.max_blocks();
  if (given.has_tuning()) QR_TRY(validate(policy.tuning.emplace(from_message(given.tuning()))));
  return policy;
}

void describe_backend(const BackendLoader& load, BackendKind kind, api::Topology::Backend& out) {
  out.set_name(name(kind));
  const Result<Backend*> backend = load(kind);
  const auto gpus = backend ? (*backend)->gpus() : backend.error();
  if (!gpus) return out.set_problem(gpus.error().message);
  for (const GpuDescription& gpu : *gpus) {
    api::Topology::Gpu& shown = *out.add_gpus();
    shown.set_uuid(to_string(gpu.info.uuid));
    shown.set_model(read_text(gpu.info.model));
    shown.set_multiprocessors(gpu.info.multiprocessors);
    for (const Uuid& peer : gpu.peers) shown.add_peers(to_string(peer));
  }
}

class ControlService final : public api::Control::Service {
 public:
  ControlService(Caller caller, Registry& registry, Services& services, Clock::time_point started)
      : caller_(caller), registry_(registry), services_(services), started_(started) {}

  grpc::Status GetStatus(ServerContext*, const api::GetStatusRequest*,
                         api::DaemonStatus* status) override {
    status->set_version(QR_RELEASE);
    status->set_oldest_protocol(kOldestProtocol);
    status->set_newest_protocol(kNewestProtocol);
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
    for (const auto& group : registry_.list(caller_)) *response->add_groups() = group->describe();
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
    const auto subscription = services_.events.subscribe(caller_);
    stream->SendInitialMetadata();
    while (!context->IsCancelled()) {
      const auto next = subscription->next(kCancelCheck);
      if (!next) return to_grpc(next.error());
      if (const std::optional<api::Event>& event = *next; event && !stream->Write(*event)) break;
    }
    return grpc::Status::CANCELLED;
  }

  grpc::Status Drain(ServerContext* context, const api::DrainRequest* request,
                     api::DaemonStatus* status) override {
    if (!caller_.is_administrator()) {
      return to_grpc(error(Status::kDenied, "only root or the daemon's user may drain it"));
    }
    registry_.set_draining(!request->resume());
    spdlog::info("event={} uid={}", request->resume() ? "resumed" : "draining", caller_.uid);
    return GetStatus(context, nullptr, status);
  }

 private:
  Result<std::shared_ptr<Group>> create(const api::CreateGroupRequest& request) {
    const GroupKey key{request.has_uid() ? request.uid() : caller_.uid, request.job(),
                       request.name()};
    if (!caller_.may_act_for(key.uid)) {
      return error(Status::kDenied, "only root or the daemon's user may act for another uid");
    }
    if (key.job.size() > kMaxJobBytes) {
      return error(Status::kInvalidArgument, "the job token has {} bytes; the limit is {}",
                   key.job.size(), kMaxJobBytes);
    }
    const auto world = static_cast<int>(std::min<uint32_t>(request.world(), INT_MAX));
    QR_TRY(validate_place(key.name, 0, world, BackendKind::kAuto));
    const Policy policy = QR_TRY(read_policy(request.policy()));
    return registry_.create(key, world, policy);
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

#include "daemon/control/user_server.h"

#include <grpc/support/cpu.h>
#include <grpcpp/server_posix.h>
#include <grpcpp/support/server_interceptor.h>
#include <sys/socket.h>

#include <algorithm>

#include "daemon/service/headroom.h"
#include "daemon/service/spare_threads.h"
#include "proto/base/error.h"

namespace qr::daemon {
namespace {

namespace hooks = grpc::experimental;

constexpr int kMaxRequestBytes = 64 * kKiB;
constexpr int kMaxThreads = 64;
constexpr int kMaxCallsOfConnection = 256;  // a client queues further ones
constexpr size_t kMaxBufferBytes = 64 * kMiB;
// For gRPC's pollers and their wake-ups.
constexpr int kSharedDescriptors = 6;

// The threads that all servers share. In gRPC 1.51: two executors, two timers, the event executor's
// pool, and the callback pool.
size_t shared_threads() {
  const unsigned cores = gpr_cpu_num_cores();
  return 4 + std::clamp(cores, 2U, 32U) + std::clamp(cores / 2, 2U, 16U);
}

// When gRPC has no thread for a call, its error does not name the limit. This interceptor adds it.
class NameThreadLimit final : public hooks::Interceptor {
 public:
  explicit NameThreadLimit(bool is_systems) : is_systems_(is_systems) {}

  void Intercept(hooks::InterceptorBatchMethods* call) override {
    if (call->QueryInterceptionHookPoint(hooks::InterceptionHookPoints::PRE_SEND_STATUS) &&
        call->GetSendStatus().error_message() == "Server Threadpool Exhausted") {
      call->ModifySendStatus({grpc::RESOURCE_EXHAUSTED, reason()});
    }
    call->Proceed();
  }

 private:
  std::string reason() const {
    if (is_systems_) return exhausted(describe_thread_limits()).message;
    return fmt::format("the daemon has {} threads for each user's calls and watches, all in use",
                       kMaxThreads);
  }

  const bool is_systems_;
};

// gRPC runs this for each call, on the thread that has just tried to start another worker.
class ThreadShare final : public hooks::ServerInterceptorFactoryInterface {
 public:
  explicit ThreadShare(const grpc::ResourceQuota& share) : share_(share.c_resource_quota()) {}

  hooks::Interceptor* CreateServerInterceptor(hooks::ServerRpcInfo*) override {
    const bool was_refused = take_thread_refusal();
    // gRPC keeps counting a thread that it failed to start, and would eventually refuse every call.
    // Raise the quota by one to compensate.
    if (was_refused) grpc_resource_quota_set_max_threads(share_, ++max_threads_);
    return new NameThreadLimit(was_refused);
  }

 private:
  grpc_resource_quota* const share_;  // kept alive by the server
  std::atomic<int> max_threads_ = kMaxThreads;
};

}  // namespace

Result<std::unique_ptr<UserServer>> UserServer::start(std::unique_ptr<grpc::Service> service,
                                                      bool is_first) {
  if (is_first) QR_TRY(require_descriptors(kSharedDescriptors));
  ReservedThreads threads;
  QR_TRY(threads.reserve(1 + (is_first ? shared_threads() : 0)));
  QR_TRY(keep_spare_threads());
  auto server = std::make_unique<UserServer>(std::move(service));
  if (!server->server_) return error(Status::kOutOfMemory, "the daemon could not start gRPC");
  server->server_->GetHealthCheckService()->SetServingStatus("qreduce.v1.Control", true);
  return server;
}

UserServer::UserServer(std::unique_ptr<grpc::Service> service) : service_(std::move(service)) {
  grpc::ResourceQuota share;
  share.SetMaxThreads(kMaxThreads).Resize(kMaxBufferBytes);
  std::vector<std::unique_ptr<hooks::ServerInterceptorFactoryInterface>> interceptors;
  interceptors.push_back(std::make_unique<ThreadShare>(share));
  grpc::ServerBuilder builder;
  builder.experimental().SetInterceptorCreators(std::move(interceptors));
  server_ = builder.RegisterService(service_.get())
                .SetResourceQuota(share)
                .SetMaxReceiveMessageSize(kMaxRequestBytes)
                .AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kMaxCallsOfConnection)
                .BuildAndStart();
}

UserServer::~UserServer() {
  if (server_) server_->Shutdown(std::chrono::system_clock::now());
}

Result<> UserServer::adopt(Fd& connection, Charge charge) {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0)
    return exhausted(describe_errno(errno));
  Fd served(ends[0]);
  connections_.emplace_back(connection, Fd(ends[1]), std::move(charge));
  grpc::AddInsecureChannelFromFd(server_.get(), served.release());
  return Ok{};
}

bool UserServer::is_idle() {
  connections_.remove_if(std::mem_fn(&SocketProxy::has_ended));
  return connections_.empty();
}

}  // namespace qr::daemon

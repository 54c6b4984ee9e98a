#include "daemon/control_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>

#include <list>

#include "daemon/conduit.h"
#include "daemon/control_service.h"

namespace qr::daemon {
namespace {

// For each user.
constexpr int kMaxRequestBytes = 64 * kKiB;
constexpr int kMaxThreads = 64;
constexpr size_t kMaxBufferBytes = 64 * kMiB;
constexpr size_t kMaxRefusedConnections = 16;  // further ones are closed without a word

class RefusingService final : public grpc::CallbackGenericService {
 public:
  explicit RefusingService(std::string reason) : reason_(std::move(reason)) {}

  grpc::ServerGenericBidiReactor* CreateReactor(grpc::GenericCallbackServerContext*) override {
    struct Refusal : grpc::ServerGenericBidiReactor {
      void OnDone() override { delete this; }
    };
    auto* const refusal = new Refusal;
    refusal->Finish({grpc::StatusCode::RESOURCE_EXHAUSTED, reason_});
    return refusal;
  }

 private:
  const std::string reason_;
};

}  // namespace

class ControlServer::UserServer {
 public:
  explicit UserServer(std::unique_ptr<grpc::Service> service) : service_(std::move(service)) {
    grpc::ServerBuilder builder;
    start(builder.RegisterService(service_.get()));
    server_->GetHealthCheckService()->SetServingStatus("qreduce.v1.Control", true);
  }
  explicit UserServer(const Error& reason) : refusing_(std::in_place, reason.message) {
    grpc::ServerBuilder builder;
    start(builder.RegisterCallbackGenericService(&*refusing_));
  }
  UserServer(const UserServer&) = delete;
  UserServer& operator=(const UserServer&) = delete;
  ~UserServer() { server_->Shutdown(std::chrono::system_clock::now()); }

  void adopt(Fd connection, Charge charge) {
    std::array<int, 2> ends{};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, ends.data()) != 0)
      throw std::system_error(errno, std::generic_category(), "socketpair");
    Fd served(ends[0]);
    connections_.emplace_back(std::move(connection), Fd(ends[1]), std::move(charge));
    grpc::AddInsecureChannelFromFd(server_.get(), served.release());
  }

  size_t count_connections() {
    connections_.remove_if(std::mem_fn(&Conduit::has_ended));
    return connections_.size();
  }

 private:
  void start(grpc::ServerBuilder& builder) {
    grpc::ResourceQuota share;
    share.SetMaxThreads(kMaxThreads).Resize(kMaxBufferBytes);
    server_ =
        builder.SetResourceQuota(share).SetMaxReceiveMessageSize(kMaxRequestBytes).BuildAndStart();
    if (!server_) throw std::runtime_error("gRPC could not start a server");
  }

  std::unique_ptr<grpc::Service> service_;
  std::optional<RefusingService> refusing_;
  std::unique_ptr<grpc::Server> server_;
  std::list<Conduit> connections_;
};

ControlServer::ControlServer(Registry& registry, Services& services)
    : registry_(registry), services_(services) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

ControlServer::~ControlServer() = default;

Result<> ControlServer::listen(Address address) {
  acceptor_ =
      QR_TRY(Acceptor::listen(std::move(address), SOCK_STREAM, [this](Fd connection, ucred peer) {
        adopt(std::move(connection), peer.uid);
      }));
  return Ok{};
}

void ControlServer::adopt(Fd connection, uid_t uid) {
  for (Servers* const servers : {&serving_, &refusing_}) {
    std::erase_if(*servers, [&](const auto& user) {
      return user.second->count_connections() == 0 && (user.first != uid || servers == &refusing_);
    });
  }
  const Result<Charge> charge = services_.quotas.charge(uid, Resource::kControlConnections);
  Servers& servers = charge ? serving_ : refusing_;
  if (!servers.contains(uid)) {
    servers[uid] = charge ? std::make_unique<UserServer>(
                                make_control_service({uid}, registry_, services_, started_))
                          : std::make_unique<UserServer>(charge.error());
  }
  if (!charge && servers[uid]->count_connections() >= kMaxRefusedConnections) return;
  servers[uid]->adopt(std::move(connection), charge ? *charge : nullptr);
}

}  // namespace qr::daemon

#include "daemon/control_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/server_posix.h>

#include "daemon/control_service.h"

namespace qr::daemon {
namespace {

constexpr int kMaxRequestBytes = 64 * kKiB;

}  // namespace

struct ControlServer::UserServer {
  std::unique_ptr<grpc::Service> service;
  std::unique_ptr<grpc::Server> server;
};

ControlServer::ControlServer(Registry& registry, Services& services)
    : registry_(registry), services_(services) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

ControlServer::~ControlServer() {
  acceptor_.reset();
  for (const auto& [uid, user] : servers_) user->server->Shutdown(std::chrono::system_clock::now());
}

Result<> ControlServer::listen(const std::filesystem::path& path) {
  acceptor_ = QR_TRY(Acceptor::listen(path, SOCK_STREAM, [this](Fd connection, ucred peer) {
    adopt(std::move(connection), peer.uid);
  }));
  return Ok{};
}

void ControlServer::adopt(Fd connection, uid_t uid) {
  if (!servers_.contains(uid)) {
    auto user = std::make_unique<UserServer>();
    user->service = make_control_service({uid}, registry_, services_, started_);
    grpc::ServerBuilder builder;
    builder.RegisterService(user->service.get()).SetMaxReceiveMessageSize(kMaxRequestBytes);
    user->server = builder.BuildAndStart();
    if (!user->server) throw std::runtime_error("gRPC could not start a server");
    user->server->GetHealthCheckService()->SetServingStatus("qreduce.v1.Control", true);
    servers_[uid] = std::move(user);
  }
  grpc::AddInsecureChannelFromFd(servers_[uid]->server.get(), connection.release());
}

}  // namespace qr::daemon

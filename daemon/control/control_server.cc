#include "daemon/control/control_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>

#include "daemon/control/control_service.h"
#include "daemon/control/grpc_refusal.h"
#include "daemon/control/user_server.h"

namespace qr::daemon {

ControlServer::ControlServer(Registry& registry, Services& services)
    : registry_(registry), services_(services) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
}

ControlServer::~ControlServer() = default;

Result<> ControlServer::listen(Address address) {
  acceptor_ = QR_TRY(Acceptor::listen(
      std::move(address),
      {SOCK_STREAM, [this](Fd& connection, ucred peer) { return admit(connection, peer.uid); },
       refuse_grpc_client}));
  return Ok{};
}

Result<> ControlServer::admit(Fd& connection, uid_t uid) {
  // Stop other users' idle servers, but keep one: gRPC's shared threads end with the last server.
  for (auto user = servers_.begin(); user != servers_.end();) {
    const bool ends = user->second->is_idle() && user->first != uid && servers_.size() > 1;
    user = ends ? servers_.erase(user) : std::next(user);
  }
  Charge charge = QR_TRY(services_.quotas.charge(uid, Resource::kControlConnections));
  if (!servers_.contains(uid)) {
    auto server = QR_TRY(UserServer::start(
        make_control_service({uid}, registry_, services_, started_), servers_.empty()));
    servers_.emplace(uid, std::move(server));
  }
  return servers_[uid]->adopt(connection, std::move(charge));
}

}  // namespace qr::daemon

#include "daemon/cli/control_client.h"

#include <grpcpp/create_channel_posix.h>
#include <sys/socket.h>

#include "proto/base/error.h"
#include "proto/base/socket.h"
#include "proto/wire/attach.h"
#include "proto/wire/names.h"

namespace qr::cli {

Result<ControlClient> ControlClient::connect(const std::filesystem::path& runtime_dir) {
  // Connect ourselves: the error is clearer than gRPC's, and the path may hold any character.
  Fd socket = QR_TRY(connect_to(runtime_dir / kControlSocketName, SOCK_STREAM, kDeadline));
  ControlClient client;
  grpc::ChannelArguments arguments;
  // No size limit, since a list of all users' groups can be arbitrarily long.
  arguments.SetMaxReceiveMessageSize(-1);
  client.stub_ = api::Control::NewStub(
      grpc::CreateCustomInsecureChannelFromFd("localhost", socket.release(), arguments));
  return client;
}

Error ControlClient::to_error(const grpc::Status& status) {
  switch (status.error_code()) {
    case grpc::StatusCode::DEADLINE_EXCEEDED:
      return error(Status::kTimeout, "the daemon did not answer within {} s", kDeadline.count());
    case grpc::StatusCode::UNAVAILABLE:
      return error(Status::kDaemonLost, "the daemon hung up: {}", status.error_message());
    case grpc::StatusCode::PERMISSION_DENIED:
      return {Status::kDenied, status.error_message()};
    case grpc::StatusCode::RESOURCE_EXHAUSTED:
      return {Status::kOutOfMemory, status.error_message()};
    case grpc::StatusCode::UNIMPLEMENTED:
      return error(Status::kVersionMismatch, "the daemon is older than this command; restart it");
    default:
      return {Status::kInvalidArgument, status.error_message()};
  }
}

Result<> require_utf8(const char* what, const std::string& text) {
  if (google::protobuf::internal::IsStructurallyValidUTF8(text)) return Ok{};
  return error(Status::kInvalidArgument, "{} {} is not UTF-8", what, in_quotes(text));
}

}  // namespace qr::cli

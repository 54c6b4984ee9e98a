// The gRPC client through which the `qreduce` command makes all its requests to the daemon.
#pragma once

#include <grpcpp/client_context.h>

#include <filesystem>

#include "proto/base/result.h"
#include "proto/control.grpc.pb.h"

namespace qr::cli {

namespace api = qreduce::v1;

class ControlClient {
 public:
  using Stub = api::Control::Stub;

  static Result<ControlClient> connect(const std::filesystem::path& runtime_dir);

  template <class Request, class Response>
  Result<Response> call(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&,
                                                     Response*),
                        const Request& request = {}) const {
    grpc::ClientContext context;
    context.set_deadline(std::chrono::system_clock::now() + kDeadline);
    Response response;
    const grpc::Status status = (*stub_.*method)(&context, request, &response);
    if (!status.ok()) return to_error(status);
    return response;
  }

  Stub& stub() const { return *stub_; }

 private:
  // Long enough for the daemon to start a GPU driver.
  static constexpr std::chrono::seconds kDeadline{20};

  static Error to_error(const grpc::Status& status);

  std::unique_ptr<Stub> stub_;
};

// Protobuf string fields must be valid UTF-8.
Result<> require_utf8(const char* what, const std::string& text);

}  // namespace qr::cli

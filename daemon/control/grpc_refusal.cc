// Frames are as in RFC 9113, and their header fields as in RFC 7541.
#include "daemon/control/grpc_refusal.h"

#include <grpcpp/support/status_code_enum.h>

#include "daemon/service/syscall_interrupter.h"
#include "proto/base/limits.h"

namespace qr::daemon {
namespace {

constexpr size_t kPrefaceBytes = 24;
constexpr size_t kFrameHeaderBytes = 9;
enum FrameType : uint8_t { kHeaders = 1, kSettings = 4, kGoAway = 7 };
enum FrameFlag : uint8_t { kAck = 1, kEndStream = 1, kEndHeaders = 4 };

std::string big_endian(size_t number, int bytes) {
  std::string out;
  while (bytes-- > 0) out += static_cast<char>(number >> (8 * bytes));
  return out;
}

size_t from_big_endian(std::string_view bytes) {
  size_t number = 0;
  for (const char byte : bytes) number = number << 8 | static_cast<uint8_t>(byte);
  return number;
}

std::string frame(FrameType type, int flags, size_t stream, const std::string& payload = "") {
  return big_endian(payload.size(), 3) + big_endian(type, 1) + big_endian(flags, 1) +
         big_endian(stream, 4) + payload;
}

// An HPACK string: the length as an integer with a 7-bit prefix, then the text.
std::string with_length(const std::string& text) {
  if (text.size() < 127) return big_endian(text.size(), 1) + text;
  std::string out = big_endian(127, 1);
  size_t rest = text.size() - 127;
  for (; rest >= 128; rest /= 128) out += big_endian(128 + rest % 128, 1);
  return out + big_endian(rest, 1) + text;
}

std::string field(const std::string& name, const std::string& value) {
  return '\0' + with_length(name) + with_length(value);
}

std::string percent_encoded(const std::string& text) {
  std::string out;
  for (const unsigned char byte : text) {
    const bool is_plain = byte >= ' ' && byte <= '~' && byte != '%';
    out += is_plain ? std::string(1, static_cast<char>(byte)) : fmt::format("%{:02X}", byte);
  }
  return out;
}

class GrpcRefusal {
 public:
  explicit GrpcRefusal(std::string reason) : reason_(std::move(reason)) {}

  // Let the client close first. Otherwise a write of its own could fail before it reads the answer.
  bool operator()(const Fd& connection) {
    std::array<char, 4 * kKiB> bytes{};
    const Interruptible interruptible;
    const ssize_t size = recv(connection.get(), bytes.data(), bytes.size(), 0);
    if (size == 0 || (size < 0 && errno != EAGAIN && errno != EINTR)) return true;
    for (ssize_t i = 0; i < size && !has_answered_; ++i) take(bytes[i]);
    const std::string out = std::exchange(unsent_, "");
    return !out.empty() &&
           send(connection.get(), out.data(), out.size(), MSG_NOSIGNAL) != std::ssize(out);
  }

 private:
  // Only the frames' headers matter.
  void take(char byte) {
    if (bytes_to_skip_ > 0) {
      --bytes_to_skip_;
      return;
    }
    header_ += byte;
    if (header_.size() < kFrameHeaderBytes) return;
    const std::string header = std::exchange(header_, "");
    bytes_to_skip_ = from_big_endian(header.substr(0, 3));
    if (header[3] == kSettings && (header[4] & kAck) == 0) unsent_ += frame(kSettings, kAck, 0);
    if (header[3] == kHeaders) answer(from_big_endian(header.substr(5)));
  }

  void answer(size_t stream) {
    unsent_ += frame(kHeaders, kEndStream | kEndHeaders, stream,
                     field(":status", "200") + field("content-type", "application/grpc") +
                         field("grpc-status", std::to_string(grpc::RESOURCE_EXHAUSTED)) +
                         field("grpc-message", percent_encoded(reason_)));
    unsent_ += frame(kGoAway, 0, 0, big_endian(stream, 4) + big_endian(0, 4) + reason_);
    has_answered_ = true;
  }

  std::string reason_;
  std::string unsent_ = frame(kSettings, 0, 0);
  size_t bytes_to_skip_ = kPrefaceBytes;
  std::string header_;
  bool has_answered_ = false;
};

}  // namespace

Refusal refuse_grpc_client(const Error& reason) { return GrpcRefusal(reason.message); }

}  // namespace qr::daemon

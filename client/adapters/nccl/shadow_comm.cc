#include "client/adapters/nccl/shadow_comm.h"

#include <algorithm>
#include <charconv>
#include <chrono>
#include <functional>
#include <utility>

#include "client/adapters/nccl/real.h"
#include "client/adapters/nccl/report.h"
#include "client/core/variables.h"

namespace qr::nccl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMaxRanks = 16;
// NCCL's init returns on all ranks at about the same time. A rank that has not joined by this
// deadline is on another node, or lacks the drop-in. Asking through an NCCL collective would be
// quicker, but a rank without the drop-in would match it with its program's next call.
constexpr std::chrono::seconds kMeetWithin{1};

struct Number {
  qr_dtype dtype;
  size_t bytes;
};
// Indexed by Type.
constexpr std::array<Number, 12> kNumbers{{{QR_I8, 1},
                                           {QR_U8, 1},
                                           {QR_I32, 4},
                                           {QR_I32, 4},
                                           {QR_I64, 8},
                                           {QR_I64, 8},
                                           {QR_F16, 2},
                                           {QR_F32, 4},
                                           {QR_F64, 8},
                                           {QR_BF16, 2},
                                           {QR_U8, 1},
                                           {QR_U8, 1}}};
constexpr std::array kOps{QR_SUM, QR_PROD, QR_MAX, QR_MIN, QR_AVG};

bool is_known(Type type) { return static_cast<size_t>(type) < kNumbers.size(); }

// Too many to be real, if it overflows.
size_t bytes_of(const Request& request) {
  return std::min(request.count, SIZE_MAX / 8) * kNumbers[static_cast<size_t>(request.type)].bytes;
}

bool can_reduce(Type type, Operation operation) {
  if (static_cast<size_t>(operation) >= kOps.size() || type > Type::kBf16) return false;
  // Unsigned types run as signed, which gives the same bits only for wrapping sums and products.
  return (type != Type::kU32 && type != Type::kU64) || operation <= Operation::kProd;
}

Code code_of(qr_status status) {
  if (status == QR_OK) return Code::kSuccess;
  remember_error(qr_last_error());
  switch (status) {
    case QR_INVALID_ARGUMENT:
      return Code::kInvalidArgument;
    case QR_MISMATCH:
      return Code::kInvalidUsage;
    case QR_PEER_LOST:
    case QR_ABORTED:
    case QR_TIMEOUT:
      return Code::kRemoteError;
    case QR_DEVICE_ERROR:
      return Code::kDeviceError;
    default:
      return Code::kSystemError;
  }
}

// The daemon executor cannot be captured in a graph. NCCL requires all ranks to capture a call or
// none, so all fall back together.
std::optional<Code> code_unless_unsupported(qr_status status) {
  return status != QR_UNSUPPORTED ? std::optional(code_of(status)) : std::nullopt;
}

qr_comm_options options_with(std::function<bool()>& ends_wait) {
  qr_comm_options options{};
  // The name is unique, and the ranks may come from several launchers.
  options.job = "nccl";
  options.timeout_ms = drop_in_timeout_ms();
  // As in NCCL, graph replays are ordered with other calls unless this variable is 0.
  options.order_graphs = variable("NCCL_GRAPH_MIXING_SUPPORT") == "0" ? 0 : 1;
  options.on_wait = [](void* hook) {
    return (*static_cast<std::function<bool()>*>(hook))() ? 1 : 0;
  };
  options.on_wait_context = &ends_wait;
  return options;
}

// As in NCCL, the variable overrides the communicator's own setting. INT32_MAX stands for no limit.
int32_t block_limit(int configured) {
  if (!variable("QREDUCE_MAX_BLOCKS").empty()) return INT32_MAX;
  const std::string_view text = variable("NCCL_MAX_CTAS");
  int limit = 0;
  std::from_chars(text.data(), text.data() + text.size(), limit);
  if (limit <= 0) limit = configured;
  return limit > 0 ? limit : INT32_MAX;
}

}  // namespace

std::string digest(const std::string& text) {
  const std::hash<std::string> hash;
  return std::to_string(hash(text)) + "-" + std::to_string(hash("+" + text));
}

std::string ShadowComm::name_of_split(int color) {
  return digest(name_ + " split " + std::to_string(++splits_) + " " + std::to_string(color));
}

std::string ShadowComm::name_of_shrunk(const std::string& excluded) {
  return digest(name_ + " shrunk " + std::to_string(++shrinks_) + " " + excluded);
}

void ShadowComm::join(Comm comm, bool is_blocking, const std::atomic<bool>& give_up) {
  Place place{};
  if (QR_REAL(ncclCommUserRank, comm, &place.rank) == Code::kSuccess &&
      QR_REAL(ncclCommCount, comm, &place.world) == Code::kSuccess) {
    join(comm, place, is_blocking, give_up);
  }
}

bool ShadowComm::join_alone(Comm comm, Place place) {
  alone_ = place;
  join(comm, place, true, false);
  return group_.has_value();
}

std::optional<Place> ShadowComm::place_in_split(int color, int key) const try {
  const auto [rank, world] = alone_.value_or(Place{});
  std::function<bool()> never = [] { return false; };
  qr_comm_options options = options_with(never);
  options.backend = QR_BACKEND_CPU;
  const qreduce::Communicator meeting("nccl-split-" + name_ + std::to_string(splits_), rank, world,
                                      options);
  const std::array own{color, key, rank};
  std::vector<std::array<int, 3>> all(world);
  meeting.all_gather(own.data(), all.data(), own.size(), QR_I32);
  std::erase_if(all, [&](const auto& other) { return other[0] != color; });
  const auto before = std::ranges::count_if(all, [&](const auto& other) { return other < own; });
  return Place{static_cast<int>(before), static_cast<int>(all.size())};
} catch (const qreduce::Error& failure) {
  remember_error(failure.what());
  return std::nullopt;
}

void ShadowComm::join(Comm comm, Place place, bool is_blocking, const std::atomic<bool>& give_up) {
  const auto [rank, world] = place;
  int ordinal = 0;
  if (QR_REAL(ncclCommCuDevice, comm, &ordinal) != Code::kSuccess || world == 1 ||
      world > kMaxRanks)
    return;
  // Starting a GPU is slow, so the ranks first join a CPU group, and use it to agree on whether the
  // GPU join succeeded.
  const auto deadline = Clock::now() + kMeetWithin;
  ends_wait_ = [&] { return give_up || Clock::now() > deadline; };
  std::optional<qreduce::Communicator> meeting;
  try {
    qr_comm_options options = options_with(ends_wait_);
    options.backend = QR_BACKEND_CPU;
    options.executor = QR_EXECUTOR_INLINE;
    meeting.emplace("nccl-meeting-" + name_, rank, world, options);

    ends_wait_ = [&] { return give_up.load(); };
    std::array<int32_t, 2> least{block_limit(max_blocks_), is_blocking ? 1 : 0};
    meeting->all_reduce(least.data(), least.data(), least.size(), QR_I32, QR_MIN);
    // Registering waits for the peers, which a non-blocking communicator must not.
    takes_windows_ = least[1] != 0;

    ends_wait_ = [&] { return give_up || meeting->status() != QR_OK; };
    const std::string device = std::to_string(ordinal);
    options = options_with(ends_wait_);
    options.device = device.c_str();
    options.max_blocks = least[0] != INT32_MAX ? least[0] : 0;
    qreduce::Communicator group("nccl-" + name_, rank, world, options);
    ends_wait_ = [&] { return give_up.load(); };
    meeting->barrier();
    plan_ = group.info();
    if (plan_.takeover_max_bytes != 0 || alone_) group_ = std::move(group);
  } catch (const qreduce::Error& failure) {
    if (meeting) meeting->abort();
    const bool is_incomplete = failure.status() == QR_ABORTED || failure.status() == QR_PEER_LOST;
    if (!is_incomplete) warn_once(std::string("running on plain NCCL: ") + failure.what());
  }
  ends_wait_ = [] { return false; };
}

Code ShadowComm::add_window(Window window, void* memory, size_t size_bytes) {
  if (!group_ || is_aborted_ || !takes_windows_) return Code::kSuccess;
  const qr_status status = qr_buffer_register(group_->get(), memory, size_bytes, nullptr);
  if (status == QR_OK) windows_[window] = memory;
  // NCCL allows windows that overlap, and needs no daemon. Calls on such a window are staged.
  if (status != QR_OK && group_->status() == QR_OK)
    warn_once(std::string("a window is copied through staging: ") + qr_last_error());
  return code_of(group_->status());
}

Code ShadowComm::remove_window(Window window) {
  const auto known = windows_.extract(window);
  return known && group_ ? code_of(qr_buffer_deregister(group_->get(), known.mapped()))
                         : Code::kSuccess;
}

std::optional<qr_call> ShadowComm::call_for(const Request& request) const {
  const qr_collective what = request.collective.value_or(QR_BARRIER);
  const bool reduces = what == QR_ALL_REDUCE || what == QR_REDUCE_SCATTER || what == QR_REDUCE;
  if (!group_ || is_aborted_ || (request.count == 0 && !alone_) || !is_known(request.type) ||
      (reduces && !can_reduce(request.type, request.operation))) {
    return std::nullopt;
  }
  const auto [dtype, value_bytes] = kNumbers[static_cast<size_t>(request.type)];
  const bool is_whole = what == QR_ALL_REDUCE || what == QR_REDUCE || what == QR_BROADCAST;
  const size_t shares = is_whole ? 1 : plan_.world;
  if (!alone_ && request.count > plan_.takeover_max_bytes / shares / value_bytes)
    return std::nullopt;
  qr_call call{};
  call.struct_size = sizeof call;
  call.collective = what;
  // NCCL lets ranks name different types for data that it only moves.
  const bool is_bytes = !reduces && what != QR_ALL_GATHER;
  call.dtype = is_bytes ? QR_U8 : dtype;
  call.count = is_bytes ? bytes_of(request) : request.count;
  call.op = reduces ? kOps[static_cast<size_t>(request.operation)] : QR_SUM;
  // What is only moved stays exact: it is often weights, or bits that are not really of this type.
  call.codec = reduces ? QR_CODEC_AUTO : QR_CODEC_EXACT;
  call.in = request.send;
  call.out = request.receive;
  call.root = request.root;
  return call;
}

// Messages of all sizes are taken. If NCCL got some, a group of both kinds would not run as one.
bool ShadowComm::wants(const Request& request) const {
  if (request.collective) return call_for(request).has_value();
  return group_ && !is_aborted_ && is_known(request.type);
}

std::optional<Code> ShadowComm::run(std::span<const Request> messages) const {
  if (!group_ || !wants(messages[0])) return std::nullopt;
  std::vector<qr_message> batch;
  for (const Request& message : messages) {
    // In NCCL an empty message needs no other end.
    if (message.count == 0) continue;
    // NCCL lets a receive overlap a send, and nccl-tests does so.
    batch.push_back({sizeof(qr_message), message.receives ? 2U : 0U, message.root, QR_U8,
                     message.receives ? message.receive : const_cast<void*>(message.send),
                     bytes_of(message)});
  }
  return code_unless_unsupported(
      qr_send_recv(group_->get(), batch.data(), batch.size(), messages[0].stream));
}

std::optional<Code> ShadowComm::run(const Request& request) const {
  if (!request.collective) return run(std::span(&request, 1));
  const std::optional<qr_call> call = call_for(request);
  if (!call) return std::nullopt;
  const bool counts = plan_.codec != QR_CODEC_EXACT && is_reporting();
  const uint64_t quantized = counts ? group_->info().quantized_calls : 0;
  const qr_status status = qr_submit(group_->get(), &*call, request.stream);
  if (counts) count_quantized_calls(group_->info().quantized_calls - quantized);
  return code_unless_unsupported(status);
}

Code ShadowComm::join_streams(const std::vector<Stream>& streams) {
  if (!group_ || is_aborted_ || streams.empty()) return Code::kSuccess;
  return code_of(qr_comm_join_streams(group_->get(), streams.data(), streams.size()));
}

Code ShadowComm::join_streams_when_ready(const std::vector<Stream>& streams) {
  const std::scoped_lock lock(unjoined_mutex_);
  unjoined_ = streams;
  return Code::kSuccess;
}

// Many programs end with ncclCommAbort, or just exit. So a failed group counts as an error only
// once one of this rank's calls has failed.
Code ShadowComm::status() {
  {
    const std::scoped_lock lock(unjoined_mutex_);
    const Code joined = join_streams(std::exchange(unjoined_, {}));
    if (joined != Code::kSuccess) return joined;
  }
  const bool is_hit =
      group_ && !is_aborted_ && group_->status() != QR_OK && group_->info().has_failed_call != 0;
  return is_hit ? code_of(group_->status()) : Code::kSuccess;
}

void ShadowComm::abort() {
  is_aborted_ = true;
  if (group_) qr_comm_abort(group_->get());
}

}  // namespace qr::nccl

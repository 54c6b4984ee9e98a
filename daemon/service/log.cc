#include "daemon/service/log.h"

#include <spdlog/async.h>
#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <spdlog/spdlog.h>

namespace qr::daemon {
namespace {

// Past this many, the oldest lines are lost.
constexpr size_t kQueuedLines = 1024;

class Priority final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& line, const std::tm&,
              spdlog::memory_buf_t& out) override {
    // The syslog priority, indexed by spdlog's level.
    out.push_back("7764322"[line.level]);
  }
  std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<Priority>();
  }
};

}  // namespace

Log::Log(bool is_for_journal) {
  spdlog::init_thread_pool(kQueuedLines, 1);
  spdlog::set_default_logger(spdlog::create_async_nb<spdlog::sinks::stderr_sink_mt>("qreduced"));
  auto format = std::make_unique<spdlog::pattern_formatter>();
  format->add_flag<Priority>('*').set_pattern(is_for_journal ? "<%*>%v"
                                                             : "time=%Y-%m-%dT%T.%e%z level=%l %v");
  spdlog::set_formatter(std::move(format));
}

Log::~Log() { spdlog::shutdown(); }

}  // namespace qr::daemon

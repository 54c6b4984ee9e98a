#include "kernels/cpu/helpers.h"

#include <boost/scope_exit.hpp>

#include "proto/base/quiet_thread.h"

namespace qr::cpu {
namespace {

// Only its address is used.
const Helpers::Work* stop() {
  static const Helpers::Work none;
  return &none;
}

}  // namespace

Helpers::Helpers(uint32_t threads) : helpers_(threads - 1) {
  for (uint32_t number = 1; number < threads; ++number) {
    Helper& helper = helpers_[number - 1];
    helper.thread = start_quiet_thread([&helper, number] {
      pthread_setname_np(pthread_self(), "qreduce-help");
      for (; helper.work.wait(nullptr), helper.work != stop(); helper.give(nullptr))
        (*helper.work)(number);
    });
  }
}

Helpers::Helper::~Helper() { give(stop()); }

void Helpers::Helper::give(const Work* next) {
  work = next;
  work.notify_all();
}

void Helpers::run(uint32_t threads, const Work& work) {
  for (uint32_t number = 1; number < threads; ++number) helpers_[number - 1].give(&work);
  // Also if this thread's part throws, since the helpers use its stack.
  BOOST_SCOPE_EXIT_ALL(&) {
    for (uint32_t number = 1; number < threads; ++number) helpers_[number - 1].work.wait(&work);
  };
  work(0);
}

}  // namespace qr::cpu

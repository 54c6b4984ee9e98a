// The runtime's events and graphs.
#include <atomic>
#include <chrono>
#include <utility>

#include "tests/simulator/device/context.h"

namespace qr::sim {

using Clock = std::chrono::steady_clock;

// One record of an event. It holds the time once the stream has got there.
using Mark = std::atomic<Clock::time_point>;

struct Event {
  const int gpu = current_gpu();
  // Graphs share it, and may outlive the event.
  std::shared_ptr<std::shared_ptr<Mark>> latest = std::make_shared<std::shared_ptr<Mark>>();
  std::shared_ptr<Graph> capture;  // in which it was last recorded
};

namespace {

bool is_reached(const std::shared_ptr<Mark>& mark) {
  return !mark || mark->load() != Clock::time_point{};
}

Command record(const Event& event) {
  return [latest = event.latest](Stream& on) {
    on.push({[mark = *latest = std::make_shared<Mark>()] {
      *mark = Clock::now();
      return Progress::kDone;
    }});
  };
}

Command wait_for(const Event& event) {
  return [latest = event.latest](Stream& on) {
    on.push({[mark = *latest] { return is_reached(mark) ? Progress::kDone : Progress::kStuck; }});
  };
}

// The streams that have joined a capture through its events.
thread_local std::vector<std::shared_ptr<Stream>> forks;

}  // namespace

simError_t wait_in_graph(simStream_t stream, simEvent_t event) {
  return submit(stream, wait_for(*event));
}

simError_t record_at_end_of_graph(simStream_t stream, simEvent_t event, simGraphNode_t& node) {
  return with_stream(stream, [&](Stream& found) {
    if (!found.capture) return simErrorStreamCapture;
    if (node == nullptr) found.capture->at_end.push_back(record(*event));
    node = found.capture.get();
    return simSuccess;
  });
}

}  // namespace qr::sim

namespace sim = qr::sim;

simError_t simEventCreate(simEvent_t* event) {
  *event = new sim::Event;
  return sim::outcome();
}

simError_t simEventCreateWithFlags(simEvent_t* event, unsigned) { return simEventCreate(event); }

simError_t simEventDestroy(simEvent_t event) {
  delete event;
  return sim::outcome();
}

simError_t simEventRecord(simEvent_t event, simStream_t stream) {
  return sim::with_stream(stream, [&](sim::Stream& found) {
    if (found.gpu != event->gpu) return simErrorInvalidHandle;
    event->capture = found.capture;
    if (!found.capture) sim::record (*event)(found);
    return simSuccess;
  });
}

simError_t simStreamWaitEvent(simStream_t stream, simEvent_t event, unsigned) {
  return sim::with_stream(stream, [&](sim::Stream& found) {
    if (event->capture && !found.capture) {
      if (event->capture->id == 0) return simErrorStreamCapture;
      found.capture = event->capture;
      sim::forks.push_back(found.shared_from_this());
    }
    // A capture may not depend on work outside it.
    if (found.capture != event->capture) return simErrorStreamCapture;
    if (!found.capture) sim::wait_for (*event)(found);
    return simSuccess;
  });
}

simError_t simEventSynchronize(simEvent_t event) {
  sim::Stream::await([mark = *event->latest] { return sim::is_reached(mark); });
  return sim::outcome();
}

simError_t simEventElapsedTime(float* milliseconds, simEvent_t start, simEvent_t end) {
  const auto& first = *start->latest;
  const auto& last = *end->latest;
  if (!first || !last) return sim::outcome(simErrorInvalidHandle);
  if (!sim::is_reached(first) || !sim::is_reached(last)) return simErrorNotReady;
  *milliseconds = std::chrono::duration<float, std::milli>(last->load() - first->load()).count();
  return sim::outcome();
}

simError_t simStreamBeginCapture(simStream_t stream, unsigned) {
  static std::atomic<uint64_t> last_id = 0;
  return sim::with_stream(stream, [&](sim::Stream& found) {
    if (stream == nullptr || found.capture) return simErrorStreamCapture;
    found.capture = std::make_shared<sim::Graph>();
    found.capture->id = ++last_id;
    return simSuccess;
  });
}

simError_t simStreamEndCapture(simStream_t stream, simGraph_t* graph) {
  return sim::with_stream(stream, [&](sim::Stream& found) {
    const std::shared_ptr<sim::Graph> ended = std::exchange(found.capture, nullptr);
    if (!ended) return simErrorStreamCapture;
    std::erase_if(sim::forks, [&](const auto& fork) {
      if (fork->capture == ended) fork->capture = nullptr;
      return !fork->capture;
    });
    *graph = new sim::Graph(std::exchange(*ended, {}));
    return simSuccess;
  });
}

simError_t simStreamGetCaptureInfo(simStream_t stream, simStreamCaptureStatus* status,
                                   unsigned long long* id) {
  return sim::with_stream(stream, [&](sim::Stream& found) {
    *status = found.capture ? simStreamCaptureStatusActive : simStreamCaptureStatusNone;
    *id = found.capture ? found.capture->id : 0;
    return simSuccess;
  });
}

simError_t simGraphInstantiateWithFlags(simGraphExec_t* ready, simGraph_t graph, unsigned) {
  *ready = new sim::Graph(*graph);
  return sim::outcome();
}

simError_t simGraphLaunch(simGraphExec_t ready, simStream_t stream) {
  return sim::submit(stream, [graph = *ready](sim::Stream& on) {
    for (const sim::Command& command : graph.commands) command(on);
    for (const sim::Command& command : graph.at_end) command(on);
  });
}

simError_t simGraphDestroy(simGraph_t graph) {
  delete graph;
  return sim::outcome();
}

simError_t simGraphExecDestroy(simGraphExec_t ready) { return simGraphDestroy(ready); }

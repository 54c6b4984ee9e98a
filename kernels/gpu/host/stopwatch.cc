#include "kernels/gpu/host/stopwatch.h"

#include "proto/base/text_field.h"

namespace qr::gpu {
namespace {

Result<> timing(QR_GPU(Error_t) code) { return check(code, "time a run"); }

class GpuStopwatch final : public Stopwatch {
 public:
  explicit GpuStopwatch(std::shared_ptr<Gpu> gpu) : gpu_(std::move(gpu)) {}

  std::string model() const override { return read_text(gpu_->info().model); }

  Result<Mapping> allocate(size_t size_bytes) override {
    const auto scope = gpu_->make_current();
    return gpu_->allocate_private(size_bytes);
  }

  Result<> write(std::byte* to, std::span<const std::byte> bytes) override {
    const auto scope = gpu_->make_current();
    QR_TRY(check(QR_GPU(MemcpyAsync)(to, bytes.data(), bytes.size(), QR_GPU(MemcpyHostToDevice),
                                     gpu_->stream()),
                 "write GPU memory"));
    return gpu_->synchronize();
  }

  Result<std::vector<double>> time_us(const Work& work, bool by_graph, int runs) override {
    const auto scope = gpu_->make_current();
    const Graph graph = by_graph ? QR_TRY(capture(work)) : nullptr;
    std::vector<OwnedEvent> ends(runs + 1);
    for (OwnedEvent& end : ends) end = QR_TRY(gpu_->make_event(QR_GPU(EventDefault)));
    for (const OwnedEvent& end : ends) {
      if (graph) QR_TRY(timing(QR_GPU(GraphLaunch)(graph.get(), gpu_->stream())));
      if (!graph) work(gpu_->stream());
      QR_TRY(timing(QR_GPU(EventRecord)(end.get(), gpu_->stream())));
    }
    QR_TRY(gpu_->synchronize());

    std::vector<double> times(runs);
    for (int run = 0; run < runs; ++run) {
      float milliseconds = 0;
      QR_TRY(timing(QR_GPU(EventElapsedTime)(&milliseconds, ends[run].get(), ends[run + 1].get())));
      times[run] = 1000.0 * milliseconds;
    }
    return times;
  }

 private:
  using Graph = std::shared_ptr<std::remove_pointer_t<QR_GPU(GraphExec_t)>>;

  Result<Graph> capture(const Work& work) const {
    QR_TRY(timing(QR_GPU(StreamBeginCapture)(gpu_->stream(), QR_GPU(StreamCaptureModeRelaxed))));
    work(gpu_->stream());
    QR_GPU(Graph_t) captured = nullptr;
    QR_TRY(timing(QR_GPU(StreamEndCapture)(gpu_->stream(), &captured)));
    QR_GPU(GraphExec_t) ready = nullptr;
    const auto made = QR_GPU(GraphInstantiateWithFlags)(&ready, captured, 0);
    QR_TRY(timing(QR_GPU(GraphDestroy)(captured)));
    QR_TRY(timing(made));
    return Graph(ready, [](auto* held) { (void)QR_GPU(GraphExecDestroy)(held); });
  }

  const std::shared_ptr<Gpu> gpu_;
};

}  // namespace

std::unique_ptr<Stopwatch> make_stopwatch(std::shared_ptr<Gpu> gpu) {
  return std::make_unique<GpuStopwatch>(std::move(gpu));
}

}  // namespace qr::gpu

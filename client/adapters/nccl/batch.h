// A thread's calls. They run at once, or inside an NCCL group are held until ncclGroupEnd.
#pragma once

#include <memory>
#include <vector>

#include "client/adapters/nccl/directory.h"

namespace qr::nccl {

struct NewWindow {
  std::shared_ptr<ShadowComm> shadow;
  Window* handle;  // in a group, NCCL writes it at the end
  void* memory;
  size_t size_bytes;
};

class Batch {
 public:
  static Batch& of_this_thread();

  bool is_open() const { return depth_ != 0; }
  void open() { ++depth_; }
  // These two implement ncclGroupEnd and ncclGroupSimulateEnd.
  Code close();
  Code simulate(void* estimate);

  Code serve(const Request& request);
  // Records the stream of a call in the open group, also of one that is forwarded to NCCL.
  void note_stream(Comm comm, Stream stream);
  void add(std::shared_ptr<PendingInit> init) { inits_.push_back(std::move(init)); }
  Code add(NewWindow window);
  // Keeps an aborted shadow communicator, so that it leaves its group only when the batch ends.
  void keep(std::shared_ptr<ShadowComm> aborted) { aborted_.push_back(std::move(aborted)); }

 private:
  struct Held {
    Request request;
    std::shared_ptr<ShadowComm> shadow;
  };
  struct Streams {
    Comm comm;
    std::vector<Stream> all;
  };

  Code launch() const;
  Code launch_messages(Comm comm) const;
  Code register_windows() const;

  int depth_ = 0;
  std::vector<Held> held_;
  std::vector<Streams> streams_;
  PendingInits inits_;
  std::vector<NewWindow> windows_;
  std::vector<std::shared_ptr<ShadowComm>> aborted_;
};

}  // namespace qr::nccl

// A shadow communicator: the qreduce group that has the same ranks as one NCCL communicator.
#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "client/adapters/nccl/abi.h"
#include "qreduce.hpp"

namespace qr::nccl {

// A call as NCCL's caller made it.
struct Request {
  std::optional<qr_collective> collective;  // none for a send or a receive
  const void* send;
  void* receive;
  size_t count;
  Type type;
  Operation operation;
  Comm comm;
  Stream stream;
  int root = 0;  // or a message's peer
  bool receives = false;
};

// A rank's place in a communicator.
struct Place {
  int rank;
  int world;
};

class ShadowComm {
 public:
  // `name` is the same on all ranks of the communicator, and unique to it.
  // `max_blocks` is the communicator's maxCTAs, or 0.
  ShadowComm(std::string name, int max_blocks) : name_(std::move(name)), max_blocks_(max_blocks) {}

  const std::string& name() const { return name_; }
  int max_blocks() const { return max_blocks_; }

  // Collective. All ranks end up with a group, or none does. `give_up` ends the wait.
  void join(Comm comm, bool is_blocking, const std::atomic<bool>& give_up);
  // The same for ranks that NCCL has refused. `comm` is a stand-in that has only this rank, and
  // must get no call. Returns whether there is a group.
  bool join_alone(Comm comm, Place place);
  const std::optional<Place>& place_if_alone() const { return alone_; }
  // Collective, for such ranks: this rank's place among those of its color.
  std::optional<Place> place_in_split(int color, int key) const;

  // Collective, once NCCL has registered the window. Its memory then is a group buffer too.
  Code add_window(Window window, void* memory, size_t size_bytes);
  Code remove_window(Window window);

  // Names for child communicators. All ranks must make the same sequence of splits, and of shrinks.
  std::string name_of_split(int color);
  std::string name_of_shrunk(const std::string& excluded);

  bool wants(const Request& request) const;
  // Empty if the call must go to NCCL after all. All ranks decide alike.
  std::optional<Code> run(const Request& request) const;
  // The same for sends and receives, which run as one batch on the first one's stream.
  std::optional<Code> run(std::span<const Request> messages) const;

  // Makes each stream wait for the others. The second form defers that to status(), for when NCCL
  // launches a group's calls from its own thread.
  Code join_streams(const std::vector<Stream>& streams);
  Code join_streams_when_ready(const std::vector<Stream>& streams);

  // Call only when NCCL reports success.
  Code status();
  // Aborts the group. All later calls go to NCCL.
  void abort();

 private:
  void join(Comm comm, Place place, bool is_blocking, const std::atomic<bool>& give_up);
  std::optional<qr_call> call_for(const Request& request) const;

  const std::string name_;
  const int max_blocks_;
  std::optional<Place> alone_;
  bool takes_windows_ = false;
  std::map<Window, void*> windows_;
  uint64_t splits_ = 0;
  uint64_t shrinks_ = 0;
  std::function<bool()> ends_wait_;
  std::optional<qreduce::Communicator> group_;
  qr_comm_info plan_{};
  std::atomic<bool> is_aborted_ = false;
  std::mutex unjoined_mutex_;
  std::vector<Stream> unjoined_;
};

// A short hash of `text`, for use in a group's name.
std::string digest(const std::string& text);

}  // namespace qr::nccl

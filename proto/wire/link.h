// A group's link (its transport): where staging memory lies, and the properties that follow from
// that and from the topology. Routes, layouts and kernels read only the properties; `kind` and
// `path` are for the planner and for users.
#pragma once

#include "proto/wire/types.h"

namespace qr {

struct Link {
  LinkKind kind;
  Path path;               // between the two GPUs that are farthest apart
  bool stages_on_gpus;     // staging is in GPU memory, not in host memory
  bool staging_is_remote;  // a GPU reaches even its own staging across PCIe
  bool crosses_pcie;       // so a few thread blocks saturate the link
  bool pushes;             // data for all ranks is written to each; none reads from a peer
  bool maps_peer_buffers;  // each rank maps its peers' group buffers, and not just its own
  uint8_t reserved;

  constexpr bool has_pcie_peers() const { return stages_on_gpus && crosses_pcie; }
  // Whether a codec's arithmetic is slower than the link. The CPU's codecs are only for trying out.
  constexpr bool is_fast() const {
    return !crosses_pcie && (path == Path::kNvlink || (stages_on_gpus && path != Path::kXgmi));
  }
};
static_assert(sizeof(Link) == 8);

// `kind` must not be kAuto. A library of protocol version 1 cannot push.
constexpr Link make_link(BackendKind backend, LinkKind kind, Path path, bool can_push = true) {
  const bool on_gpus = backend != BackendKind::kCpu;
  const bool is_peer = kind == LinkKind::kPeer;
  const bool is_over_pcie = is_peer ? path >= Path::kPcieSwitch : on_gpus;
  return {
      .kind = kind,
      .path = path,
      .stages_on_gpus = is_peer,
      .staging_is_remote = on_gpus && !is_peer,
      .crosses_pcie = is_over_pcie,
      .pushes = is_peer && is_over_pcie && can_push,
      .maps_peer_buffers = is_peer || !on_gpus,
      .reserved = 0,
  };
}

}  // namespace qr

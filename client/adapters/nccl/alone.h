// Communicators of ranks that share a GPU. NCCL takes them from 2.30 on, with a setting that the
// drop-in makes. If it refuses them, qreduce serves them alone. The program then gets a stand-in: a
// real communicator of one rank, which keeps NCCL's local functions working.
#pragma once

#include "client/adapters/nccl/directory.h"

namespace qr::nccl {

// Collective. Null if the ranks cannot form a group either.
Comm make_stand_in(std::string name, Place place, int max_blocks);
Code split_stand_in(ShadowComm& parent, int color, int key, int max_blocks, Comm* child);

bool is_alone(Comm comm);
// For a call that only NCCL could serve.
Code refuse_alone();

}  // namespace qr::nccl

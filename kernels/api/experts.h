// What the library needs of a back end to route tokens to experts.
#pragma once

#include <span>

#include "kernels/api/interface.h"
#include "proto/base/host_memory.h"
#include "proto/shared/experts.h"

namespace qr {

enum class Halves : uint8_t { kBoth, kSend, kReceive };

// A dispatch or a combine, with checked arguments.
struct ExpertCall {
  ExpertSignature signature;
  uint32_t tokens;
  std::byte* values;  // the tokens: a dispatch's input, or a combine's output
  std::byte* rows;    // the experts' side
  std::byte* route;

  // Of a dispatch.
  const std::byte* ids;
  bool has_long_ids;
  uint32_t* counts;
  float* scales;

  // Of a combine.
  const float* weights;
  uint64_t rows_offset;  // within the signature's group buffer, if it names one

  constexpr bool dispatches() const { return signature.step == ExpertStep::kDispatch; }
  // Whether a token's rank reads its expert's row where it lies. Else the row is sent to it.
  constexpr bool reads_in_place(uint32_t rank, uint32_t other) const {
    return rank == other || signature.rows != BufferId::kNone;
  }
};

// One rank's end of one set of experts. A GPU's queues its work on `stream`.
class ExpertExecutor : public Interface {
 public:
  // `rows_buffer` has every rank's part of the signature's group buffer.
  virtual Result<> run(const ExpertCall& call, Halves halves, std::span<const Mapping> rows_buffer,
                       void* stream) = 0;
  // What a call leaves after a failure: no rows, or NaN.
  virtual Result<> poison(const ExpertCall& call, void* stream) = 0;
};

}  // namespace qr

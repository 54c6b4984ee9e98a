#include "client/core/argument_checks.h"

#include <bit>

#include "client/core/sized_struct.h"

namespace qr::client {
namespace {

constexpr size_t kFirstCombinerBytes = 24;
static_assert(sizeof(qr_combiner) == kFirstCombinerBytes);

// Every tile and message is a multiple of this, so none splits an item.
constexpr uint32_t kMaxItemBytes = 64;

}  // namespace

Result<Combiner> read_combiner(const qr_call& request, uint32_t world, Call& call) {
  const qr_combiner given =
      QR_TRY(read_struct(request.combiner, kFirstCombinerBytes, "qr_combiner"));
  if (!reduces(call.collective)) return bad("{} does not take a combiner", name(call.collective));
  if (call.dtype != Dtype::kU8 || call.op != Op::kSum)
    return bad("with a combiner, the dtype must be QR_U8 and `op` must be zero");
  if (given.combine == nullptr) return bad("qr_combiner.combine is NULL");
  if (given.id == 0 || given.id > UINT8_MAX)
    return bad("qr_combiner.id is {}; it must be 1 to {}", given.id, UINT8_MAX);
  if (!std::has_single_bit(given.item_bytes) || given.item_bytes > kMaxItemBytes) {
    return bad("qr_combiner.item_bytes is {}; it must be a power of two, up to {}",
               given.item_bytes, kMaxItemBytes);
  }
  for (const uint64_t count :
       call.is_unequal ? std::span(request.send_counts, world) : std::span(&request.count, 1)) {
    if (count % given.item_bytes != 0)
      return bad("a count of {} is not a whole number of {}-byte items", count, given.item_bytes);
  }
  call.combiner = static_cast<uint8_t>(given.id);
  return Combiner{given.combine, given.context, given.item_bytes};
}

}  // namespace qr::client

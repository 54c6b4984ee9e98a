#include "kernels/cpu/handshake.h"

#include "kernels/cpu/arithmetic.h"

namespace qr::cpu {

Result<> Handshake::post(const std::byte* data, size_t size_bytes) {
  QR_TRY(control_.await([&] { return own_.blockers(); }, {wait_.call, true}));
  size_bytes_ = size_bytes;
  own_data_ = data;
  if (data != nullptr) cpu::copy(own_.data(size_bytes), data, size_bytes);
  own_.post(tag(), digest_);
  tap_doorbell(control_.own().doorbell);
  if (data != nullptr) own_.speed_up(size_bytes);
  return Ok{};
}

bool Handshake::agrees(int peer) const {
  const FifoEntry& theirs = fifos_.broadcasts[peer].next();
  return theirs.tag == tag() && theirs.value == digest_;
}

Result<> Handshake::await_all() {
  QR_TRY(control_.await([&] { return silent(fifos_.broadcasts, peers_); }, wait_));
  own_.note_handshake();
  is_complete_ = digest_ != kDeclines;
  each_rank(peers_, [&](int peer) { is_complete_ &= agrees(peer); });
  if (!is_complete_) return explain_difference();
  return Ok{};
}

Error Handshake::explain_difference() const {
  bool is_declined = digest_ == kDeclines;
  RankSet different = 0;
  RankSet out_of_step = 0;
  each_rank(peers_, [&](int peer) {
    const FifoEntry& theirs = fifos_.broadcasts[peer].next();
    if (theirs.tag != tag()) out_of_step |= only(peer);
    if (!agrees(peer)) different |= only(peer);
    is_declined |= theirs.value == kDeclines;
  });
  if (is_declined && out_of_step == 0) return {Status::kDeclined, "a rank declined"};
  return control_.raise_mismatch(std::countr_zero(out_of_step != 0 ? out_of_step : different),
                                 wait_.call);
}

// A leader that made another call gives no verdict, so its handshake comes first. After any
// difference, this rank reads all handshakes to name it.
Result<> Handshake::follow(int leader, FifoEntry& verdict) {
  QR_TRY(control_.await([&] { return silent(fifos_.broadcasts, only(leader)); }, wait_));
  if (!agrees(leader)) return complete();
  // Pairs with the release in announce().
  const auto undecided = [&] { return RankSet{load_acquire(verdict.value) != number_} << leader; };
  QR_TRY(control_.await(undecided, wait_));
  if (verdict.tag == 0) return complete();
  own_.note_handshake();
  return Ok{};
}

void Handshake::announce(FifoEntry& verdict, bool all_agree) const {
  verdict.tag = all_agree ? 1 : 0;
  store_release(verdict.value, number_);
  tap_doorbell(control_.own().doorbell);
}

}  // namespace qr::cpu

// Converts a Tuning to and from its gRPC message.
#pragma once

#include "proto/control.pb.h"
#include "proto/wire/plan.h"

namespace qr {

inline qreduce::v1::Tuning to_message(const Tuning& tuning) {
  qreduce::v1::Tuning message;
  message.set_one_shot_words_max_bytes(tuning.one_shot_words_max_bytes);
  message.set_two_shot_words_max_bytes(tuning.two_shot_words_max_bytes);
  message.set_one_shot_tiles_max_bytes(tuning.one_shot_tiles_max_bytes);
  message.set_direct_min_bytes(tuning.direct_min_bytes);
  message.set_codec_min_bytes(tuning.codec_min_bytes);
  message.set_blocks(tuning.blocks);
  message.set_share_bytes(tuning.share_bytes);
  message.set_direct_blocks(tuning.direct_blocks);
  return message;
}

inline Tuning from_message(const qreduce::v1::Tuning& message) {
  return {message.one_shot_words_max_bytes(),
          message.two_shot_words_max_bytes(),
          message.one_shot_tiles_max_bytes(),
          message.direct_min_bytes(),
          message.codec_min_bytes(),
          message.blocks(),
          message.share_bytes(),
          message.direct_blocks()};
}

}  // namespace qr

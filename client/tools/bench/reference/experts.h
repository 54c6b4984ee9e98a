// What a dispatch and a combine must give, worked out token by token.
#pragma once

#include "client/tools/bench/reference/array.h"

namespace qr::bench {

// One rank's input.
struct Tokens {
  Array values;   // [tokens, hidden]
  Array ids;      // [tokens, top_k], of i32 or i64
  Array weights;  // [tokens, top_k], of f32
};

// For each token, `top_k` different experts, all equally likely.
Tokens make_tokens(const qr_experts_options& shape, size_t tokens, uint64_t seed);

struct TokenPlace {
  size_t rank;
  size_t token;
};

// The tokens of an expert's rows, in order. `ids` go by rank.
std::vector<TokenPlace> tokens_of(const std::vector<Array>& ids, size_t top_k, size_t expert);

// The weighted sums, if expert e multiplies its rows by factor(e).
Array combined(const Tokens& tokens, size_t top_k, double (*factor)(size_t expert));

}  // namespace qr::bench

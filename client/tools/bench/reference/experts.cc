#include "client/tools/bench/reference/experts.h"

#include <numeric>
#include <random>

#include "client/tools/bench/reference/inputs.h"

namespace qr::bench {

Tokens make_tokens(const qr_experts_options& shape, size_t tokens, uint64_t seed) {
  Tokens made{make_input(shape.dtype, tokens * shape.hidden, seed),
              Array(QR_I32, tokens * shape.top_k),
              make_input(QR_F32, tokens * shape.top_k, seed + 1000)};
  std::mt19937_64 random(seed);
  std::vector<int32_t> experts(shape.num_experts);
  std::iota(experts.begin(), experts.end(), 0);
  for (size_t choice = 0; choice < made.ids.count(); ++choice) {
    const size_t k = choice % shape.top_k % experts.size();
    std::swap(experts[k], experts[k + random() % (experts.size() - k)]);
    made.ids.set_raw(choice, experts[k]);
  }
  return made;
}

std::vector<TokenPlace> tokens_of(const std::vector<Array>& ids, size_t top_k, size_t expert) {
  std::vector<TokenPlace> places;
  for (size_t rank = 0; rank < ids.size(); ++rank) {
    for (size_t token = 0; token < ids[rank].count() / top_k; ++token) {
      bool chose = false;
      for (size_t k = 0; k < top_k; ++k)
        chose = chose || ids[rank].get(token * top_k + k) == static_cast<double>(expert);
      if (chose) places.push_back({rank, token});
    }
  }
  return places;
}

Array combined(const Tokens& tokens, size_t top_k, double (*factor)(size_t)) {
  const size_t count = tokens.ids.count() / top_k;
  const size_t hidden = count != 0 ? tokens.values.count() / count : 0;
  Array sums(tokens.values.dtype(), tokens.values.count());
  Array result(sums.dtype(), 1);
  for (size_t i = 0; i < sums.count(); ++i) {
    const double value = tokens.values.get(i);
    float sum = 0;
    for (size_t choice = i / hidden * top_k; choice < (i / hidden + 1) * top_k; ++choice) {
      const double id = tokens.ids.get(choice);
      if (id < 0) continue;
      result.set(0, value * factor(static_cast<size_t>(id)));
      sum += tokens.weights.raw<float>(choice) * static_cast<float>(result.get(0));
    }
    sums.set(i, sum);
  }
  return sums;
}

}  // namespace qr::bench

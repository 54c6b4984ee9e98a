#include "daemon/cli/assess_samples.h"

#include <cmath>
#include <fstream>
#include <set>

#include "kernels/api/rehearsal.h"
#include "kernels/select/task.h"
#include "proto/base/error.h"

namespace qr::cli {
namespace {

struct RankSample {
  Sample head{};
  std::vector<std::byte> values;
};

// Empty at the end of the file, or where the rank was cut short.
std::optional<RankSample> read_sample(std::ifstream& file) {
  RankSample sample;
  Sample& head = sample.head;
  if (!file.read(reinterpret_cast<char*>(&head), sizeof head)) return std::nullopt;
  const Call call = read_signature(head.signature);
  if (head.world > kMaxRanks || !validate(call, head.world) || !can_be_lossy(call) ||
      head.count > kMostSampleBytes / head.world / size_of(call.dtype)) {
    return std::nullopt;
  }
  sample.values.resize(head.count * call.in_shares(head.world) * size_of(call.dtype));
  file.read(reinterpret_cast<char*>(sample.values.data()), std::ssize(sample.values));
  return file ? std::optional(std::move(sample)) : std::nullopt;
}

Result<SampledCall> try_call(std::span<const RankSample> ranks, Rehearsal& rehearsal) {
  const Sample& first = ranks[0].head;
  SampledCall result{first.number, read_signature(first.signature), first.row_length, {}, 0};
  Call call = result.call.piece_of(first.count);
  std::vector<const std::byte*> inputs;
  for (const RankSample& rank : ranks) {
    inputs.push_back(rank.values.data());
    if (rank.head.row_length != first.row_length) result.row_length = 0;
  }
  const std::vector<float> exact = QR_TRY(rehearsal.run(call, 0, inputs));
  for (const CodecRow& row : kCodecs) {
    if (!is_lossy(row.codec)) continue;
    call.codec = row.codec;
    const uint32_t row_length = scaled_row_length(call, result.row_length, first.world);
    const std::vector<float> lossy = QR_TRY(rehearsal.run(call, row_length, inputs));
    for (size_t i = 0; i < exact.size(); ++i) {
      const double error = double{lossy[i]} - exact[i];
      if (std::isfinite(error))
        result.trial.error_squares[static_cast<size_t>(row.codec)] += error * error;
    }
  }
  for (const double value : exact) result.trial.squares += std::isfinite(value) ? value * value : 0;
  result.level =
      std::log2(std::max(result.trial.squares / static_cast<double>(exact.size()), 1e-90)) / 2;
  return result;
}

// All ranks write a sample for the same calls, so their files go in step.
Result<SampledGroup> try_group(const std::filesystem::path& folder, uint64_t id) {
  SampledGroup group;
  std::vector<std::ifstream> files;
  std::optional<Rehearsal> rehearsal;
  for (;;) {
    std::vector<RankSample> ranks;
    do {
      if (files.size() == ranks.size())
        files.emplace_back(folder / fmt::format("{}.{}", id, ranks.size()), std::ios::binary);
      std::optional<RankSample> sample = read_sample(files[ranks.size()]);
      if (!sample) return group;
      ranks.push_back(std::move(*sample));
    } while (ranks.size() < ranks[0].head.world);

    const Sample& first = ranks[0].head;
    if (!rehearsal) rehearsal.emplace(group.world = first.world, first.on_fast_link != 0);
    // Ranks with different row lengths may have taken different values.
    const bool is_whole =
        first.count != 0 && std::ranges::all_of(ranks, [&](const RankSample& rank) {
          const Sample& head = rank.head;
          return head.signature == first.signature && head.count == first.count &&
                 head.world == group.world &&
                 (head.row_length == first.row_length ||
                  head.count == read_signature(head.signature).count);
        });
    if (is_whole) {
      group.calls.push_back(QR_TRY(try_call(ranks, *rehearsal)));
    } else {
      ++group.missed_calls;
    }
  }
}

}  // namespace

void Trial::add(const Trial& other) {
  squares += other.squares;
  for (size_t i = 0; i < error_squares.size(); ++i) error_squares[i] += other.error_squares[i];
}

double Trial::error(Codec codec) const {
  return squares > 0 ? std::sqrt(error_squares[static_cast<size_t>(codec)] / squares) : 0;
}

Result<std::vector<SampledGroup>> try_codecs(const std::filesystem::path& folder) {
  std::set<uint64_t> ids;
  for (const auto& file : std::filesystem::directory_iterator(folder))
    ids.insert(std::strtoull(file.path().stem().c_str(), nullptr, 10));
  std::vector<SampledGroup> groups;
  for (const uint64_t id : ids) {
    SampledGroup group = QR_TRY(try_group(folder, id));
    if (group.world != 0) groups.push_back(std::move(group));
  }
  return groups;
}

}  // namespace qr::cli

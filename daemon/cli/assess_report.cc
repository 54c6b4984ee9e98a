#include "daemon/cli/assess_report.h"

#include <fmt/format.h>

#include <cmath>
#include <map>
#include <ranges>

#include "daemon/cli/output.h"
#include "kernels/select/task.h"
#include "proto/wire/names.h"

namespace qr::cli {
namespace {

using Entry = Assessment::Entry;

constexpr std::span kLossyCodecs =
    std::span(kCodecs).subspan<static_cast<size_t>(Codec::kExact) + 1>();

// A step may have another number of rows than the one before it.
bool are_alike(const SampledCall& a, const SampledCall& b) {
  const auto kind = [](const SampledCall& of) {
    return std::tuple(of.call.collective, of.call.dtype,
                      of.row_length != 0 ? of.row_length : of.call.count);
  };
  return kind(a) == kind(b) && std::abs(a.level - b.level) < 0.5;
}

uint64_t find_period(std::span<const SampledCall> calls) {
  std::map<uint64_t, const SampledCall*> by_number;
  for (const SampledCall& call : calls) by_number[call.number] = &call;
  const uint64_t span = calls.back().number - calls.front().number + 1;
  // For each period from 1: how many of the calls are like the one a period later.
  std::vector<double> fits;
  for (uint64_t period = 1; period <= span / 2; ++period) {
    double pairs = 0;
    double alike = 0;
    for (const SampledCall& call : calls) {
      const auto later = by_number.find(call.number + period);
      if (later == by_number.end()) continue;
      pairs += 1;
      alike += are_alike(call, *later->second) ? 1 : 0;
    }
    fits.push_back(alike / std::max(pairs, 1.0));
  }
  const double best = fits.empty() ? 0 : std::ranges::max(fits);
  if (best < 0.7) return span;
  return 1 + (std::ranges::find_if(fits, [&](double fit) { return fit >= best - 0.03; }) -
              fits.begin());
}

uint64_t input_bytes(const Entry& entry, uint32_t world) {
  return entry.calls * entry.call.size_bytes() * entry.call.in_shares(world);
}

// Of one rank's inputs, less its offer for column scales.
double saved_bytes(const Entry& entry, uint32_t world, Codec codec) {
  Call call = entry.call;
  call.codec = codec;
  const uint64_t wire_bytes = call.count * call.in_shares(world) * bytes_of_16_values(codec) / 16 +
                              scaled_row_length(call, entry.row_length, world);
  return static_cast<double>(input_bytes(entry, world) - entry.calls * wire_bytes);
}

std::string shape_of(const Entry& entry, uint32_t world) {
  const uint64_t count = entry.call.count * entry.call.in_shares(world);
  if (entry.row_length == 0) return std::to_string(count);
  return fmt::format("{} x {}", count / entry.row_length, entry.row_length);
}

std::string title_of(std::span<const Assessment> groups, size_t index) {
  const Assessment& group = groups[index];
  return fmt::format("Group {} of {}: {} ranks, {} calls in a step", index + 1, groups.size(),
                     group.world, group.period);
}

std::string table_of(const Assessment& group) {
  std::vector<Row> rows{{"PLACE", "CALL", "SHAPE", "TYPE", "CALLS", "INPUT"}};
  for (const CodecRow& codec : kLossyCodecs) rows[0].emplace_back(codec.name);
  for (const Entry& entry : group.entries) {
    Row& row = rows.emplace_back(Row{std::to_string(entry.place), name(entry.call.collective),
                                     shape_of(entry, group.world), name(entry.call.dtype),
                                     std::to_string(entry.calls),
                                     mebibytes(input_bytes(entry, group.world))});
    const auto bytes = static_cast<double>(input_bytes(entry, group.world));
    for (const CodecRow& codec : kLossyCodecs) {
      row.push_back(fmt::format("{:#.3g} % ({:.0f} %)", 100 * entry.trial.error(codec.codec),
                                100 * saved_bytes(entry, group.world, codec.codec) / bytes));
    }
  }
  std::string table = format_table(rows);
  if (group.missed_calls == 0) return table;
  return table + fmt::format(
                     "{} more calls could not be sampled: they were captured in a graph, or their "
                     "input was split, "
                     "transposed or shaped differently between ranks.\n",
                     group.missed_calls);
}

void describe(const Entry& entry, uint32_t world, google::protobuf::Struct& out) {
  auto& fields = *out.mutable_fields();
  fields["collective"].set_string_value(name(entry.call.collective));
  fields["dtype"].set_string_value(name(entry.call.dtype));
  for (const auto& [key, value] : {std::pair{"place", entry.place},
                                   {"count", entry.call.count * entry.call.in_shares(world)},
                                   {"row_length", entry.row_length},
                                   {"calls", entry.calls},
                                   {"bytes", input_bytes(entry, world)}}) {
    fields[key].set_number_value(static_cast<double>(value));
  }
  auto& codecs = *fields["codecs"].mutable_struct_value()->mutable_fields();
  for (const CodecRow& codec : kLossyCodecs) {
    auto& result = *codecs[codec.name].mutable_struct_value()->mutable_fields();
    result["error"].set_number_value(entry.trial.error(codec.codec));
    result["saved_bytes"].set_number_value(saved_bytes(entry, world, codec.codec));
  }
}

constexpr int kPanelHeight = 360;

// The error goes from 0.01 % to 100 %, on a logarithmic scale.
std::string panel_of(const Assessment& group, const std::string& title) {
  constexpr std::array kColors{"#0072b2", "#009e73", "#e69f00", "#d55e00", "#56b4e9", "#cc79a7"};
  const auto x_of = [&](uint64_t place) {
    return 70 + 640 * (static_cast<double>(place) + 0.5) / static_cast<double>(group.period);
  };
  const auto y_of = [](double error) { return 40 - 70 * std::log10(std::clamp(error, 1e-4, 1.0)); };
  const auto text = [](double x, double y, std::string_view words, const char* color = "black") {
    return fmt::format(R"(<text x="{:.0f}" y="{:.0f}" fill="{}">{}</text>)", x, y, color, words);
  };
  std::string svg = text(70, 24, title + ". Error by place in the step");
  for (const double error : {1.0, 0.1, 0.01, 1e-3, 1e-4}) {
    svg += fmt::format(R"(<path d="M70 {:.0f}h640" stroke="#ccc"/>)", y_of(error));
    svg += text(15, y_of(error) + 4, fmt::format("{:g} %", 100 * error));
  }
  for (uint64_t place = 0; place < group.period; place += ceil_div<uint64_t>(group.period, 12))
    svg += text(x_of(place) - 4, 340, std::to_string(place));
  for (size_t i = 0; i < kLossyCodecs.size(); ++i) {
    const char* const color = kColors[i % kColors.size()];
    svg += text(725, 55 + 20 * static_cast<double>(i), kLossyCodecs[i].name, color);
    for (const Entry& entry : group.entries) {
      svg += fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3" fill="{}"/>)", x_of(entry.place),
                         y_of(entry.trial.error(kLossyCodecs[i].codec)), color);
    }
  }
  return svg;
}

}  // namespace

Assessment sum_up(const SampledGroup& group, uint64_t period) {
  if (period == 0) period = group.calls.empty() ? 1 : find_period(group.calls);
  std::map<std::tuple<uint64_t, Collective, Dtype, uint64_t, uint64_t>, Entry> entries;
  for (const SampledCall& sampled : group.calls) {
    const Call& call = sampled.call;
    const uint64_t place = sampled.number % period;
    const std::tuple key{place, call.collective, call.dtype, sampled.row_length, call.count};
    Entry& entry = entries.try_emplace(key, Entry{place, call, sampled.row_length}).first->second;
    entry.calls += 1;
    entry.trial.add(sampled.trial);
  }
  const auto sorted = std::views::values(entries);
  return {group.world, period, group.missed_calls, {sorted.begin(), sorted.end()}};
}

std::string as_table(std::span<const Assessment> groups) {
  std::string text =
      "Each codec's error against the exact result, and in brackets the bytes that it saves.\n";
  for (size_t i = 0; i < groups.size(); ++i)
    text += fmt::format("\n{}\n{}", title_of(groups, i), table_of(groups[i]));
  return text;
}

google::protobuf::Struct as_json(std::span<const Assessment> groups) {
  google::protobuf::Struct all;
  auto& list = *(*all.mutable_fields())["groups"].mutable_list_value();
  for (const Assessment& group : groups) {
    auto& fields = *list.add_values()->mutable_struct_value()->mutable_fields();
    fields["world"].set_number_value(group.world);
    fields["period"].set_number_value(static_cast<double>(group.period));
    fields["missed_calls"].set_number_value(static_cast<double>(group.missed_calls));
    auto& entries = *fields["places"].mutable_list_value();
    for (const Entry& entry : group.entries)
      describe(entry, group.world, *entries.add_values()->mutable_struct_value());
  }
  return all;
}

std::string as_plot(std::span<const Assessment> groups) {
  std::string svg = fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="780" height="{}" font-family="sans-serif" )"
      R"(font-size="13"><rect width="100%" height="100%" fill="white"/>)",
      kPanelHeight * groups.size());
  for (size_t i = 0; i < groups.size(); ++i) {
    svg += fmt::format("\n<g transform=\"translate(0 {})\">{}</g>", kPanelHeight * i,
                       panel_of(groups[i], title_of(groups, i)));
  }
  return svg + "\n</svg>\n";
}

}  // namespace qr::cli

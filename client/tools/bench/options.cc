#include "client/tools/bench/options.h"

#include <CLI/CLI.hpp>
#include <map>
#include <sstream>

#include "proto/wire/call.h"
#include "proto/wire/names.h"

namespace qr::bench {
namespace {

// Accepts the words by which the library names an enumeration's values.
template <class Enum>
CLI::Validator one_of(std::map<std::string, std::string> aliases = {}) {
  const auto translate = [aliases = std::move(aliases)](std::string& text) -> std::string {
    const auto alias = aliases.find(text);
    const Result<Enum> value = parse<Enum>(alias != aliases.end() ? alias->second : text, "it");
    if (!value) return value.error().message;
    text = std::to_string(static_cast<int>(*value));
    return "";
  };
  std::string words;
  for (const char* word : names_of(Enum{})) words += (words.empty() ? "" : "|") + std::string(word);
  return {translate, words};
}

void add_nccl_tests_flags(CLI::App& app, Options& options) {
  const std::map<std::string, std::string> nccl_types{
      {"half", "f16"}, {"bfloat16", "bf16"}, {"float", "f32"}, {"double", "f64"},
      {"int8", "i8"},  {"uint8", "u8"},      {"int32", "i32"}, {"int64", "i64"}};
  const CLI::Range positive(1, 1 << 20);
  app.add_option("-b,--minbytes", options.min_bytes, "The first size [16K]")
      ->transform(CLI::AsSizeValue(false));
  app.add_option("-e,--maxbytes", options.max_bytes, "The last size [64M]")
      ->transform(CLI::AsSizeValue(false));
  app.add_option("-f,--stepfactor", options.factor, "From one size to the next [4]")
      ->check(CLI::Range(2, 1 << 30));
  app.add_option("-n,--iters", options.iterations, "Calls in one timed run [20]")->check(positive);
  app.add_option("-w,--warmup_iters", options.warm_up, "Calls before each timed run [5]")
      ->check(CLI::Range(0, 1 << 20));
  app.add_option("-r,--repeats", options.repeats, "Timed runs; the median is shown [5]")
      ->check(positive);
  app.add_option("-d,--datatype", options.dtype, "[bf16]")->transform(one_of<Dtype>(nccl_types));
  app.add_option("-o,--op", options.op, "[sum]")->transform(one_of<Op>());
  app.add_option("-G,--graph,--cudagraph", options.graph,
                 "Capture each run's calls, and time the replay. A count other than 0 means yes")
      ->expected(0, 1)
      ->default_str("1");
}

void add_form_flags(CLI::App& app, Options& options) {
  std::vector<std::pair<std::string, int>> forms;
  forms.reserve(kFormNames.size());
  for (const char* word : kFormNames) forms.emplace_back(word, forms.size());
  const CLI::Range positive(1, 1 << 20);
  app.add_option("--form", options.forms, "One or more, with commas [all-reduce]")
      ->delimiter(',')
      ->transform(CLI::CheckedTransformer(forms, CLI::ignore_case));
  app.add_option("--split-k", options.split_k, "Slabs [4]")->check(positive);
  app.add_option("--columns", options.columns, "Values in a whole row [4096]")->check(positive);
  app.add_option("--outer", options.outer, "A permutation's first dimension [8]")->check(positive);
  app.add_flag("--fp8", options.fp8, "The norm's output is FP8");
}

void add_join_flags(CLI::App& app, qr_comm_options& join) {
  app.add_option("--backend", join.backend, "[auto: a GPU if there is one]")
      ->envname("QREDUCE_BACKEND")
      ->transform(one_of<BackendKind>());
  app.add_option("--executor", join.executor)->transform(one_of<Executor>());
  app.add_option("--link", join.link)->transform(one_of<LinkKind>());
  app.add_option("--algorithm", join.algorithm)->transform(one_of<Algorithm>());
}

void check(const Options& options) {
  if (options.min_bytes > options.max_bytes) {
    throw CLI::ValidationError("the first size (-b) is larger than the last (-e)");
  }
  if (!options.inputs.empty() && options.forms != std::vector{Form::kAllReduce}) {
    throw CLI::ValidationError("--input is for all-reduce alone");
  }
  if (options.refined && options.forms != std::vector{Form::kAllReduce}) {
    throw CLI::ValidationError("--refined is for all-reduce alone");
  }
  const bool lossy =
      std::ranges::any_of(options.codecs, [](qr_codec codec) { return codec > QR_CODEC_EXACT; });
  for (const Form form : options.forms) {
    if (!lossy || (form != Form::kBroadcast && form != Form::kAllToAll && form != Form::kRing &&
                   form != Form::kNorm && form < Form::kPermute))
      continue;
    throw CLI::ValidationError(std::string(kFormNames[static_cast<size_t>(form)]) +
                               " is measured with the exact codec alone");
  }
}

}  // namespace

std::optional<int> read_options(int argc, char** argv, bool speaking, Options& options) {
  CLI::App app(
      "Measures and checks collectives, beside NCCL on a GPU and MPI on the CPU.\n"
      "Start it like this: qreduce run -- mpirun -np 4 qreduce-bench",
      "qreduce-bench");
  add_nccl_tests_flags(app, options);
  add_form_flags(app, options);
  add_join_flags(app, options.join);
  std::string memory = "plain";
  app.add_option("--codec", options.codecs, "One or more, with commas [exact; with --input, all]")
      ->delimiter(',')
      ->transform(one_of<Codec>());
  app.add_option("--memory", memory, "Plain pointers, or group buffers and NCCL's windows [plain]")
      ->transform(CLI::IsMember({"plain", "group", "both"}, CLI::ignore_case));
  app.add_flag("--peers,!--no-peers", options.peers, "Run NCCL or MPI too [on]");
  app.add_option("--max-blocks", options.max_blocks,
                 "Thread blocks a rank; one or more, with commas")
      ->delimiter(',');
  app.add_option("--groups", options.groups, "Hold this many groups, and also time the last [1]")
      ->check(CLI::Range(1, 1024));
  app.add_option("--nccl-blocks", options.nccl_blocks, "Block counts to try [0: NCCL's choice]")
      ->delimiter(',')
      ->check(CLI::Range(0, 1024));
  app.add_flag("--limits", options.limits, "Also measure the plain copies that bound the speed");
  app.add_option(
      "--input", options.inputs,
      "Reduce files, not random values: one for each rank, or one name with {rank} in "
      "it. They are .npy files, converted to type -d if that is given, or raw values of type -d");
  app.add_flag("--heavy-tails", options.heavy_tails,
               "Draw from Student's t(4), not the normal distribution");
  app.add_flag("--refined", options.refined,
               "Also run each codec with column scales for rows of --columns, and with feedback");
  app.add_option("--csv", options.csv, "Also write the results to this file");

  try {
    app.parse(argc, argv);
    check(options);
  } catch (const CLI::ParseError& failure) {
    std::ostringstream unheard;
    return speaking ? app.exit(failure) : app.exit(failure, unheard, unheard);
  }
  options.dtype_is_given = app.count("-d") > 0;
  options.plain_memory = memory != "group";
  options.group_buffers = memory != "plain";
  return std::nullopt;
}

void settle_codecs(Options& options) {
  const auto check_fit = [&](qr_codec codec) {
    return validate(Call{.dtype = static_cast<Dtype>(options.dtype),
                         .op = static_cast<Op>(options.op),
                         .codec = static_cast<Codec>(codec)});
  };
  for (const qr_codec codec : options.codecs) {
    if (codec == QR_CODEC_AUTO) throw std::invalid_argument("--codec: name a codec, not auto");
    if (const Result<> fit = check_fit(codec); !fit)
      throw std::invalid_argument(fit.error().message);
  }
  if (!options.codecs.empty()) return;
  const bool all = !options.inputs.empty() && check_fit(QR_CODEC_Q8);
  for (size_t codec = QR_CODEC_EXACT;
       codec < (all ? names_of(Codec{}).size() : size_t{QR_CODEC_Q8}); ++codec) {
    options.codecs.push_back(static_cast<qr_codec>(codec));
  }
}

}  // namespace qr::bench

#include <algorithm>
#include <chrono>

#include "base/os/memory.h"
#include "cleave/run.h"
#include "compiler/hub.h"
#include "compiler/running.h"
#include "compiler/text_samples.h"
#include "formats/common/file_kind.h"
#include "formats/onnx/onnx.h"
#include "operators/chain/chain.h"
#include "runtime/profile.h"
#include "tensor/recipes.h"
#include "verify/data.h"
#include "verify/decoder.h"
#include "verify/demands.h"
#include "verify/feeds.h"
#include "verify/free_axes.h"
#include "verify/reference.h"

namespace cleave {
namespace {

constexpr size_t kFewestRuns = 3;
constexpr double kProgressStep = 0.05;
constexpr int64_t kPromptTokens = 128;

template <class Action>
double seconds_for(const Action& action) {
  const auto start = std::chrono::steady_clock::now();
  action();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// One item of a size that people run, before the small sizes that verification uses.
std::vector<Sizes> sizes_to_time(const Graph& graph, const Sizes& fixed) {
  std::vector<Sizes> candidates;
  for (const int64_t side : {64, 224}) {
    Sizes& sizes = candidates.emplace_back(fixed);
    sizes.merge(sizes_implied_by_caches(graph));
    for (const FreeAxis& axis : free_axes(graph)) {
      if (axis.is_batch) sizes.try_emplace(axis.name, 1);
    }
    for (const FreeAxis& axis : free_axes(graph)) sizes.try_emplace(axis.name, side);
  }
  std::ranges::copy(candidate_sizes(graph, fixed), std::back_inserter(candidates));
  return candidates;
}

// Also warms the session up.
Feed first_accepted_feed(const RuntimeSession& session, const Graph& graph, const Sizes& fixed) {
  std::string refusal;
  for (const Sizes& sizes : sizes_to_time(graph, fixed)) {
    try {
      Feed feed = make_feed(graph, {.sizes = sizes});
      session.run_values(feed);
      return feed;
    } catch (const Error& error) {
      if (refusal.empty()) refusal = error.what();
    }
  }
  fail("it does not run on made-up inputs, so give --dim or --data: {}", refusal);
}

// All models get the first one's inputs, but --fp16-cache or --fp16-io may have given a later one narrower floats.
Feed in_types_of(const Source& source, Feed feed) {
  const Graph& graph = source.model().graph();
  for (size_t i = 0; i < graph.inputs().size(); ++i) {
    const auto given = feed.find(graph.input_ports()[i].name);
    const DType wanted = graph.inputs()[i]->dtype();
    if (given != feed.end() && is_float(given->second.dtype()) && is_float(wanted))
      given->second = converted(given->second, wanted);
  }
  return feed;
}

struct DecoderSteps {
  Feed prompt;
  // The step after it, with one new token.
  Feed token;
};

// Empty unless the model is a decoder that runs on nothing but tokens.
std::optional<DecoderSteps> decoder_steps(const RuntimeSession& session, const Graph& graph) try {
  if (!is_decoder(graph)) return std::nullopt;
  const size_t input = std::ranges::find(graph.input_ports(), kTokensInput, &Port::name) - graph.input_ports().begin();
  const int64_t vocabulary = std::max<int64_t>(demands_on(*graph.inputs()[input]).index_limit.value_or(1), 1);
  Ints tokens = iota(0, kPromptTokens);
  for (int64_t& token : tokens) token %= vocabulary;
  NamedTensors arrays{{kTokensInput, Tensor::of_ints(DType::kI64, {1, kPromptTokens}, tokens)}};
  add_first_step_inputs(arrays, graph);
  const Feed prompt = fit_feed(std::move(arrays), graph, "a prompt");

  const std::vector<Tensor> outputs = session.run(prompt);
  Feed caches;
  for (const auto& [name, output] : feedback_in(graph)) caches.emplace(name, outputs[output]);
  const std::optional<Feed> token = next_step(prompt, caches, 1);
  if (!token) return std::nullopt;
  session.run_values(*token);
  return DecoderSteps{prompt, *token};
} catch (const Error&) {
  return std::nullopt;
}

class Bench {
 public:
  explicit Bench(const BenchOptions& options) : options_(options) {}

  const Feed& feed() const { return feed_.value(); }

  Timing measure(Source& source) {
    Timing timing{.model = source.path()};
    time(source, timing);
    if (options_.profile) profile(source, timing);
    return timing;
  }

 private:
  void announce(std::string_view verb, const Source& source, double share = -1) const {
    if (options_.run.progress) options_.run.progress(format("{} {}", verb, source.path()), share);
  }

  void warm_up(const RuntimeSession& session, const Source& source) {
    const Graph& graph = source.model().graph();
    if (!feed_ && !options_.run.data.empty()) feed_ = samples_for(source, options_.run.data).read(0).feed;
    if (const auto steps = !feed_ && options_.run.dims.empty() ? decoder_steps(session, graph) : std::nullopt) {
      prompt_ = steps->prompt;
      feed_ = steps->token;
    }
    if (feed_) {
      session.run_values(in_types_of(source, *feed_));
    } else {
      feed_ = first_accepted_feed(session, graph, options_.run.dims);
    }
  }

  // The seconds of each run, the fastest first.
  std::vector<double> times_of(const std::function<void()>& run, const Source& source) const {
    std::vector<double> times;
    double total = 0;
    double announced = -1;
    while (total < options_.seconds || times.size() < kFewestRuns) {
      const double share = std::min(total / options_.seconds, static_cast<double>(times.size()) / kFewestRuns);
      if (share > announced + kProgressStep) {
        announce("timing", source, share);
        announced = share;
      }
      total += times.emplace_back(seconds_for(run));
    }
    std::ranges::sort(times);
    return times;
  }

  void time(Source& source, Timing& timing) {
    announce("loading", source);
    const bool knows_peak = os::restart_peak_memory();
    SessionOptions options = session_for(source, options_.run);
    if (options_.run.data.empty()) options.seconds_per_run = time_limit_for(source.model().graph());
    std::optional<RuntimeSession> session;
    timing.load_seconds = seconds_for([&] { session.emplace(source.open(options)); });
    warm_up(*session, source);

    const Feed inputs = in_types_of(source, feed());
    const std::vector<double> times = times_of(session->bind(inputs), source);
    timing.runs = static_cast<int>(times.size());
    timing.min_ms = 1000 * times.front();
    timing.median_ms = 1000 * times[times.size() / 2];
    timing.p90_ms = 1000 * times[times.size() * 9 / 10];
    if (prompt_) {
      const Feed prompt = in_types_of(source, *prompt_);
      const std::vector<double> prompt_times = times_of(session->bind(prompt), source);
      timing.prompt_tokens_per_second = kPromptTokens / prompt_times[prompt_times.size() / 2];
      timing.generated_tokens_per_second = 1000 / timing.median_ms;
    }
    timing.peak_bytes = knows_peak ? os::peak_memory() : 0;
  }

  // In a session of its own, since profiling slows every run.
  std::map<std::string, OperatorTotal> times_by_operator(Source& source) const {
    const TemporaryFolder folder;
    SessionOptions options = session_for(source, options_.run);
    options.profile_prefix = folder.file("profile");
    RuntimeSession session = source.open(options);
    // The first run allocates, and the second settles ONNX Runtime's memory plan.
    for (size_t run = 0; run < kFewestRuns; ++run) session.run_values(in_types_of(source, feed()));
    return last_run_by_operator(session.finish_profile());
  }

  // The runtime times only nodes, so these are from a copy in which each step of a Chain is one.
  std::map<std::string, OperatorTotal> times_without_chains(const Source& source) const {
    const TemporaryFolder folder;
    const std::string path = folder.file("steps.onnx");
    onnx_format::write_file(*onnx_format::read_file(source.path(), {.keep_cleave_operators = true}).model, path);
    Source copy(path);
    return times_by_operator(copy);
  }

  void profile(Source& source, Timing& timing) const {
    announce("profiling", source);
    std::map<std::string, OperatorTotal> totals = times_by_operator(source);
    if (totals.contains(std::string(abi::kChain.name)) && !is_manifest(source.path()))
      totals = times_without_chains(source);
    for (const auto& [name, total] : totals) timing.operators.push_back({name, total.calls, total.milliseconds});
    std::ranges::stable_sort(timing.operators, std::greater(), &OperatorTime::milliseconds);
  }

  const BenchOptions& options_;
  std::optional<Feed> feed_;
  // For a decoder, whose `feed_` is then the token after this.
  std::optional<Feed> prompt_;
};

}  // namespace

BenchReport bench(const std::vector<std::string>& models, const BenchOptions& options) {
  if (models.empty()) fail_usage("there is no model to time");
  if (!(options.seconds > 0)) fail_usage("the time must be above 0");
  // All are read first, so that a wrong name does not cost the others' time.
  std::vector<Source> sources;
  sources.reserve(models.size());
  for (const std::string& model : models) sources.emplace_back(model, Edits{}, options.run.source);
  check_dims(sources.front(), options.run);
  std::vector<Source*> pointers;
  for (Source& source : sources) pointers.push_back(&source);
  BenchReport report = bench_sources(pointers, options);
  // A path in the Hub's cache would tell the user little.
  for (size_t index = 0; index < models.size(); ++index) {
    if (names_hub_model(models[index])) report.models.at(index).model = models[index];
  }
  return report;
}

BenchReport bench_sources(const std::vector<Source*>& sources, const BenchOptions& options) {
  Bench bench(options);
  BenchReport report{.tf32 = Device::parse(options.run.device, options.run.providers).is(Device::Kind::kCuda)};
  for (Source* source : sources) {
    try {
      report.models.push_back(bench.measure(*source));
    } catch (const UsageError&) {
      throw;
    } catch (const Error& error) {
      fail("cannot time {}: {}", source->path(), error.what());
    }
    report.models.back().speedup = report.models.front().median_ms / report.models.back().median_ms;
  }
  for (const auto& [name, tensor] : bench.feed()) report.inputs.push_back({name, format_as(Type::of(tensor))});
  return report;
}

}  // namespace cleave

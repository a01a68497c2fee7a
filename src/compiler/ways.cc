#include "compiler/ways.h"

#include <algorithm>

#include "compiler/writers.h"
#include "ops/foreign.h"
#include "runtime/libraries.h"

namespace cleave {
namespace {

// Up to these sizes the runtime may hold its own copy of the weights: once, and as it unfolds our operators' bodies.
constexpr uint64_t kMostBytesCopied = uint64_t{1} << 30;
constexpr uint64_t kMostBytesUnfolded = uint64_t{128} << 20;

constexpr const char* kNoPacking = "session.disable_prepacking";

// MatMulNBits, for one, multiplies 8-bit integers only if its weights are packed. Packing copies every weight of the
// model, so it is left off where no operator has quantised operands.
bool packing_may_matter(const Graph& graph) {
  const auto is_quantised = [](const Value* input) {
    return input != nullptr && is_numeric(input->dtype()) && bit_width(input->dtype()) <= 8;
  };
  bool matters = false;
  for_each_node(graph, [&](const Node& node) {
    const std::string_view name = node.op().name;
    matters |= name.starts_with("QLinear") || name.ends_with("Integer") ||
               (node.op().domain == "com.microsoft" && std::ranges::any_of(node.inputs(), is_quantised));
  });
  return matters;
}

// Matrix tiles would take precedence.
SessionOptions with_pairs(SessionOptions session, const char* when) {
  session.config["ai.cleave.pairs"] = when;
  return with_tiles(std::move(session), "never");
}

}  // namespace

SessionOptions with_tiles(SessionOptions session, const char* when) {
  session.config["ai.cleave.tiles"] = when;
  return session;
}

SessionOptions with_exact_blocked_products(const Source& source, SessionOptions session) {
  for_each_node(source.model().graph(), [&](const Node& node) {
    if (node.is(matmul_nbits())) session.config[kNoPacking] = "1";
  });
  return session;
}

SessionOptions unoptimised_session(const Source& source, SessionOptions session) {
  session.optimise = false;
  session.frugal = true;
  if (packing_may_matter(source.model().graph())) session.config.try_emplace(kNoPacking, "0");
  return session;
}

SessionOptions default_session(const Source& source, SessionOptions session) {
  session.optimise = true;
  session.frugal = false;
  session.config.erase(kNoPacking);
  // Our kernels read their weights in place.
  if (session.kernels || source.size().file_bytes <= kMostBytesCopied) return session;
  session.config["optimization.disable_specified_optimizers"] = "NchwcTransformer";
  if (!packing_may_matter(source.model().graph())) session.config[kNoPacking] = "1";
  return session;
}

SourceVariants variants_of(Source& source, const SessionOptions& session) {
  // What is read from an IR is only its outline.
  if (names_an_ir(source.path())) return {};
  const SessionOptions unoptimised = unoptimised_session(source, session);
  return {[&source, unoptimised](double relative) { return source.open_perturbed(unoptimised, relative); },
          [&source, session] { return source.open(default_session(source, session)); },
          [&source, unoptimised] { return source.open_as_on_a_gpu(unoptimised); }};
}

bool is_small(const Source& source) { return source.size().file_bytes <= kMostBytesUnfolded; }

std::vector<Way> ways_to_run(const Candidate& candidate, const Source& source, const SessionOptions& session) {
  std::vector<Way> ways;
  const auto unoptimised = [&](const Candidate::Opener& open, const SessionOptions& options) -> Open {
    return std::bind_front(open, unoptimised_session(source, options));
  };
  const auto add_optimised = [&](const char* name, const SessionOptions& options, size_t most_trials) {
    const Open open = std::bind_front(candidate.open, default_session(source, options));
    ways.push_back({name, open, unoptimised(candidate.open, options), most_trials});
  };

  if (candidate.open_as_on_a_gpu) ways.push_back({"", unoptimised(candidate.open_as_on_a_gpu, session)});
  if (!candidate.open) return ways;
  if (!candidate.tries_settings) {
    ways.push_back({"", unoptimised(candidate.open, session)});
    return ways;
  }

  const bool tries_stock_runtime = session.kernels && candidate.tries_stock_runtime;
  SessionOptions plainest = session;
  if (tries_stock_runtime) plainest.kernels = false;
  ways.push_back(
      {tries_stock_runtime ? "without the kernel library" : "", unoptimised(candidate.open, plainest), nullptr, 1});
  add_optimised("with ONNX Runtime's default options", session, SIZE_MAX);
  if (tries_stock_runtime && is_small(source)) add_optimised("with default options and no kernel library", plainest, 1);
  if (!session.kernels) return ways;

  // A file that uses the kernels may meet a CPU of any of three kinds, whichever this one is.
  if (kernel_instruction_set().starts_with("amx"))
    add_optimised("without matrix tiles", with_tiles(session, "never"), SIZE_MAX);
  if (kernels_pair_products()) add_optimised("without paired products", with_pairs(session, "never"), SIZE_MAX);
  // These are slow on a CPU of another kind, so they get one trial. It is the given data, if there is any.
  add_optimised("with matrix tiles", with_tiles(session, "always"), 1);
  add_optimised("with paired products", with_pairs(session, "always"), 1);
  return ways;
}

}  // namespace cleave

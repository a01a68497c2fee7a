#include "testing/models.h"

#include "formats/onnx/onnx.h"
#include "runtime/registry.h"
#include "targets/onnx/lowering.h"
#include "tensor/compare.h"
#include "verify/feeds.h"

namespace cleave::testing {
namespace {

// A few dozen rounding steps of the output's largest value: room for reordered sums, and none for a wrong constant.
double tolerance_of(DType dtype) { return (bit_width(dtype) == 16 ? 4 : 64) * epsilon_of(dtype); }

RuntimeSession open(const std::string& model) {
  SessionOptions options = literal_session();
  options.threads = 1;
  return RuntimeSession::open_bytes(model, options);
}

std::optional<std::vector<Tensor>> try_run(const RuntimeSession& session, const Feed& feed) {
  try {
    return session.run(feed);
  } catch (const Error&) {
    return std::nullopt;
  }
}

}  // namespace

std::string replaced(std::string text, std::string_view from, std::string_view to) {
  size_t at = text.find(from);
  if (at == std::string::npos) bug("the graph has no \"{}\"", from);
  for (; at != std::string::npos; at = text.find(from, at + to.size())) text.replace(at, from.size(), to);
  return text;
}

ParsedModel parse(std::string_view text, int opset) { return parse_model(text, opset, onnx_format::schemas()); }

std::string to_onnx(Model& model) {
  Rewriter rewriter(model, {});
  decompose_unwritable_nodes(rewriter);
  return onnx_format::write_bytes(model);
}

Executor& shared_executor() {
  static OperatorRegistry registry;
  return registry;
}

std::string first_disagreement(const Graph& interface, const std::string& source, const std::string& result) {
  constexpr int kSizesWanted = 2;
  const RuntimeSession reference = open(source);
  const RuntimeSession candidate = open(result);
  int sizes_run = 0;
  uint32_t seed = 0;
  bool saw_numbers = false;
  for (const Sizes& sizes : candidate_sizes(interface)) {
    bool ran = false;
    // Small inputs show a wrong epsilon, and large ones a wrong clamp.
    for (const double spread : {1.0, 0.003, 8.0}) {
      const Feed feed = make_feed(interface, {.sizes = sizes, .seed = seed++, .spread = spread});
      const auto expected = try_run(reference, feed);
      if (!expected) continue;
      ran = true;
      const std::vector<Tensor> actual = candidate.run(feed);
      for (size_t i = 0; i < actual.size(); ++i) {
        const Difference difference = compare((*expected)[i], actual[i]);
        saw_numbers |= difference.finite_count > 0 || actual[i].count() == 0;
        if (difference.within(tolerance_of(actual[i].dtype()))) continue;
        return format("output {} at spread {} and sizes [{}]: {}", i, spread, to_string(sizes), difference.describe());
      }
    }
    if (ran && ++sizes_run == kSizesWanted) break;
  }
  if (sizes_run == 0) return "the source does not run";
  return saw_numbers ? "" : "the source gives no finite number, so the comparison shows nothing";
}

}  // namespace cleave::testing

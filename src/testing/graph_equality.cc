#include "testing/graph_equality.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/error.h"

namespace cleave::testing {
namespace {

// A folded constant may differ from its decimal spelling in the last place, and no further.
bool is_same_constant(const Tensor& expected, const Tensor& actual) {
  if (expected == actual) return true;
  if (expected.dtype() != actual.dtype() || expected.shape() != actual.shape() || !is_float(actual.dtype()))
    return false;
  return std::ranges::equal(expected.to_doubles(), actual.to_doubles(), [&](double want, double got) {
    const bool is_close = std::fabs(want - got) <= epsilon_of(actual.dtype()) * std::fabs(want);
    return std::signbit(want) == std::signbit(got) && (want == got || (std::isfinite(want) && is_close));
  });
}

// Walks back from the outputs, pairing nodes one to one. Throws Error at the first difference.
class Pairing {
 public:
  explicit Pairing(const ParsedModel& expected) : expected_(expected) {}

  void pair_graphs(const Graph& want, const Graph& got) {
    if (want.inputs().size() != got.inputs().size() || want.outputs().size() != got.outputs().size()) {
      fail("the numbers of inputs or outputs differ");
    }
    for (size_t i = 0; i < want.inputs().size(); ++i) inputs_[want.inputs()[i]] = got.inputs()[i];
    for (size_t i = 0; i < want.outputs().size(); ++i) pair_values(want.outputs()[i], got.outputs()[i]);
  }

 private:
  static std::string describe(const Value* value) {
    if (value == nullptr) return "nothing";
    if (value->constant() != nullptr) return print_tensor(*value->constant());
    return value->producer() != nullptr ? value->producer()->describe() : value->label();
  }

  bool is_same_leaf(const Value* want, const Value* got) {
    if (want == nullptr || got == nullptr) return want == got;
    if (want->constant() == nullptr || got->constant() == nullptr) return inputs_[want] == got;
    if (!expected_.elided.contains(want)) return is_same_constant(*want->constant(), *got->constant());
    return want->dtype() == got->dtype() && want->shape() == got->shape();
  }

  void pair_values(const Value* want, const Value* got) {
    const bool are_computed =
        want != nullptr && got != nullptr && want->producer() != nullptr && got->producer() != nullptr;
    if (are_computed ? want->output_index() != got->output_index() : !is_same_leaf(want, got)) {
      fail("expected {}, found {}", describe(want), describe(got));
    }
    if (are_computed) pair_nodes(*want->producer(), *got->producer());
  }

  void pair_nodes(const Node& want, const Node& got) {
    const auto [entry, is_new] = nodes_.try_emplace(&want, &got);
    if (!is_new && entry->second == &got) return;
    if (!is_new || !taken_.insert(&got).second) fail("{} is shared on one side only", want.describe());
    if (&want.op() != &got.op() || want.inputs().size() != got.inputs().size() ||
        want.output_count() != got.output_count() || want.subgraphs().size() != got.subgraphs().size()) {
      fail("expected {}, found {}", want.describe(), got.describe());
    }
    if (want.attributes() != got.attributes()) fail("the attributes of {} differ", want.describe());
    for (size_t i = 0; i < want.inputs().size(); ++i) pair_values(want.input(i), got.input(i));
    for (const Subgraph& subgraph : want.subgraphs()) pair_graphs(*subgraph.graph, got.subgraph(subgraph.name));
  }

  const ParsedModel& expected_;
  std::map<const Value*, const Value*> inputs_;
  std::map<const Node*, const Node*> nodes_;
  std::set<const Node*> taken_;
};

}  // namespace

std::string first_difference(const ParsedModel& expected, const Graph& actual) {
  try {
    Pairing(expected).pair_graphs(expected.model->graph(), actual);
    return "";
  } catch (const Error& error) {
    return error.what();
  }
}

}  // namespace cleave::testing

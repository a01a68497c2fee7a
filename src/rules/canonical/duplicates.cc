// Common subexpressions.
#include <algorithm>

#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

bool has_same_inputs(const Node& a, const Node& b) {
  if (a.inputs() == b.inputs()) return true;
  // Min and Max are left out: with a NaN or a signed zero their result depends on the order.
  const bool may_swap = a.has(kCommutative) && !a.is(op::Min) && !a.is(op::Max);
  return may_swap && a.inputs().size() == 2 && b.inputs() == Values{a.input(1), a.input(0)};
}

bool computes_the_same(const Node& a, const Node& b) {
  if (&a.op() != &b.op() || a.output_count() != b.output_count() || !has_same_inputs(a, b)) return false;
  return a.attributes() == b.attributes() &&
         std::ranges::equal(a.outputs(), b.outputs(), {}, &Value::is_omitted, &Value::is_omitted);
}

// f(x), where an earlier node is f(x) too  =>  that node
Outcome merge_duplicates(const Node& root, Patch& patch) {
  if (!root.subgraphs().empty()) return no_match();
  // A twin reads every input, so the one with the fewest readers is the quickest to search.
  const Value* rarest = nullptr;
  for (const Value* input : root.inputs()) {
    if (input != nullptr && (rarest == nullptr || input->uses().size() < rarest->uses().size())) rarest = input;
  }
  if (rarest == nullptr) return no_match();
  // Without a limit, thousands of different readers of one value would each be compared with all the others.
  constexpr size_t kMostReadersSearched = 256;
  for (const Use& use : rarest->uses().first(std::min(rarest->uses().size(), kMostReadersSearched))) {
    const Node& twin = *use.user;
    if (&twin == &root || !computes_the_same(root, twin) || !Graph::is_visible_at(*twin.output(), root)) continue;
    if (is_random(root)) return decline("it is random");
    return patch.replace(root, twin.outputs());
  }
  return no_match();
}

}  // namespace

Rules duplicate_rules() {
  return {{"merge-duplicates", "equal nodes on equal inputs are computed once", {}, merge_duplicates}};
}

}  // namespace cleave

// A packed projection is cut into queries, keys and values before its heads are moved, so that nothing need move them.
#include <algorithm>

#include "analysis/operands.h"
#include "analysis/pieces.h"
#include "ops/expr/tensors.h"
#include "rules/attention/attention.h"

namespace cleave {
namespace {

// One entry of the first axis, which a Gather also drops.
struct Entry {
  Value* value;
  int64_t index;
};

// Empty unless the value is read only as single entries of its first axis.
std::vector<Entry> entries_of(const Value& packed, int64_t count) {
  std::vector<Entry> entries;
  for (const Use& use : packed.uses()) {
    const Node& reader = *use.user;
    if (use.index != 0 || &reader.graph() != &packed.producer()->graph()) return {};
    if (reader.is(op::Gather) && reader.get(attr::kAxis) == 0 && reader.input(1)->has_rank(0)) {
      const double index = single_element(reader.input(1)).value_or(-1);
      if (index < 0 || index >= static_cast<double>(count)) return {};
      entries.push_back({reader.output(), static_cast<int64_t>(index)});
      continue;
    }
    const auto pieces = pieces_made_by(reader, 0);
    if (pieces.empty() || pieces.size() != reader.output_count()) return {};
    for (const auto& [value, piece] : pieces) {
      if (!piece.begin.is_constant() || piece.end != piece.begin + 1) return {};
      entries.push_back({value, piece.begin.value()});
    }
  }
  return entries;
}

bool leads_to_product(const Value* value) {
  constexpr int kMostSteps = 4;
  for (int step = 0; step < kMostSteps; ++step) {
    const auto reader = std::ranges::find_if(value->uses(), [](const Use& use) { return !use.user->is(op::Shape); });
    if (reader == value->uses().end() || reader->user->output_count() != 1) return false;
    if (reader->user->is(op::MatMul)) return true;
    value = reader->user->output();
  }
  return false;
}

// Transpose(Reshape(x, [B, T, 3, H, D]), [2, 0, 3, 1, 4])[i]  =>  the heads of Split(x)[i]
Outcome split_packed_heads(const Node& root, Patch& patch) {
  const Node* by_head = root.input(0)->produced_by(op::Reshape);
  if (by_head == nullptr || root.get_or(attr::kPerm, {}) != Ints{2, 0, 3, 1, 4}) return no_match();
  Value* x = by_head->input(0);
  if (!x->has_rank(3) || !root.input(0)->has_shape()) return no_match();
  const Shape& shape = root.input(0)->shape();
  const auto sizes = to_ints(Shape(shape.begin() + 2, shape.end()));
  if (!sizes || product(*sizes) == 0 || x->dim(0) != shape[0] || x->dim(1) != shape[1]) return no_match();
  const std::vector<Entry> entries = entries_of(*root.output(), (*sizes)[0]);
  const auto is_multiplied = [](const Entry& entry) { return leads_to_product(entry.value); };
  if (!std::ranges::any_of(entries, is_multiplied)) return no_match();

  patch.consume(root);
  const Exprs parts = split_evenly({patch, x}, 2, (*sizes)[0]);
  for (const auto& [value, index] : entries) {
    const Expr heads =
        transpose(emit(patch, op::Reshape, {parts[index], Ints{0, 0, (*sizes)[1], (*sizes)[2]}}), {0, 2, 1, 3});
    patch.replace(value, value->has_rank(4) ? heads : unsqueeze(heads, {0}));
  }
  return {Outcome::kRewritten};
}

}  // namespace

Rule split_packed_heads_rule() {
  return {"split-packed-heads",
          "a packed projection is split before its heads are transposed",
          {&op::Transpose},
          split_packed_heads,
          RuleKind::kLowering};
}

}  // namespace cleave

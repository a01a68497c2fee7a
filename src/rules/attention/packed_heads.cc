// A packed projection is cut into queries, keys and values before its heads are moved, so that nothing need move them.
#include <algorithm>

#include "analysis/element_order.h"
#include "analysis/operands.h"
#include "analysis/pieces.h"
#include "analysis/reshaping.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "rules/attention/attention.h"
#include "rules/attention/heads.h"
#include "rules/attention/projections.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// A run of entries along one axis. A Gather takes one entry, and drops the axis.
struct Cut {
  int64_t size() const { return end - begin; }

  Value* value;
  int64_t begin;
  int64_t end;
};

// Empty unless the reader takes only fixed runs along this axis.
std::vector<Cut> cuts_made_by(const Node& reader, int64_t axis, int64_t count) {
  if (reader.is(op::Gather)) {
    const double index = reader.input(1)->has_rank(0) ? single_element(reader.input(1)).value_or(-1) : -1;
    if (reader.get(attr::kAxis) != axis || index < 0 || index >= static_cast<double>(count)) return {};
    return {{reader.output(), static_cast<int64_t>(index), static_cast<int64_t>(index) + 1}};
  }
  std::vector<Cut> cuts;
  for (const auto& [value, piece] : pieces_made_by(reader, axis)) {
    if (!piece.begin.is_constant() || !piece.end.is_constant() || piece.begin == piece.end) return {};
    cuts.push_back({value, piece.begin.value(), piece.end.value()});
  }
  return cuts.size() == reader.output_count() ? cuts : std::vector<Cut>{};
}

// In order. Empty unless the value is read only in such runs.
std::vector<Cut> cuts_of(const Value& packed, int64_t axis) {
  if (!packed.dim(axis).is_constant()) return {};
  std::vector<Cut> cuts;
  for (const Use& use : packed.uses()) {
    if (use.index != 0 || &use.user->graph() != &packed.producer()->graph()) return {};
    const std::vector<Cut> own = cuts_made_by(*use.user, axis, packed.dim(axis).value());
    if (own.empty()) return {};
    cuts.insert(cuts.end(), own.begin(), own.end());
  }
  std::ranges::sort(cuts, {}, &Cut::begin);
  return cuts;
}

bool cover_once(const std::vector<Cut>& cuts, int64_t count) {
  const auto leave_a_gap = [](const Cut& a, const Cut& b) { return a.end != b.begin; };
  return cuts.front().begin == 0 && cuts.back().end == count &&
         std::ranges::adjacent_find(cuts, leave_a_gap) == cuts.end();
}

// Whether it is a factor of a product, after nothing but moves, scales and joining a cache. The halves that a rotation
// cuts are not.
bool is_multiplied(const Value* value, int steps_left) {
  return steps_left > 0 && std::ranges::any_of(value->uses(), [&](const Use& use) {
           const Node& reader = *use.user;
           if (is_one_of(reader, {&op::MatMul, &op::Einsum, &op::Attention, &op::ScaledAttention})) return true;
           if (reader.output_count() != 1 || !reader.output()->has_shape()) return false;
           const bool joins_cache = reader.is(op::Concat) && reader.get(attr::kAxis) != reader.output()->rank() - 1;
           return (moves_elements(reader) || joins_cache || as_scaled(reader.output())) &&
                  is_multiplied(reader.output(), steps_left - 1);
         });
}

// The packed value is Transpose(Reshape(source)). The source's columns are [outer, entries of the cut axis, inner].
struct Packing {
  Value* source;
  // The packed value's axes, from the slowest in the source to the fastest.
  Ints order;
  int64_t outer;
  int64_t inner;
};

std::optional<Packing> packing_in(Value* source, const View& view, const Shape& shape, int64_t axis) {
  const Ints order = view.axes_in_source_order();
  if (source->rank() == 0 || !source->dim(-1).is_constant() || !view.transposed(order).is_dense()) return std::nullopt;
  if (view.is_dense() && source->dim(-1) == shape.back()) return std::nullopt;
  const Ints faster(std::ranges::find(order, axis) + 1, order.end());
  const int64_t inner = product(pick(shape, faster)).constant().value_or(0);
  const int64_t span = inner * shape[axis].value();
  if (span == 0 || source->dim(-1).value() % span != 0) return std::nullopt;
  return Packing{source, order, source->dim(-1).value() / span, inner};
}

// The nearest source in whose last axis the cut axis lies. It consumes the moves from there on, but for Reshapes of a
// source that stays, since those cost nothing.
std::optional<Packing> find_packing(Patch& patch, const Value& packed, int64_t axis) {
  constexpr size_t kMostMoves = 8;
  std::vector<const Node*> moves;
  for (const Node* move = packed.producer(); rearranges(move) && moves.size() < kMostMoves;) {
    moves.insert(moves.begin(), move);
    Value* source = move->input(0);
    std::optional<View> view(source->shape());
    for (const Node* each : moves) view = view ? view->through(*each) : std::nullopt;
    if (const auto packing = view ? packing_in(source, *view, packed.shape(), axis) : std::nullopt) {
      for (const Node* each : moves) {
        if (packing->outer > 1 || !each->has(kReshapes)) patch.consume(*each);
      }
      return packing;
    }
    move = source->producer();
  }
  return std::nullopt;
}

// The source, computed with the columns of each cut side by side.
Value* add_regrouped_projection(Patch& patch, const Packing& packing, const std::vector<Cut>& cuts) {
  const auto projection = as_projection(packing.source);
  if (!projection || !projection->product->producer()->is(op::MatMul) ||
      !has_whole_byte_elements(projection->weights.dtype())) {
    throw_decline("the parts alternate in {}, and it has no plain weights to reorder", packing.source->type());
  }
  const auto regrouped = [&](const Tensor& columns) {
    Ints shape = columns.shape();
    const int64_t rows = columns.rank() == 2 ? shape.front() : 1;
    const Tensor by_head = columns.reshaped({rows, packing.outer, shape.back() / packing.outer});
    std::vector<Tensor> parts;
    for (const Cut& cut : cuts) {
      shape.back() = packing.outer * cut.size() * packing.inner;
      parts.push_back(sliced(by_head, 2, cut.begin * packing.inner, cut.end * packing.inner).reshaped(shape));
    }
    return patch.constant(concatenated(parts, columns.rank() - 1));
  };
  patch.consume(*projection->product->producer());
  Value* product = patch.add(op::MatMul, {projection->input, regrouped(projection->weights)});
  return projection->bias ? patch.add(op::Add, {product, regrouped(*projection->bias)}) : product;
}

// The source's columns for each cut.
Values add_parts(Patch& patch, const Packing& packing, const std::vector<Cut>& cuts, int64_t count) {
  const int64_t last = packing.source->rank() - 1;
  if (cuts.size() > 1 && cover_once(cuts, count)) {
    Value* source = packing.outer > 1 ? add_regrouped_projection(patch, packing, cuts) : packing.source;
    Ints widths;
    for (const Cut& cut : cuts) widths.push_back(packing.outer * cut.size() * packing.inner);
    return patch.add_node({op::Split, {source, patch.ints(widths)}, {{attr::kAxis, last}}, cuts.size()}).outputs();
  }
  if (packing.outer > 1) throw_decline("the parts alternate in {}, and not all are read here", packing.source->type());
  Values parts;
  for (const Cut& cut : cuts)
    parts.push_back(add_slice(patch, {packing.source, cut.begin * packing.inner, cut.end * packing.inner}, last));
  return parts;
}

// Moves one part of the source as the whole was moved. Axes of size 1 stay where they will be.
Value* add_moved_part(Patch& patch, Value* part, Shape shape, Ints order, int64_t axis) {
  std::erase_if(order, [&](int64_t each) { return shape[each] == 1; });
  if (shape[axis] == 1) {
    shape.erase(shape.begin() + axis);
    for (int64_t& each : order) each -= each > axis ? 1 : 0;
  }
  for (int64_t each = 0; each < std::ssize(shape); ++each) {
    if (shape[each] == 1) order.insert(order.begin() + each, each);
  }
  Value* reshaped = add_reshape(patch, part, pick(shape, order));
  if (reshaped == nullptr) throw_decline("the shape {} would have to be computed", to_string(pick(shape, order)));
  return transpose({patch, reshaped}, inverse_permutation(order));
}

// Transpose(Reshape(x, [B, T, 3, H, D]), [2, 0, 3, 1, 4])[i]  =>  the heads of Split(x)[i], and so for any such moves
Outcome split_packed_heads(const Node& root, Patch& patch) {
  constexpr int kMostSteps = 6;
  const Value& packed = *root.input(0);
  if (!rearranges(packed.producer()) || &packed.producer()->graph() != &root.graph()) return no_match();
  const auto axis = root.is(op::Slice) ? only_sliced_axis(root) : root.get(attr::kAxis);
  const std::vector<Cut> cuts = axis ? cuts_of(packed, *axis) : std::vector<Cut>{};
  if (std::ranges::none_of(cuts, [](const Cut& cut) { return is_multiplied(cut.value, kMostSteps); }))
    return no_match();
  const std::optional<Packing> packing = find_packing(patch, packed, *axis);
  if (!packing) return no_match();

  const Values parts = add_parts(patch, *packing, cuts, packed.dim(*axis).value());
  for (size_t i = 0; i < cuts.size(); ++i) {
    Shape shape = packed.shape();
    shape[*axis] = cuts[i].size();
    const Expr part(patch, add_moved_part(patch, parts[i], shape, packing->order, *axis));
    patch.replace(cuts[i].value, part->rank() == cuts[i].value->rank() ? part : unsqueeze(part, {*axis}));
  }
  return {Outcome::kRewritten};
}

}  // namespace

Rule split_packed_heads_rule() {
  return {"split-packed-heads",
          "a packed projection is split before its heads are moved",
          {&op::Gather, &op::Slice, &op::Split},
          split_packed_heads,
          RuleKind::kLowering};
}

}  // namespace cleave

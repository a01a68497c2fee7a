// A rotary embedding runs on its kernel.
#include "analysis/operands.h"
#include "analysis/reshaping.h"
#include "operators/rotary/rotary.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "rewrite/rule.h"
#include "targets/cpu/projections.h"

namespace cleave {
namespace {

// Rotary(Split(packed))  =>  ai.cleave.Rotary(packed)
Outcome lower_rotary(const Node& root, Patch& patch) {
  if (root.output()->dtype() != DType::kF32) return decline("it computes in {}, not f32", root.output()->dtype());
  const Columns x = in_place(root.input(0));
  const int64_t heads = root.get(attr::kHeads);
  const Attributes attributes{
      {attr::kHeads, heads}, {abi::kHeadSize, head_size_of(*root.input(0), heads)}, {abi::kOffsets, Ints{x.offset}}};
  return patch.replace(root, patch.add(op::PackedRotary, {x.tensor, root.input(1), root.input(2)}, attributes));
}

// What a value takes from each axis of the tensor that it is a Slice of.
struct Selection {
  struct Axis {
    bool operator==(const Axis&) const = default;

    Dim first;
    Dim count;
    int64_t step = 1;
  };

  // All of the tensor.
  explicit Selection(const Value* tensor) : whole(tensor) {
    for (const Dim size : tensor->shape()) axes.push_back({0, size});
  }
  bool operator==(const Selection&) const = default;

  const Value* whole;
  std::vector<Axis> axes;
};

std::optional<Selection> as_selection(const Value* value) {
  const Node* slice = value->produced_by(op::Slice);
  const auto slices = slice != nullptr && slice->input(0)->has_shape() ? sliced_axes(*slice) : std::nullopt;
  if (!slices) return std::nullopt;
  Selection selection(slice->input(0));
  for (const SlicedAxis& each : *slices) {
    const SliceRange range = resolve(each, selection.whole->dim(each.axis));
    selection.axes[each.axis] = {range.first, range.count, each.step};
  }
  return selection;
}

// Whether `part` is a Slice with every second element of `of` along the last axis, starting from number `first`.
bool takes_every_second(const Value* part, Selection of, int64_t first) {
  if (of.axes.empty()) return false;
  Selection::Axis& last = of.axes.back();
  const auto half = exact_div(last.count, 2);
  if (!half) return false;
  last = {last.first + first * last.step, *half, 2 * last.step};
  return as_selection(part) == of;
}

// Whether `part` has every second element of x in order, starting from number `first`.
bool is_every_second(Value* part, Value* x, int64_t first) {
  part = before_reshapes(part);
  const Node* cut = part->producer();
  if (cut == nullptr || cut->inputs().empty() || !cut->input(0)->has_shape() || cut->input(0)->rank() == 0)
    return false;
  // Where only some tokens or columns are rotated, x is a Slice too, which has been merged into that of the part.
  if (const auto cropped = as_selection(before_reshapes(x)); cropped && takes_every_second(part, *cropped, first))
    return true;
  Value* whole = cut->input(0);
  if (before_reshapes(whole) != before_reshapes(x)) return false;
  const int64_t last = whole->rank() - 1;
  if (cut->is(op::Gather))
    return whole->dim(last) == 2 && cut->get(attr::kAxis) == last && single_element(cut->input(1)) == first;
  if (const auto piece = piece_of(part, last))
    return whole->dim(last) == 2 && piece->begin == first && piece->end == first + 1;
  return takes_every_second(part, Selection(whole), first);
}

// Whether it is Reshape(Concat(-a, b)).
bool has_turned_pairs(Value* value) {
  m::Any first, second;
  return Patch::match_shared(value, m::Reshape(m::Concat(first, second))) &&
         before_reshapes(first)->produced_by(op::Neg) != nullptr;
}

// x * cos + Reshape(Concat(-x[..., 1::2, None], x[..., ::2, None])) * sin  =>  ai.cleave.InterleavedRotary(x, cos, sin)
Outcome lower_interleaved_rotary(const Node& root, Patch& patch) {
  m::Any rotated, sin, left, right, odd, even;
  m::Op pairs{op::Concat};
  m::Op turned{op::Reshape};
  if (!patch.match(root, m::Add(m::Mul(rotated, sin), m::Mul(left, right)))) return no_match();
  // A table may be a Reshape of a Concat too, as in RoFormer, so only the Neg tells the four factors apart.
  if (!has_turned_pairs(rotated) && !has_turned_pairs(sin)) {
    std::swap(rotated, left);
    std::swap(sin, right);
  }
  if (!has_turned_pairs(rotated)) std::swap(rotated, sin);
  if (!has_turned_pairs(rotated) || !patch.match(rotated, turned(pairs(odd, even)))) return no_match();
  const Node* negation = before_reshapes(odd)->producer();
  if (pairs->inputs().size() != 2 || !have_shapes({odd, even, left, right})) return no_match();
  // The pattern cannot tell the two factors of x * cos apart.
  const bool is_left = is_every_second(even, left, 0);
  Value* x = is_left ? left : right;
  if (pairs->get(attr::kAxis) != odd->rank() - 1 || odd->dim(-1) != 1 || even->dim(-1) != 1 ||
      !is_every_second(even, x, 0) || !is_every_second(negation->input(0), x, 1) ||
      !have_same_shape(turned->output(), x)) {
    return decline("it does not swap neighbours along the last axis");
  }
  const int64_t size = x->has_rank(4) ? x->dim(3).constant().value_or(0) : 0;
  if (x->dtype() != DType::kF32 || size == 0 || size % 2 != 0)
    return decline("{} is not f32 of rank 4 with a fixed and even last size", x->type());
  Values inputs{x};
  for (Value* table : Values{is_left ? right : left, sin}) {
    if (!does_not_widen(table, x) || table->rank() == 0 || table->dim(-1) != size)
      return decline("{} is no table for {}", table->type(), x->type());
    inputs.push_back(unsqueeze({patch, table}, iota(0, 4 - table->rank())));
  }
  return patch.replace(root, patch.add(op::InterleavedRotary, inputs));
}

}  // namespace

Rule lower_interleaved_rotary_rule() {
  return {"lower-interleaved-rotary",
          "x * cos + (x with its neighbours swapped) * sin runs on the rotary kernel",
          {&op::Add},
          lower_interleaved_rotary,
          RuleKind::kLowering};
}

Rules rotary_kernel_rules() {
  return {{"lower-rotary", "a rotary embedding runs on its kernel", {&op::Rotary}, lower_rotary, RuleKind::kLowering},
          lower_interleaved_rotary_rule()};
}

}  // namespace cleave

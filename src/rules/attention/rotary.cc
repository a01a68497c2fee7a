// Rotary position embedding, in the form that pairs each element of a head's first half with one of its second.
#include "rules/attention/rotary.h"

#include "analysis/pieces.h"
#include "analysis/reshaping.h"
#include "ops/attention.h"
#include "ops/expr/tensors.h"
#include "rules/attention/attention.h"
#include "rules/attention/heads.h"

namespace cleave {
namespace {

// Whether `part` is the first or second half of x along its last axis, cut out by a Slice or a Split.
bool is_half_of(const Value* part, const Value* x, int64_t which) {
  const auto piece = piece_of(part, x->rank() - 1);
  const Dim half = part->dim(-1);
  return piece && piece->whole == x && half * 2 == x->dim(-1) && piece->begin == half * which;
}

// A table's shape beside a tensor of rank 4.
Shape padded_shape(const Value* table) {
  Shape shape = table->shape();
  if (shape.size() > 4) throw_decline("the table {} has more axes than the heads", table->type());
  shape.insert(shape.begin(), 4 - shape.size(), 1);
  return shape;
}

// x * cos + Concat(-x[..., half:], x[..., :half]) * sin  =>  Rotary(x, cos, sin)
Outcome fuse_rotary(const Node& root, Patch& patch) {
  m::Any x, cos, sin, first, second;
  m::Op turned{op::Concat};
  const m::Pattern pattern = m::Add(m::Mul(turned(m::Neg(second), first), sin), m::Mul(x, cos));
  if (!patch.match(root, pattern) || turned->inputs().size() != 2 || first->producer() == nullptr) return no_match();
  // The pattern cannot tell the two factors of x * cos apart.
  Value* tensor = first->producer()->input(0);
  if (tensor != x && tensor != cos) return no_match();
  Value* cosines = tensor == x ? cos : x;

  if (!tensor->has_rank(4) || tensor->dtype() != DType::kF32) return decline("{} is not f32 of rank 4", tensor->type());
  if (turned->get(attr::kAxis) != 3 || !is_half_of(first, tensor, 0) || !is_half_of(second, tensor, 1)) {
    return decline("it does not swap the halves of the last axis");
  }
  const auto is_shared_along = [&](size_t axis) {
    return tensor->dim(axis).is_constant() && padded_shape(cosines)[axis] == 1 && padded_shape(sin)[axis] == 1;
  };
  if (!is_shared_along(1) && !is_shared_along(2)) return decline("the tables differ between heads");
  const bool is_heads_first = is_shared_along(1);

  const Ints perm = is_heads_first ? Ints{0, 1, 2, 3} : Ints{0, 2, 1, 3};
  const Heads heads = find_heads(patch, tensor, {tensor->shape(), perm});
  Values inputs{heads.tensor};
  for (Value* table : Values{cosines, sin}) {
    const Shape shape = pick(padded_shape(table), perm);
    if (shape[3] != tensor->dim(3))
      return decline("the table {} has no entry for each element of a head", table->type());
    inputs.push_back(add_reshape(patch, table, {shape[0], shape[2], shape[3]}));
    if (inputs.back() == nullptr) return decline("the shape of the table {} would have to be computed", table->type());
  }
  Value* result = patch.add(op::Rotary, inputs, {{attr::kHeads, heads.count}});
  result = add_heads_first(patch, result, heads.count);
  return patch.replace(root, is_heads_first ? result : patch.add(op::Transpose, {result}, {{attr::kPerm, perm}}));
}

// Rotary(x, [c c], [s s])  =>  RotaryEmbedding(x, c, s)
Outcome write_standard_rotary(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  if (!have_same_shape(x, root.output())) return decline("the tables may widen {}", x->type());
  Values inputs{x};
  for (Value* table : {root.input(1), root.input(2)}) {
    if (!has_equal_halves(table)) return decline("the halves of a table may differ");
    if (table->dim(1) != token_count_of(*x)) return decline("the table {} has no row for each token", table->type());
    const Expr half = slice({patch, table}, 2, 0, table->dim(2).value() / 2);
    // The standard operator does not broadcast the batch.
    inputs.push_back(table->dim(0) == x->dim(0) ? half : expand(half, {Expr(patch, x).size(0), 1, 1}));
  }
  return patch.replace(root, patch.add(op::RotaryEmbedding, inputs, {{attr::kNumHeads, root.get(attr::kHeads)}}));
}

}  // namespace

bool has_equal_halves(Value* table) {
  constexpr int kMostSteps = 8;
  int64_t axis = table->rank() - 1;
  for (int step = 0; step < kMostSteps && table->producer() != nullptr; ++step) {
    const Node& node = *table->producer();
    if (node.is(op::Concat))
      return node.get(attr::kAxis) == axis && node.inputs() == Values{node.input(0), node.input(0)};
    const bool keeps_rows = node.has(kReshapes) && axis == table->rank() - 1 && node.input(0)->rank() > 0 &&
                            node.input(0)->dim(-1) == table->dim(-1);
    if (const auto scaled = as_scaled(table)) {
      axis += scaled->operand->rank() - table->rank();
      table = scaled->operand;
    } else if (node.is(op::Transpose) && node.has(attr::kPerm)) {
      axis = node.get(attr::kPerm).at(axis);
      table = node.input(0);
    } else if (keeps_rows) {
      table = node.input(0);
      axis = table->rank() - 1;
    } else if (node.has(kElementwise) && node.inputs().size() == 1) {
      table = node.input(0);
    } else {
      return false;
    }
    if (axis < 0) return false;
  }
  return false;
}

Rule write_standard_rotary_rule() {
  return {"write-standard-rotary",
          "a rotary embedding is the standard operator, where the opset has it",
          {&op::Rotary},
          write_standard_rotary,
          RuleKind::kLowering};
}

Rule fuse_rotary_rule() {
  return {"fuse-rotary",
          "x * cos + (x with its halves swapped) * sin is a rotary embedding",
          {&op::Add},
          fuse_rotary,
          RuleKind::kFusion};
}

}  // namespace cleave

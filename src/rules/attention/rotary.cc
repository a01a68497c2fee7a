// Rotary position embedding, in the form that pairs each element of a head's first half with one of its second.
#include "ops/attention.h"
#include "rules/attention/attention.h"
#include "rules/attention/heads.h"
#include "rules/canonical/reshaping.h"

namespace cleave {
namespace {

// Whether `part` is the first or second half of x along its last axis, cut out by a Slice or a Split.
bool is_half_of(const Value* part, const Value* x, int64_t which) {
  const Node* cut = part->producer();
  if (cut == nullptr || cut->input(0) != x || part->dim(-1) * 2 != x->dim(-1)) return false;
  const int64_t last = x->rank() - 1;
  if (cut->is(op::Split)) {
    return cut->attributes().integer("axis") == last && cut->output_count() == 2 && part == cut->output(which);
  }
  const auto slices = cut->is(op::Slice) ? sliced_axes(*cut) : std::nullopt;
  if (!slices || slices->size() != 1 || slices->front().axis != last || slices->front().step != 1) return false;
  return resolve(slices->front(), x->dim(-1)).first == part->dim(-1) * which;
}

// A table's shape beside a tensor of rank 4.
Shape padded_shape(const Value* table) {
  Shape shape = table->shape();
  if (shape.size() > 4) fail("the table {} has more axes than the heads", table->type());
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
  if (turned->attributes().integer("axis") != 3 || !is_half_of(first, tensor, 0) || !is_half_of(second, tensor, 1)) {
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
    inputs.push_back(add_reshape(patch, table, {shape[0], shape[2], shape[3]}));
  }
  Value* result = patch.add(op::Rotary, inputs, {{"heads", heads.count}});
  result = add_heads_first(patch, result, heads.count);
  return patch.replace(root, is_heads_first ? result : patch.add(op::Transpose, {result}, {{"perm", perm}}));
}

}  // namespace

Rule fuse_rotary_rule() {
  return {"fuse-rotary", "x * cos + (x with its halves swapped) * sin is a rotary embedding", {&op::Add}, fuse_rotary};
}

}  // namespace cleave

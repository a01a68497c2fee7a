#include "ops/stored/definition.h"

#include <algorithm>

#include "operators/concat/concat.h"
#include "ops/expr/tensors.h"

namespace cleave {
namespace {

Values parts_of(const Node& concat) {
  Values parts = concat.inputs();
  std::erase(parts, nullptr);
  return parts;
}

Types infer_inner_concat(const Node& node) {
  const Values parts = parts_of(node);
  if (!have_shapes(parts)) return with_shape(node, std::nullopt);
  Shape shape = parts.front()->shape();
  if (shape.empty()) fail("the first part has no axis");
  for (const Value* part : std::span(parts).subspan(1)) {
    if (part->rank() != std::ssize(shape)) fail("ranks differ: {} and {}", parts.front()->type(), part->type());
    for (int64_t axis = 0; axis + 1 < part->rank(); ++axis)
      shape[axis] = unify(shape[axis], part->dim(axis), "sizes before the last axis");
    shape.back() = shape.back() + part->dim(-1);
  }
  return with_shape(node, shape);
}

Values decompose_inner_concat(const Node& node, Builder& builder) {
  return {builder.add(op::Concat, parts_of(node), {{attr::kAxis, -1}})};
}

Types infer_inner_split(const Node& node) {
  const Ints& widths = node.get(abi::concat::kWidths);
  const auto fits = [](int64_t width) { return width >= 0 && width <= INT32_MAX; };
  if (widths.size() != node.output_count() || !std::ranges::all_of(widths, fits))
    fail("widths is {}, expected a size for each of {} outputs", to_string(widths), node.output_count());
  const Value& x = *node.input(abi::kInput);
  if (x.has_rank(0)) fail("the input has no axis");
  Types types(abi::concat::kParts.size(), Type{DType::kF32});
  for (size_t part = 0; x.has_shape() && part < std::min(widths.size(), types.size()); ++part) {
    Shape shape = x.shape();
    shape.back() = widths[part];
    types[part] = {DType::kF32, shape};
  }
  return types;
}

Values decompose_inner_split(const Node& node, Builder& builder) {
  const Exprs parts = split(Expr(builder, node.input(abi::kInput)), -1, {node.get(abi::concat::kWidths)});
  return {parts.begin(), parts.end()};
}

Types infer_interleave(const Node& node) {
  const bool gives_halves = node.get(abi::interleave::kOutputHalves);
  if (node.output_count() != (gives_halves ? 2 : 1)) fail("output_halves does not fit {} outputs", node.output_count());
  std::optional<Shape> shape = node.input(0)->type().shape;
  if (shape && shape->empty()) fail("the first part has no axis");
  if (shape && !gives_halves) shape->back() = 2 * shape->back();
  return Types(2, with_shape(node, shape)[0]);
}

Values decompose_interleave(const Node& node, Builder& builder) {
  const Exprs parts = exprs_of(builder, node.inputs());
  // The zeros copy the leading sizes.
  const Expr kept = constant(builder, Tensor::list(Ints(parts[0]->rank() - 1, 0)));
  const Expr whole = apply(op::Reshape, stack(parts, -1), concat({kept, parts[0].size(-1) * 2}, 0));
  return node.output_count() == 1 ? Values{whole} : values_of(split_evenly(whole, -1, 2));
}

const StoredOperators kConcatRegistered{&op::InnerConcat, &op::InnerSplit, &op::Interleave};

}  // namespace

const OpDef op::InnerConcat = stored_operator<abi::kConcat, infer_inner_concat>({.decompose = decompose_inner_concat});
const OpDef op::InnerSplit = stored_operator<abi::kSplit, infer_inner_split>({.decompose = decompose_inner_split});
const OpDef op::Interleave = stored_operator<abi::kInterleave, infer_interleave>({.decompose = decompose_interleave});

}  // namespace cleave

// Operators that combine the elements along some axes.
#include "ops/inference.h"

namespace cleave {
namespace {

Shape reduced_shape(const Node& node, const Ints& axes) {
  Shape shape;
  for (int64_t axis = 0; axis < node.input(0)->rank(); ++axis) {
    if (!contains(axes, axis)) {
      shape.push_back(node.input(0)->dim(axis));
    } else if (node.get(attr::kKeepdims)) {
      shape.emplace_back(1);
    }
  }
  return shape;
}

Types infer_reduction(const Node& node) {
  if (const auto axes = reduced_axes(node)) return with_shape(node, reduced_shape(node, *axes));
  return node.get(attr::kKeepdims) ? with_input_rank(node) : with_shape(node, std::nullopt);
}

Types infer_product(const Node& node) {
  const Type type = infer_reduction(node)[0];
  const auto& contents = node.input(0)->type().contents;
  return {contents && type.shape && product(*type.shape) == 1 ? with_contents(type, {product(*contents)}) : type};
}

Types infer_position(const Node& node) {
  if (!node.input(0)->has_shape()) return {Type{DType::kI64}};
  return {Type{DType::kI64, reduced_shape(node, {node.get(attr::kAxis)})}};
}

Types infer_top_k(const Node& node) {
  std::optional<Shape> shape = node.input(0)->type().shape;
  if (shape) {
    const auto k = elements_or_unknowns(node.input(1));
    (*shape)[node.get(attr::kAxis)] = k && k->size() == 1 ? as_size(k->front()) : Dim::unknown();
  }
  return {Type{node.input(0)->dtype(), shape}, Type{DType::kI64, shape}};
}

OpDef reduction(std::string_view name, Types (*infer)(const Node&) = infer_reduction) {
  return {.name = name,
          .min_inputs = 1,
          .max_inputs = 2,
          .traits = kReduces,
          .attributes = {{attr::kKeepdims, true}, {attr::kNoopWithEmptyAxes, false}},
          .infer = infer};
}

OpDef position(std::string_view name) {
  return {.name = name,
          .min_inputs = 1,
          .max_inputs = 1,
          .traits = kDiscontinuous,
          .attributes = {{attr::kAxis, 0}, {attr::kKeepdims, true}, {attr::kSelectLastIndex, false}},
          .normalise = normalise_axis_attribute,
          .infer = infer_position};
}

}  // namespace

const OpDef op::ReduceL1 = reduction("ReduceL1");
const OpDef op::ReduceL2 = reduction("ReduceL2");
const OpDef op::ReduceLogSum = reduction("ReduceLogSum");
const OpDef op::ReduceLogSumExp = reduction("ReduceLogSumExp");
const OpDef op::ReduceMax = reduction("ReduceMax");
const OpDef op::ReduceMean = reduction("ReduceMean");
const OpDef op::ReduceMin = reduction("ReduceMin");
const OpDef op::ReduceProd = reduction("ReduceProd", infer_product);
const OpDef op::ReduceSum = reduction("ReduceSum");
const OpDef op::ReduceSumSquare = reduction("ReduceSumSquare");
const OpDef op::ArgMax = position("ArgMax");
const OpDef op::ArgMin = position("ArgMin");

const OpDef op::CumSum{.name = "CumSum",
                       .min_inputs = 2,
                       .max_inputs = 2,
                       .attributes = {{attr::kExclusive, false}, {attr::kReverse, false}},
                       .infer = infer_like_input};

const OpDef op::TopK{.name = "TopK",
                     .min_inputs = 2,
                     .max_inputs = 2,
                     .traits = kDiscontinuous,
                     .attributes = {{attr::kAxis, -1}, {attr::kLargest, true}, {attr::kSorted, true}},
                     .normalise = normalise_axis_attribute,
                     .infer = infer_top_k};

}  // namespace cleave

// Operators that select, join or extend parts of tensors.
#include <algorithm>

#include "ops/inference.h"

namespace cleave {
namespace {

Types infer_concat(const Node& node) {
  if (!have_shapes(node.inputs())) return with_input_rank(node);
  const int64_t axis = node.get(attr::kAxis);
  Shape shape = node.input(0)->shape();
  shape[axis] = 0;
  for (const Value* input : node.inputs()) {
    if (input->rank() != std::ssize(shape)) fail("ranks differ: {} and {}", node.input(0)->type(), input->type());
    // ONNX Runtime ignores the other sizes of an empty operand, so a model that relies on that says nothing certain.
    const bool is_empty = product(input->shape()) == 0;
    for (int64_t i = 0; i < std::ssize(shape); ++i) {
      const Dim size = input->dim(i);
      if (i != axis && (is_empty || product(node.input(0)->shape()) == 0) && shape[i] != size)
        return with_input_rank(node);
      shape[i] = i == axis ? shape[i] + size : unify(shape[i], size, "sizes beside the joined axis");
    }
  }
  const Type type{node.input(0)->dtype(), shape};
  if (!can_track_contents(type.dtype, shape) || product(std::span(shape).first(axis)) != 1) return {type};
  std::vector<Dim> contents;
  for (const Value* input : node.inputs()) {
    const auto part = elements_or_unknowns(input);
    if (!part) return {type};
    contents.insert(contents.end(), part->begin(), part->end());
  }
  return {with_contents(type, contents)};
}

// The input with only `indices` left along `axis`, under the given result type.
Type gathered(const Value& input, Type type, int64_t axis, const Ints& indices) {
  const auto& contents = input.type().contents;
  if (!contents) return type;
  return with_contents(std::move(type), gather_contents(*contents, to_ints(input.shape()).value(), axis, indices));
}

std::vector<Dim> split_sizes(const Node& node, Dim total) {
  const auto count = static_cast<int64_t>(node.output_count());
  if (node.input(1) == nullptr) {
    const Dim most = ceil_div(total, count);
    std::vector<Dim> sizes(count, most);
    if (node.has(attr::kNumOutputs)) sizes.back() = total - most * (count - 1);
    return sizes;
  }
  auto sizes = elements_or_unknowns(node.input(1));
  if (const auto many = known_ints(node.input(1))) sizes = to_shape(*many);
  if (!sizes) return Type::with_rank(DType::kI64, count).shape.value();
  if (std::ssize(*sizes) != count) fail("there are {} sizes for {} outputs", sizes->size(), count);
  return *sizes;
}

Types infer_split(const Node& node) {
  const Value& input = *node.input(0);
  if (!input.has_shape()) return Types(node.output_count(), Type{input.dtype()});
  const int64_t axis = node.get(attr::kAxis);
  Types types;
  Dim begin = 0;
  for (const Dim size : split_sizes(node, input.dim(axis))) {
    Shape shape = input.shape();
    shape[axis] = as_size(size);
    const Dim end = begin + size;
    if (end.is_constant() && input.dim(axis).is_constant() && end.value() > input.dim(axis).value()) {
      fail("the pieces are longer than axis {} of {}", axis, input.type());
    }
    const bool is_tracked = input.type().contents && begin.is_constant() && end.is_constant();
    const Type type{input.dtype(), shape};
    types.push_back(is_tracked ? gathered(input, type, axis, iota(begin.value(), end.value())) : type);
    begin = end;
  }
  return types;
}

Types infer_slice(const Node& node) {
  const auto slices = sliced_axes(node);
  if (!slices) return with_input_rank(node);
  Shape shape = node.input(0)->shape();
  auto contents = node.input(0)->type().contents;
  for (const SlicedAxis& slice : *slices) {
    const SliceRange range = resolve(slice, shape[slice.axis]);
    if (contents && range.first.is_constant() && range.count.is_constant()) {
      Ints indices;
      for (int64_t i = 0; i < range.count.value(); ++i) indices.push_back(range.first.value() + i * slice.step);
      contents = gather_contents(*contents, to_ints(shape).value(), slice.axis, indices);
    } else {
      contents.reset();
    }
    shape[slice.axis] = range.count;
  }
  const Type type{node.input(0)->dtype(), shape};
  return {contents ? with_contents(type, *contents) : type};
}

Types infer_pad(const Node& node) {
  const auto amounts = pad_amounts(node);
  if (!amounts) return with_input_rank(node);
  Shape shape = node.input(0)->shape();
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = as_size(shape[axis] + (*amounts)[axis] + (*amounts)[shape.size() + axis]);
  }
  return with_shape(node, shape);
}

Types infer_gather(const Node& node) {
  if (!have_shapes(node.inputs())) return with_shape(node, std::nullopt);
  const Value& data = *node.input(0);
  const int64_t axis = node.get(attr::kAxis);
  Shape shape = data.shape();
  shape.insert(shape.erase(shape.begin() + axis), node.input(1)->shape().begin(), node.input(1)->shape().end());
  const Type type{data.dtype(), shape};
  if (!data.type().contents || !can_track_contents(type.dtype, shape)) return {type};
  auto indices = known_ints(node.input(1));
  if (!indices) return {type};
  const int64_t size = data.dim(axis).value();
  for (int64_t& index : *indices) {
    if (index < -size || index >= size) fail("index {} is out of range for {}", index, data.type());
    if (index < 0) index += size;
  }
  return {gathered(data, type, axis, *indices)};
}

Types infer_gather_elements(const Node& node) { return with_shape(node, node.input(1)->type().shape); }

Types infer_gather_nd(const Node& node) {
  if (!have_shapes(node.inputs()) || !node.input(1)->dim(-1).is_constant()) return with_shape(node, std::nullopt);
  const Shape& data = node.input(0)->shape();
  Shape shape = node.input(1)->shape();
  const Dim consumed = shape.back() + node.get(attr::kBatchDims);
  if (consumed.lower_bound() < 0 || consumed.upper_bound() > std::ssize(data)) {
    fail("indices of {} do not fit {}", to_string(shape), to_string(data));
  }
  shape.pop_back();
  shape.insert(shape.end(), data.begin() + consumed.value(), data.end());
  return with_shape(node, shape);
}

OpDef along_axis(std::string_view name, int min_inputs, int max_inputs, Types (*infer)(const Node&),
                 AttributeSchema attributes = {{attr::kAxis, 0}}) {
  return {.name = name,
          .min_inputs = min_inputs,
          .max_inputs = max_inputs,
          .attributes = std::move(attributes),
          .normalise = normalise_axis_attribute,
          .infer = infer};
}

}  // namespace

const OpDef op::Concat = along_axis("Concat", 1, OpDef::kAnyNumber, infer_concat, {required(attr::kAxis)});
// With neither sizes nor `num_outputs`, the pieces are equal.
const OpDef op::Split = along_axis("Split", 1, 2, infer_split, {{attr::kAxis, 0}, optional(attr::kNumOutputs)});
const OpDef op::Gather = along_axis("Gather", 2, 2, infer_gather);
const OpDef op::GatherElements = along_axis("GatherElements", 2, 2, infer_gather_elements);
const OpDef op::ScatterElements =
    along_axis("ScatterElements", 3, 3, infer_like_input, {{attr::kAxis, 0}, {attr::kReduction, "none"}});

const OpDef op::Slice{.name = "Slice", .min_inputs = 3, .max_inputs = 5, .infer = infer_slice};

const OpDef op::Pad{
    .name = "Pad", .min_inputs = 2, .max_inputs = 4, .attributes = {{attr::kMode, "constant"}}, .infer = infer_pad};

const OpDef op::GatherND{.name = "GatherND",
                         .min_inputs = 2,
                         .max_inputs = 2,
                         .attributes = {{attr::kBatchDims, 0}},
                         .infer = infer_gather_nd};

const OpDef op::ScatterND{.name = "ScatterND",
                          .min_inputs = 3,
                          .max_inputs = 3,
                          .attributes = {{attr::kReduction, "none"}},
                          .infer = infer_like_input};

const OpDef op::Trilu{
    .name = "Trilu", .min_inputs = 1, .max_inputs = 2, .attributes = {{attr::kUpper, true}}, .infer = infer_like_input};

}  // namespace cleave

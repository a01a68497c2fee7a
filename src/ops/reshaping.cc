// Operators that read a shape, or make a tensor of a given one.
#include <algorithm>
#include <cmath>

#include "ops/inference.h"

namespace cleave {
namespace {

// The input's elements under another shape.
Types reshaped(const Node& node, Shape shape) {
  const Type& input = node.input(0)->type();
  const Type type{input.dtype, std::move(shape)};
  return {input.contents ? with_contents(type, *input.contents) : type};
}

std::optional<Shape> sizes_in(const Value* value) {
  auto sizes = elements_or_unknowns(value);
  if (sizes) std::ranges::transform(*sizes, sizes->begin(), as_size);
  return sizes;
}

void normalise_shape_window(const Node& node, Attributes& attributes) {
  if (!node.input(0)->has_shape()) return;
  const int64_t rank = node.input(0)->rank();
  const auto clamp = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const int64_t start = clamp(attributes.get(attr::kStart));
  const int64_t end = attributes.has(attr::kEnd) ? std::max(start, clamp(attributes.get(attr::kEnd))) : rank;
  attributes = {{attr::kStart, start}};
  if (end != rank) attributes.set({attr::kEnd, end});
}

Types infer_shape(const Node& node) {
  if (!node.input(0)->has_shape()) return {Type::with_rank(DType::kI64, 1)};
  const Shape& shape = node.input(0)->shape();
  const Attributes& attributes = node.attributes();
  const int64_t end = attributes.has(attr::kEnd) ? attributes.get(attr::kEnd) : std::ssize(shape);
  const Shape window(shape.begin() + attributes.get(attr::kStart), shape.begin() + end);
  return {with_contents({DType::kI64, Shape{std::ssize(window)}}, window)};
}

Values decompose_shape(const Node& node, Builder& builder) {
  const Attributes& attributes = node.attributes();
  if (attributes.get(attr::kStart) == 0 && !attributes.has(attr::kEnd)) return {};
  Value* start = builder.ints({attributes.get(attr::kStart)});
  Value* end = builder.ints({attributes.has(attr::kEnd) ? attributes.get(attr::kEnd) : INT64_MAX});
  return {builder.add(op::Slice, {builder.add(op::Shape, {node.input(0)}), start, end})};
}

Types infer_size(const Node& node) {
  const Dim count = node.input(0)->has_shape() ? product(node.input(0)->shape()) : Dim::unknown();
  return {with_contents({DType::kI64, Shape{}}, {count})};
}

// Whether a computed entry of a Reshape's shape can be taken as a size, and not as "copy" (0) or "infer" (-1).
// An entry that is 0 only when the input is empty is taken as one.
bool is_literal_size(Dim entry, const Value& input, size_t axis, bool allow_zero) {
  if (entry.lower_bound() > 0 || (allow_zero && entry.lower_bound() == 0)) return true;
  if (!input.has_shape()) return false;
  const Shape& shape = input.shape();
  if (std::ranges::find(shape, entry) != shape.end()) return true;
  if (entry.lower_bound() < 0 && entry.is_symbol()) return false;
  return axis >= shape.size() || exact_div(product(shape), entry).has_value();
}

Types infer_reshape(const Node& node) {
  const Value& input = *node.input(0);
  const auto entries = elements_or_unknowns(node.input(1));
  if (!entries) return with_shape(node, std::nullopt);
  const bool allow_zero = node.get(attr::kAllowzero);
  if (std::ranges::count(*entries, Dim(-1)) > 1) fail("the shape {} has -1 twice", to_string(*entries));

  Shape shape;
  std::vector<size_t> open_axes;
  for (const Dim entry : *entries) {
    const size_t axis = shape.size();
    if (entry.upper_bound() < -1) fail("the shape {} has a negative size", to_string(*entries));
    if (entry == 0 && !allow_zero) {
      shape.push_back(input.has_shape() ? input.dim(static_cast<int64_t>(axis)) : Dim::unknown());
    } else if (entry != -1 && is_literal_size(entry, input, axis, allow_zero)) {
      shape.push_back(entry);
    } else {
      shape.emplace_back(1);
      open_axes.push_back(axis);
    }
  }
  const Dim count = input.has_shape() ? product(input.shape()) : Dim::unknown();
  const Dim others = product(shape);
  for (const size_t axis : open_axes) {
    const bool follows_from_count = open_axes.size() == 1 && ((*entries)[axis] == -1 || others.lower_bound() > 0);
    shape[axis] = follows_from_count && others != 0 ? floor_div(count, others) : Dim::unknown();
  }
  if (count.is_constant() && product(shape).is_constant() && count != product(shape)) {
    fail("cannot reshape {} to {}", to_string(input.shape()), to_string(*entries));
  }
  return reshaped(node, shape);
}

void normalise_flatten(const Node& node, Attributes& attributes) {
  if (node.input(0)->has_rank(attributes.get(attr::kAxis))) return;  // Flatten may split after the last axis.
  normalise_axis_attribute(node, attributes);
}

Types infer_flatten(const Node& node) {
  if (!node.input(0)->has_shape()) return {Type::with_rank(node.input(0)->dtype(), 2)};
  const std::span<const Dim> shape = node.input(0)->shape();
  const int64_t axis = node.get(attr::kAxis);
  return reshaped(node, {product(shape.first(axis)), product(shape.subspan(axis))});
}

Types infer_squeeze(const Node& node) {
  const auto given = node.input(1) != nullptr ? known_ints(node.input(1)) : Ints{};
  if (!given || !node.input(0)->has_shape()) return with_shape(node, std::nullopt);
  const Shape& input = node.input(0)->shape();
  // Runtimes disagree on whether an empty list of axes means all or none.
  if (given->empty() && node.input(1) != nullptr) return with_shape(node, std::nullopt);
  const Ints axes = normalise_axes(*given, std::ssize(input));
  Shape shape;
  for (int64_t axis = 0; axis < std::ssize(input); ++axis) {
    const Dim size = input[axis];
    if (axes.empty() && size != 1 && !provably_different(size, 1)) return with_shape(node, std::nullopt);
    if (contains(axes, axis) && size.is_constant() && size != 1) fail("axis {} of {} is not 1", axis, to_string(input));
    if (axes.empty() ? size != 1 : !contains(axes, axis)) shape.push_back(size);
  }
  return reshaped(node, shape);
}

Types infer_unsqueeze(const Node& node) {
  const auto given = known_ints(node.input(1));
  if (!given || !node.input(0)->has_shape()) return with_shape(node, std::nullopt);
  Shape shape = node.input(0)->shape();
  const Ints axes = normalise_axes(*given, std::ssize(shape) + std::ssize(*given));
  if (axes.size() != given->size()) fail("the axes {} repeat", to_string(*given));
  for (const int64_t axis : axes) shape.insert(shape.begin() + axis, 1);
  return reshaped(node, shape);
}

void normalise_transpose(const Node& node, Attributes& attributes) {
  if (!node.input(0)->has_shape()) return;
  Ints reversed = iota(0, node.input(0)->rank());
  std::ranges::reverse(reversed);
  attributes.set_default({attr::kPerm, reversed});
}

Types infer_transpose(const Node& node) {
  const Value& input = *node.input(0);
  if (!node.has(attr::kPerm)) return with_shape(node, std::nullopt);
  const Ints& perm = node.get(attr::kPerm);
  if (!is_permutation(perm)) fail("{} is not a permutation", to_string(perm));
  if (!input.has_shape()) return {Type::with_rank(input.dtype(), std::ssize(perm))};
  if (input.rank() != std::ssize(perm)) fail("perm is {}, but the input is {}", to_string(perm), input.type());
  return with_shape(node, pick(input.shape(), perm));
}

Types infer_expand(const Node& node) {
  const Type& input = node.input(0)->type();
  const auto sizes = sizes_in(node.input(1));
  if (!sizes || !input.shape) return with_shape(node, std::nullopt);
  const Shape shape = broadcast_shapes(*input.shape, *sizes);
  if (!input.contents || !can_track_contents(input.dtype, shape)) return with_shape(node, shape);
  const auto contents = broadcast_contents(*input.contents, to_ints(*input.shape).value(), to_ints(shape).value());
  return {with_contents({input.dtype, shape}, contents)};
}

Types infer_tile(const Node& node) {
  const auto repeats = sizes_in(node.input(1));
  if (!repeats || !node.input(0)->has_shape()) return with_input_rank(node);
  Shape shape = node.input(0)->shape();
  if (repeats->size() != shape.size()) fail("there are {} repeats for {}", repeats->size(), to_string(shape));
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] * (*repeats)[axis];
  return with_shape(node, shape);
}

Types infer_constant_of_shape(const Node& node) {
  const Tensor& fill = node.get(attr::kValue);
  if (fill.count() != 1) fail("its value has {} elements, expected 1", fill.count());
  const Type type{fill.dtype(), sizes_in(node.input(0))};
  if (!type.shape || !can_track_contents(type.dtype, *type.shape)) return {type};
  return {with_contents(type, std::vector<Dim>(product(*type.shape).value(), fill.to_ints()[0]))};
}

Values decompose_constant_of_shape(const Node& node, Builder& builder) {
  return {builder.add(op::Expand, {builder.constant(node.get(attr::kValue).reshaped({})), node.input(0)})};
}

Types infer_range(const Node& node) {
  const auto integer = [&](size_t index) -> std::optional<Dim> {
    const auto& contents = node.input(index)->type().contents;
    return contents && contents->size() == 1 ? std::optional(contents->front()) : std::nullopt;
  };
  const auto start = integer(0);
  const auto limit = integer(1);
  const auto delta = integer(2);
  const DType dtype = node.input(0)->dtype();
  if (!start || !limit || !delta || !delta->is_constant()) return {Type::with_rank(dtype, 1)};
  if (*delta == 0) fail("its step is 0");
  const Type type{dtype, Shape{max(ceil_div(*limit - *start, *delta), 0)}};
  if (!can_track_contents(dtype, *type.shape)) return {type};
  std::vector<Dim> contents;
  for (int64_t i = 0; i < type.shape->front().value(); ++i) contents.push_back(*start + *delta * i);
  return {with_contents(type, contents)};
}

}  // namespace

const OpDef op::Shape{.name = "Shape",
                      .min_inputs = 1,
                      .max_inputs = 1,
                      .attributes = {{attr::kStart, 0}, optional(attr::kEnd)},
                      .normalise = normalise_shape_window,
                      .infer = infer_shape,
                      .decompose = decompose_shape};

const OpDef op::Size{.name = "Size", .min_inputs = 1, .max_inputs = 1, .infer = infer_size};

const OpDef op::Reshape{.name = "Reshape",
                        .min_inputs = 2,
                        .max_inputs = 2,
                        .traits = kReshapes,
                        .attributes = {{attr::kAllowzero, false}},
                        .infer = infer_reshape};

const OpDef op::Flatten{.name = "Flatten",
                        .min_inputs = 1,
                        .max_inputs = 1,
                        .traits = kReshapes,
                        .attributes = {{attr::kAxis, 1}},
                        .normalise = normalise_flatten,
                        .infer = infer_flatten};

const OpDef op::Squeeze{
    .name = "Squeeze", .min_inputs = 1, .max_inputs = 2, .traits = kReshapes, .infer = infer_squeeze};

const OpDef op::Unsqueeze{
    .name = "Unsqueeze", .min_inputs = 2, .max_inputs = 2, .traits = kReshapes, .infer = infer_unsqueeze};

const OpDef op::Transpose{.name = "Transpose",
                          .min_inputs = 1,
                          .max_inputs = 1,
                          .attributes = {optional(attr::kPerm)},
                          .normalise = normalise_transpose,
                          .infer = infer_transpose};

const OpDef op::Expand{.name = "Expand", .min_inputs = 2, .max_inputs = 2, .infer = infer_expand};

const OpDef op::Tile{.name = "Tile", .min_inputs = 2, .max_inputs = 2, .infer = infer_tile};

const OpDef op::ConstantOfShape{.name = "ConstantOfShape",
                                .min_inputs = 1,
                                .max_inputs = 1,
                                .attributes = {{attr::kValue, Tensor::filled(DType::kF32, {1}, 0)}},
                                .infer = infer_constant_of_shape,
                                .decompose = decompose_constant_of_shape};

const OpDef op::Range{.name = "Range",
                      .min_inputs = 3,
                      .max_inputs = 3,
                      .attributes = {optional(attr::kStashType)},
                      .infer = infer_range};

}  // namespace cleave

#include "analysis/permuting.h"

#include <algorithm>

#include "analysis/operands.h"

namespace cleave {
namespace {

bool works_along_one_axis(const Node& node) {
  return is_one_of(node, {&op::Concat, &op::Split, &op::Softmax, &op::LogSoftmax, &op::ArgMax, &op::ArgMin});
}

Ints dropped_axes(const Node& node) {
  if (!node.has(attr::kKeepdims) || node.get(attr::kKeepdims)) return {};
  return node.has(kReduces) ? reduced_axes(node).value() : Ints{node.get(attr::kAxis)};
}

Ints padding_before_transpose(const Node& pad, const Ints& perm) {
  const Ints amounts = to_ints(pad_amounts(pad).value()).value();
  Ints moved(amounts.size());
  for (size_t axis = 0; axis < perm.size(); ++axis) {
    moved[perm[axis]] = amounts[axis];
    moved[perm.size() + perm[axis]] = amounts[perm.size() + axis];
  }
  return moved;
}

}  // namespace

bool commutes_with_transpose(const Node& node, int64_t rank) {
  if (node.has(kElementwise)) return node.output()->has_rank(rank);
  if (node.input(0) == nullptr || !node.input(0)->has_rank(rank)) return false;
  if (node.has(kReduces)) return !reduced_axes(node).value_or(Ints{}).empty();
  if (node.is(op::Slice)) return sliced_axes(node).has_value();
  if (node.is(op::Pad)) return pad_amounts(node) && known_ints(node.input(1));
  return works_along_one_axis(node) && have_shapes(node.inputs());
}

std::span<Value* const> data_inputs(const Node& node) {
  const bool all_are_data = (node.has(kElementwise) && !node.is(op::Clip)) || node.is(op::Concat);
  return std::span(node.inputs()).first(all_are_data ? node.inputs().size() : 1);
}

Node& add_before_transpose(Builder& builder, const Node& node, const Values& data, const Ints& perm) {
  Values inputs = node.inputs();
  std::ranges::copy(data, inputs.begin());
  const auto set_input = [&](size_t index, Value* value) {
    inputs.resize(std::max(inputs.size(), index + 1));
    inputs[index] = value;
  };
  Attributes attributes = node.attributes();
  if (works_along_one_axis(node)) attributes.set({attr::kAxis, perm[attributes.get(attr::kAxis)]});
  if (node.has(kReduces)) {
    set_input(1, builder.ints(normalise_axes(pick(perm, reduced_axes(node).value()), std::ssize(perm))));
  }
  if (node.is(op::Slice)) {
    const std::vector<SlicedAxis> slices = sliced_axes(node).value();
    Ints axes;
    for (const SlicedAxis& slice : slices) axes.push_back(perm[slice.axis]);
    set_input(3, builder.constant(Tensor::of_ints(node.input(1)->dtype(), {std::ssize(axes)}, axes)));
  }
  if (node.is(op::Pad)) {
    set_input(1, builder.ints(padding_before_transpose(node, perm)));
    set_input(3, nullptr);
  }
  return builder.add_node({node.op(), inputs, attributes, node.output_count()});
}

Ints remaining_permutation(const Node& node, const Ints& perm) {
  const Ints dropped = pick(perm, dropped_axes(node));
  Ints remaining;
  for (const int64_t axis : perm) {
    if (contains(dropped, axis)) continue;
    remaining.push_back(axis - std::ranges::count_if(dropped, [&](int64_t other) { return other < axis; }));
  }
  return remaining;
}

}  // namespace cleave

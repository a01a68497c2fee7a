// A Pad joins the window that slides over its result.
#include <algorithm>
#include <limits>

#include "analysis/operands.h"
#include "rules/fuse/fuse.h"

namespace cleave {
namespace {

bool is_never_negative(const Value* value) {
  const Node* node = value->producer();
  if (node == nullptr) return false;
  if (!node->is(op::Clip)) return is_one_of(*node, {&op::Relu, &op::Abs});
  const bool high_is_known = node->input(2) == nullptr || single_element(node->input(2)).value_or(-1) >= 0;
  return high_is_known && single_element(node->input(1)).value_or(-1) >= 0;
}

// The window's own padding with that of `amounts`, which has a beginning and an end for every axis.
Ints joined_padding(const Node& window, const Ints& amounts) {
  if (!window.has(attr::kPads)) throw_decline("{} pads automatically", window.describe());
  Ints pads = window.get(attr::kPads);
  const size_t rank = amounts.size() / 2;
  for (size_t i = 0; i < amounts.size(); ++i) {
    const size_t axis = i % rank;
    if (amounts[i] < 0 || amounts[i] > INT32_MAX) throw_decline("the Pad crops");
    if (axis < 2 && amounts[i] != 0) throw_decline("the Pad adds to the batch or the channels");
    if (axis >= 2) pads[i / rank * (rank - 2) + axis - 2] += amounts[i];
  }
  return pads;
}

// The attributes with which a pool does the padding itself.
Attributes padding_pool(const Node& pool, const Value* x, double fill, const Ints& pads) {
  const Attributes& attributes = pool.attributes();
  const Ints& kernel = attributes.get(attr::kKernelShape);
  if (attributes.get(attr::kCeilMode) || !all_equal_to(attributes.get(attr::kDilations), 1))
    throw_decline("its window is irregular");
  for (size_t i = 0; i < pads.size(); ++i) {
    if (pads[i] >= kernel[i % kernel.size()]) throw_decline("a window could lie wholly in the padding");
  }
  if (pool.is(op::MaxPool)) {
    const bool never_wins = fill == -std::numeric_limits<double>::infinity() || (fill <= 0 && is_never_negative(x));
    if (!never_wins) throw_decline("the padded value could be the largest");
    if (!pool.uses_only_first_output()) throw_decline("its indices are used");
    return attributes.with({{attr::kPads, pads}});
  }
  if (fill != 0) throw_decline("the Pad does not add zeros");
  if (!attributes.get(attr::kCountIncludePad) && !all_equal_to(attributes.get(attr::kPads), 0)) {
    throw_decline("the Pad's zeros count towards the average, and the pool's own do not");
  }
  return attributes.with({{attr::kPads, pads}, {attr::kCountIncludePad, true}});
}

// Conv(Pad(x))  =>  Conv<pads>(x), and so for pools, also with a Transpose between them
Outcome fold_pad_into_window(const Node& root, Patch& patch) {
  const Node* transpose = root.input(0)->produced_by(op::Transpose);
  const Node* pad = (transpose != nullptr ? transpose : &root)->input(0)->produced_by(op::Pad);
  if (pad == nullptr) return no_match();
  const auto given = pad_amounts(*pad);
  auto amounts = given ? to_ints(*given) : std::nullopt;
  const auto fill = pad->input(2) != nullptr ? single_element(pad->input(2)) : 0;
  if (!amounts || !fill || pad->get(attr::kMode) != "constant") return decline("it does not pad with a constant");
  if (root.is(op::Conv) && fill != 0) return decline("the Pad does not add zeros");

  Values inputs = root.inputs();
  inputs[0] = pad->input(0);
  if (transpose != nullptr) {
    Ints both_ends = transpose->get(attr::kPerm);
    for (const int64_t axis : transpose->get(attr::kPerm)) both_ends.push_back(axis + inputs[0]->rank());
    amounts = pick(*amounts, both_ends);
    patch.consume(*transpose);
    inputs[0] = patch.add_like(*transpose, {inputs[0]}).output();
  }
  const Ints pads = joined_padding(root, *amounts);
  if (product(inputs[0]->shape()) == 0) return decline("the input is empty");
  const Attributes attributes = root.is(op::Conv) ? root.attributes().with({{attr::kPads, pads}})
                                                  : padding_pool(root, pad->input(0), *fill, pads);
  return patch.replace(root, patch.add(root.op(), inputs, attributes));
}

}  // namespace

Rules padding_rules() {
  return {{"fold-pad-into-window",
           "a Pad joins the padding of the convolution or pool after it",
           {&op::Conv, &op::MaxPool, &op::AveragePool},
           fold_pad_into_window}};
}

}  // namespace cleave

// Relu, Clip, and Min and Max with a constant: all bound their input.
#include <algorithm>
#include <cmath>
#include <limits>

#include "analysis/operands.h"
#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Bounds {
  Value* x;
  double low = -kInfinity;
  double high = kInfinity;

  // Where the bounds cross, the upper one wins, as in Clip.
  double apply(double value) const { return std::min(std::max(value, low), high); }
};

// False for NaN too.
bool is_lower_bound(double value) { return value < kInfinity; }

std::optional<Bounds> bounds_of(const Node* node) {
  if (node == nullptr || !is_float(node->output()->dtype())) return std::nullopt;
  if (node->is(op::Relu)) return Bounds{node->input(0), 0};
  if (node->is(op::Clip)) {
    const auto low = node->input(1) != nullptr ? single_element(node->input(1)) : -kInfinity;
    const auto high = node->input(2) != nullptr ? single_element(node->input(2)) : kInfinity;
    if (!low || !high || !is_lower_bound(*low) || !is_lower_bound(-*high)) return std::nullopt;
    return Bounds{node->input(0), *low, *high};
  }
  m::Any x;
  m::Scalar bound;
  if (!is_one_of(*node, {&op::Min, &op::Max})) return std::nullopt;
  if (!Patch::match_shared(node->output(), m::Head{&node->op()}(x, bound))) return std::nullopt;
  if (!is_lower_bound(node->is(op::Max) ? bound.value() : -bound.value())) return std::nullopt;
  return node->is(op::Max) ? Bounds{x, bound.value()} : Bounds{x, -kInfinity, bound.value()};
}

// Clip(Relu(x)), Min(Max(x, a), b) and their like  =>  Clip(x)
Outcome merge_clips(const Node& root, Patch& patch) {
  const auto second = bounds_of(&root);
  const Node* inner = second ? second->x->producer() : nullptr;
  const auto first = bounds_of(inner);
  if (!first) return no_match();
  const DType dtype = root.output()->dtype();
  const double low = second->apply(first->apply(-kInfinity));
  const double high = second->apply(first->apply(kInfinity));
  if (!root.is(op::Clip) && !inner->is(op::Clip)) {
    if (!is_f32_or_f16(dtype)) return decline("runtimes may have no Clip for {}", dtype);
    if (std::isinf(low) || std::isinf(high)) return decline("Clip would make an infinite input finite");
  }
  patch.consume(*inner);
  // A bound that a Clip leaves out is the largest finite number, and so differs from an infinite one.
  const auto bound = [&](double value, size_t input) {
    const auto leaves_out = [&](const Node& node) { return node.is(op::Clip) && node.input(input) == nullptr; };
    return std::isinf(value) && (leaves_out(root) || leaves_out(*inner)) ? nullptr : patch.scalar(dtype, value);
  };
  return patch.replace(root, patch.add(op::Clip, {first->x, bound(low, 1), bound(high, 2)}));
}

// Max(x, 0)  =>  Relu(x)
Outcome use_relu(const Node& root, Patch& patch) {
  m::Any x;
  if (!is_f32_or_f16(root.output()->dtype()) || !patch.match(root, m::Max(x, 0))) return no_match();
  return patch.replace(root, patch.add(op::Relu, {x}));
}

}  // namespace

Rules clip_rules() {
  return {
      {"merge-clips", "two bounds in a row are one Clip", {&op::Clip, &op::Relu, &op::Min, &op::Max}, merge_clips},
      {"use-relu", "Max(x, 0) is Relu", {&op::Max}, use_relu},
  };
}

}  // namespace cleave

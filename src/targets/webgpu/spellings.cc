// Other spellings, with the same meaning, of what the provider leaves to the CPU or computes wrongly. A node on the CPU
// costs a copy each way, and makes the host wait for the GPU.
#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "targets/webgpu/webgpu.h"

namespace cleave::webgpu {
namespace {

using Spelling = Expr (*)(const Node& node, Expr x);

Expr spell_log_softmax(const Node& node, Expr x) {
  const Ints axis{node.get(attr::kAxis)};
  const Expr shifted = x - reduce(op::ReduceMax, x, axis, true);
  return shifted - log(reduce(op::ReduceSum, exp(shifted), axis, true));
}

// The kernel exponentiates the elements as they are, and overflows. An infinite maximum must not be subtracted.
Expr spell_log_sum_exp(const Node& node, Expr x) {
  const std::optional<Ints> axes = reduced_axes(node);
  if (!axes) throw_decline("its axes are computed");
  const double largest = x->dtype() == DType::kF16 ? 65504 : std::numeric_limits<float>::max();
  const Expr shift = clip(reduce(op::ReduceMax, x, *axes, true), -largest, largest);
  const Expr result = log(reduce(op::ReduceSum, exp(x - shift), *axes, true)) + shift;
  return node.get(attr::kKeepdims) ? result : squeeze(result, *axes);
}

// Zeros and NaNs stay as they are.
Expr spell_sign(const Node& /*node*/, Expr x) { return where(x > 0, 1, where(x < 0, -1, x)); }

// A half goes to the even neighbour. Each step is exact.
Expr spell_round(const Node& /*node*/, Expr x) {
  const Expr below = floor(x);
  const Expr fraction = x - below;
  const Expr is_odd = floor(below * 0.5) * 2 < below;
  return where(where(is_odd, (fraction >= 0.5).to(x->dtype()), (fraction > 0.5).to(x->dtype())) > 0, below + 1, below);
}

Expr spell_selu(const Node& node, Expr x) {
  return emit(x.builder(), op::Elu, {x}, {{attr::kAlpha, node.get(attr::kAlpha)}}) * node.get(attr::kGamma);
}

Expr spell_softsign(const Node& /*node*/, Expr x) { return x / (abs(x) + 1); }

// A shader's compiler may take x != x for false, but it cannot know what a second operand holds.
Expr spell_is_nan(const Node& /*node*/, Expr x) { return ~(x >= -HUGE_VAL); }

Expr spell_sum(const Node& node, Expr x) {
  for (Value* term : std::span(node.inputs()).subspan(1)) x = x + term;
  return node.is(op::Mean) ? x / static_cast<double>(node.inputs().size()) : x;
}

Expr spell_space_to_depth(const Node& node, Expr x) {
  const int64_t block = node.get(attr::kBlocksize);
  const Expr height = x.size(2) / block;
  const Expr width = x.size(3) / block;
  const Expr blocks = reshape(x, {x.sizes(0, 2), height, block, width, block});
  return reshape(transpose(blocks, {0, 3, 5, 1, 2, 4}), {x.size(0), x.size(1) * (block * block), height, width});
}

Expr spell_triangle(const Node& node, Expr x) {
  Builder& builder = x.builder();
  const Expr diagonal = node.input(1) != nullptr ? Expr(builder, node.input(1)) : scalar(builder, DType::kI64, 0);
  const Expr rows = unsqueeze((arange(builder, x.size(-2)) + diagonal).to(DType::kF32), {1});
  const Expr columns = arange(builder, x.size(-1)).to(DType::kF32);
  return where(node.get(attr::kUpper) ? columns >= rows : columns <= rows, x, 0);
}

const std::map<const OpDef*, Spelling>& float_spellings() {
  static const std::map<const OpDef*, Spelling> kSpellings{
      {&op::IsNaN, spell_is_nan},      {&op::LogSoftmax, spell_log_softmax},
      {&op::Mean, spell_sum},          {&op::Round, spell_round},
      {&op::Selu, spell_selu},         {&op::Sign, spell_sign},
      {&op::Softsign, spell_softsign}, {&op::SpaceToDepth, spell_space_to_depth},
      {&op::Sum, spell_sum},           {&op::ReduceLogSumExp, spell_log_sum_exp},
      {&op::Trilu, spell_triangle}};
  return kSpellings;
}

Outcome spell_for_webgpu(const Node& root, Patch& patch) {
  const auto found = float_spellings().find(&root.op());
  if (found == float_spellings().end() || !is_f32_or_f16(root.input(0)->dtype())) return no_match();
  if (!root.input(0)->has_shape()) return decline("its rank is not known");
  return patch.replace(root, found->second(root, {patch, root.input(0)}));
}

// a & b  =>  float(a) * float(b) > 0, and alike for Or and Xor
Outcome spell_logic_in_floats(const Node& root, Patch& patch) {
  // One flag is most likely the CPU's anyway, and decides an If.
  if (is_flag(*root.output()) || why_not(root).empty()) return no_match();
  const Expr a = Expr(patch, root.input(0)).to(DType::kF32);
  const Expr b = Expr(patch, root.input(1)).to(DType::kF32);
  return patch.replace(root, (root.is(op::And) ? a * b : root.is(op::Or) ? a + b : abs(a - b)) > 0);
}

// A MaxPool whose indices nothing reads  =>  one without them. Any other  =>  one of float64, which the CPU computes
Outcome spare_pool_its_indices(const Node& root, Patch& patch) {
  const DType dtype = root.input(0)->dtype();
  if (root.output_count() < 2 || !is_f32_or_f16(dtype)) return no_match();
  Attributes attributes = root.attributes();
  if (root.uses_only_first_output()) {
    attributes.erase(attr::kStorageOrder);
    return patch.replace(root, patch.add(op::MaxPool, root.inputs(), attributes));
  }
  const Exprs results = emit_all(patch, op::MaxPool, {Expr(patch, root.input(0)).to(DType::kF64)}, attributes, 2);
  return patch.replace(root, Values{results[0].to(dtype), results[1]});
}

// Norm<epsilon>(x)  =>  Norm<epsilon * k * k>(x * k), for the next epsilon that the shader keeps
Outcome round_epsilon(const Node& root, Patch& patch) {
  const float epsilon = root.get(attr::kEpsilon);
  if (fault_of(root) == nullptr || !(epsilon > 0)) return no_match();
  const double kept = std::ceil(epsilon * 1e6) / 1e6;
  // In fp16 the scaled input could overflow.
  Values inputs;
  for (Value* input : root.inputs()) inputs.push_back(Expr(patch, input).to(DType::kF32));
  inputs[0] = Expr(patch, inputs[0]) * std::sqrt(kept / epsilon);
  const Expr y(patch, patch.add(op::InstanceNormalization, inputs, {{attr::kEpsilon, kept}}));
  return patch.replace(root, y.to(root.output()->dtype()));
}

// A Slice that steps backwards  =>  the reversed tensor, and a Slice of that which steps forwards
Outcome mirror_backward_slice(const Node& root, Patch& patch) {
  const auto axes = sliced_axes(root);
  if (!axes || fault_of(root) == nullptr) return no_match();
  Expr y(patch, root.input(0));
  for (int64_t i = 0; i < std::ssize(*axes); ++i) {
    const SlicedAxis& sliced = (*axes)[i];
    const Expr start = slice({patch, root.input(1)}, 0, i, i + 1).to(DType::kI64);
    const Expr end = slice({patch, root.input(2)}, 0, i, i + 1).to(DType::kI64);
    if (sliced.step > 0) {
      y = slice(y, sliced.axis, start, end, sliced.step);
      continue;
    }
    if (sliced.end.constant().value_or(0) >= INT32_MAX || sliced.step == INT64_MIN)
      return decline("runtimes disagree on such bounds");
    // A start before the first element stands for that element.
    const Expr first = minimum(y.size(sliced.axis) - 1, -1 - start);
    y = slice(reverse(y, {sliced.axis}), sliced.axis, first, -1 - end, -sliced.step);
  }
  return patch.replace(root, y);
}

// f(x, ...)  =>  f(float64(x), ...), cast back. The provider leaves that type to the CPU.
Outcome compute_in_float64(const Node& root, Patch& patch) {
  if (fault_of(root) == nullptr) return no_match();
  Values inputs = root.inputs();
  inputs[0] = Expr(patch, inputs[0]).to(DType::kF64);
  return patch.replace(root, Expr(patch, patch.add_like(root, inputs).output()).to(root.output()->dtype()));
}

}  // namespace

Rules float64_rules() {
  return {{"compute-in-float64",
           "for webgpu, a Slice or a ReduceLogSumExp that has no other spelling goes to the CPU",
           {&op::ReduceLogSumExp, &op::Slice},
           compute_in_float64,
           RuleKind::kLowering}};
}

Rules backward_slice_rules() {
  return {{"mirror-backward-slice",
           "for webgpu, a Slice steps backwards only from the last element",
           {&op::Slice},
           mirror_backward_slice,
           RuleKind::kLowering}};
}

Rules spelling_rules() {
  return {{"spell-for-webgpu",
           "for webgpu, an operator without a kernel is several that have one",
           {},
           spell_for_webgpu,
           RuleKind::kLowering},
          {"spell-logic-in-floats",
           "for webgpu, Or, Xor and an And that broadcasts compute in floats",
           {&op::And, &op::Or, &op::Xor},
           spell_logic_in_floats,
           RuleKind::kLowering},
          {"spare-pool-its-indices",
           "for webgpu, a MaxPool loses its indices, or goes to the CPU if they are read",
           {&op::MaxPool},
           spare_pool_its_indices,
           RuleKind::kLowering},
          {"round-epsilon",
           "for webgpu, an InstanceNormalization's input is scaled so that its epsilon has six decimals",
           {&op::InstanceNormalization},
           round_epsilon,
           RuleKind::kLowering}};
}

}  // namespace cleave::webgpu

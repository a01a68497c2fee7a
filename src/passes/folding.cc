#include "passes/folding.h"

#include <algorithm>

#include "passes/constant_chains.h"
#include "passes/evaluation.h"
#include "passes/half_precision.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Whatever its operands are, an integer tensor whose contents were all inferred  =>  those contents
Outcome fold_known_contents(const Node& root, Patch& patch) {
  Outcome outcome = no_match();
  for (Value* output : root.outputs()) {
    const auto& contents = output->type().contents;
    const auto elements = contents && !output->uses().empty() ? to_ints(*contents) : std::nullopt;
    if (!elements) continue;
    const Tensor tensor = Tensor::of_ints(output->dtype(), to_ints(output->shape()).value(), *elements);
    outcome = patch.replace(output, patch.constant(tensor));
  }
  return outcome;
}

// The operators that rearrange weights, as recipes: they cost nothing until the model is written.
std::optional<Tensor> as_recipe(const Node& node, const std::vector<Tensor>& inputs) {
  const auto shape = fixed_shape(node.output());
  if (!shape || inputs.empty()) return std::nullopt;
  const Tensor& first = inputs.front();
  if (node.has(kReshapes))
    return product(*shape) == first.count() ? std::optional(first.reshaped(*shape)) : std::nullopt;
  if (!has_whole_byte_elements(first.dtype())) return std::nullopt;
  if (node.is(op::Transpose)) return transposed(first, node.get(attr::kPerm));
  if (node.is(op::Concat)) return concatenated(inputs, node.get(attr::kAxis));
  const auto slices = node.is(op::Slice) ? sliced_axes(node) : std::nullopt;
  if (!slices || !std::ranges::all_of(*slices, [](const SlicedAxis& slice) { return slice.step == 1; }))
    return std::nullopt;
  Tensor part = first;
  for (const SlicedAxis& slice : *slices) {
    const SliceRange range = resolve(slice, first.shape()[slice.axis]);
    part = sliced(part, slice.axis, range.first.value(), (range.first + range.count).value());
  }
  return part;
}

bool has_bounded_result(const Node& node) {
  return node.has(kBoundedResult) || node.has(kReshapes) || node.is(op::Slice);
}

Outcome evaluate(const Node& root, Patch& patch, Executor& executor, const std::vector<Tensor>& inputs) {
  size_t input_bytes = 0;
  for (const Tensor& input : inputs) input_bytes += input.byte_size();
  const auto bytes = result_bytes(root);
  if (!bytes && !has_bounded_result(root)) return decline("the size of its result is unknown");
  if (bytes && *bytes > input_bytes + Tensor::kSmallBytes) return decline("its result would take {} bytes", *bytes);

  const Executor::Kernel kernel = executor.prepare(root);
  const std::vector<Tensor> results = kernel(inputs);
  size_t index = 0;
  for (Value* output : root.outputs()) {
    if (output->is_omitted()) continue;
    if (contradicts(output->type(), Type::of(results[index]))) return decline("the runtime's result has another shape");
    patch.replace(output, patch.constant(without_holding(results[index], index, kernel, inputs)));
    ++index;
  }
  return {Outcome::kRewritten};
}

// Integer division by zero, or of the smallest number by -1, ends the process inside some runtimes.
bool may_trap(const Node& node) {
  if (!(node.is(op::Div) || node.is(op::Mod)) || !is_integer(node.input(1)->dtype())) return false;
  const Ints dividends = node.input(0)->constant()->to_ints();
  const Ints divisors = node.input(1)->constant()->to_ints();
  return contains(divisors, 0) ||
         (contains(divisors, -1) && (contains(dividends, INT64_MIN) || contains(dividends, INT32_MIN)));
}

// Slices that share a weight out  =>  its pieces. Each alone would grow the file, since the others keep the whole.
Outcome fold_weight_slices(const Node& root, Patch& patch) {
  const Value* whole = root.input(0);
  if (whole->constant() == nullptr || whole->has_one_use()) return no_match();
  const auto is_fixed_slice = [&](const Use& use) {
    return use.index == 0 && use.user->is(op::Slice) && known_ints(use.user->input(1)) &&
           known_ints(use.user->input(2));
  };
  if (!std::ranges::all_of(whole->uses(), is_fixed_slice)) return no_match();
  for (const auto& [slice, index] : whole->uses()) {
    const auto piece = as_recipe(*slice, {*whole->constant()});
    if (!piece) return no_match();
    patch.replace(*slice, patch.constant(*piece));
  }
  return {Outcome::kRewritten};
}

Outcome fold_half_chain(const Node& root, Patch& patch, Executor& executor) {
  if (is_inside_half_chain(root)) return no_match();
  const auto result = evaluate_half_chain(root, patch, executor);
  if (!result) return no_match();
  if (contradicts(root.output()->type(), Type::of(*result))) return decline("the runtime's result has another shape");
  return patch.replace(root, patch.constant(*result));
}

// An operator on constants  =>  its result
Outcome fold_constants(const Node& root, Patch& patch, Executor& executor) {
  if (is_half_arithmetic(root)) return fold_half_chain(root, patch, executor);
  std::vector<Tensor> inputs;
  for (const Value* input : root.inputs()) {
    if (input != nullptr && input->constant() == nullptr) return no_match();
    if (input != nullptr) inputs.push_back(*input->constant());
  }
  const auto is_tensor = [](const Value* output) { return output->is_omitted() || output->dtype() != DType::kUnknown; };
  if (!root.subgraphs().empty() || !std::ranges::all_of(root.outputs(), is_tensor)) return no_match();
  if (is_random(root)) return decline("it is random");
  if (root.is(op::QuantizeLinear) || root.is(op::DequantizeLinear)) return decline("it marks a quantised weight");
  if (may_trap(root)) return decline("it divides an integer by zero, or overflows");

  if (const auto recipe = as_recipe(root, inputs)) return patch.replace(root, patch.constant(*recipe));
  return evaluate(root, patch, executor, inputs);
}

// A small statistic of a weight that is then scaled  =>  its result. Alone it grows the file, since the weight stays.
Outcome fold_weight_norm(const Node& root, Patch& patch, Executor& executor) {
  constexpr size_t kLeastShrinking = 8;
  const Value* weight = root.input(0);
  const auto is_scaled = [](const Use& use) { return use.user->is(op::Div) || use.user->is(op::Mul); };
  if (weight->constant() == nullptr || !std::ranges::any_of(weight->uses(), is_scaled)) return no_match();
  const auto bytes = result_bytes(root);
  if (!bytes || *bytes * kLeastShrinking > weight->constant()->byte_size()) return no_match();
  return fold_constants(root, patch, executor);
}

// Cast(a constant of int16) to f32  =>  its result
Outcome widen_int16_weights(const Node& root, Patch& patch) {
  const Tensor* weights = root.input(0)->constant();
  if (weights == nullptr || weights->dtype() != DType::kI16 || root.output()->dtype() != DType::kF32) return no_match();
  return patch.replace(root, patch.constant(converted(*weights, DType::kF32)));
}

}  // namespace

Rules weight_widening_rules() {
  return {{"widen-int16-weights",
           "the weights of a model compiled with fast are floats again",
           {&op::Cast},
           widen_int16_weights,
           RuleKind::kSimplification,
           /*may_grow_file=*/true}};
}

Rules folding_rules(Executor& executor) {
  return {
      {"fold-shape-arithmetic",
       "integer tensors whose contents follow from the shapes become constants",
       {},
       fold_known_contents},
      {"fold-constants",
       "operators on constants are evaluated, unless that grows the file",
       {},
       [&executor](const Node& root, Patch& patch) { return fold_constants(root, patch, executor); }},
      {"fold-weight-norm",
       "the norm of a weight is evaluated, so that the normalised weight can be too",
       {&op::ReduceL2},
       [&executor](const Node& root, Patch& patch) { return fold_weight_norm(root, patch, executor); },
       RuleKind::kSimplification,
       /*may_grow_file=*/true},
      {"fold-constant-products",
       "a product of constants is evaluated even if other layers keep them, since that spares much work for each byte",
       {&op::MatMul, &op::Gemm, &op::Conv, &op::Einsum},
       [&executor](const Node& root, Patch& patch) { return fold_constants(root, patch, executor); },
       RuleKind::kSimplification,
       /*may_grow_file=*/true},
      {"fold-constant-chains",
       "several operators on constants are evaluated together, such as those that standardise a weight",
       {},
       [&executor](const Node& root, Patch& patch) { return fold_constant_chain(root, patch, executor); }},
      {"fold-weight-slices",
       "a weight that is only read in pieces is stored in pieces",
       {&op::Slice},
       fold_weight_slices},
  };
}

}  // namespace cleave

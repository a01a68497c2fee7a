// A depthwise convolution takes in its neighbours, one rule for each.
#include "operators/resampling/resampling.h"
#include "operators/separable/separable.h"
#include "ops/stored/images.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

bool is_one_row(const Value& operand) {
  return operand.rank() == 0 || product(std::span(operand.shape()).first(operand.rank() - 1)) == 1;
}

// The inputs and attributes of a SeparableConvolution in the making.
struct SeparableSpec {
  // Throws Decline unless the convolution can be that stage.
  void take(const Node& convolution, const abi::separable::Stage& keys) {
    abi::Program steps = program_of(convolution);
    for (abi::Step& step : steps) {
      step.first = renumbered(step.first, convolution, keys);
      if (step.is_binary()) step.second = renumbered(step.second, convolution, keys);
    }
    if (Value* residual = convolution.input(abi::epilogue::kResidual)) {
      if (&keys != &abi::separable::kProjection) throw_decline("{} has a residual", convolution.describe());
      inputs = inputs_with(inputs, abi::epilogue::kResidual, residual);
    }
    inputs = inputs_with(inputs, keys.weights, convolution.input(abi::kWeights.values));
    inputs = inputs_with(inputs, keys.bias, convolution.input(abi::epilogue::kBias));
    if (steps.empty()) return;
    const abi::StoredProgram stored = abi::encode(steps);
    attributes = attributes.with({{keys.program, stored.codes}, {keys.parameters, stored.parameters}});
  }

  // What a value of the convolution's program is called here. An operand is added to the inputs.
  int64_t renumbered(int64_t value, const Node& convolution, const abi::separable::Stage& keys) {
    if (value < abi::kFirstOperand || value >= abi::kFirstStep) return value;
    Value* operand = convolution.input(abi::epilogue::kOperands[value - abi::kFirstOperand]);
    const bool fits = &keys == &abi::separable::kDepthwise || is_one_row(*operand) ||
                      (&keys == &abi::separable::kProjection && have_same_shape(operand, convolution.output()));
    if (!fits) throw_decline("an operand of {} varies between pixels", convolution.describe());
    const std::optional<int64_t> number = add_operand(inputs, operand);
    if (!number) throw_decline("the programs have more than {} operands", abi::kMostOperands);
    return *number;
  }

  bool has(const abi::separable::Stage& keys) const {
    return keys.weights.index < inputs.size() && inputs[keys.weights] != nullptr;
  }

  Values inputs;
  Attributes attributes;
};

// Empty unless the node ends in a depthwise convolution, and has one output.
std::optional<SeparableSpec> ending_in_depthwise(const Node* node) {
  if (node == nullptr || node->output_count() != 1) return std::nullopt;
  if (node->is(op::SeparableConvolution) && node->get(abi::separable::kProjected) == 0)
    return SeparableSpec{node->inputs(), node->attributes()};
  if (!node->is(op::DepthwiseConvolution) || node->get(attr::kKernelShape).size() > 2) return std::nullopt;
  SeparableSpec spec{{node->input(abi::kInput)}, window_of(node->attributes())};
  spec.take(*node, abi::separable::kDepthwise);
  return spec;
}

bool is_pointwise(const Node* node) {
  return node != nullptr && node->is(op::Convolution) && !has_prologue(*node) &&
         all_equal_to(node->get(attr::kKernelShape), 1) && all_equal_to(node->get(attr::kStrides), 1) &&
         all_equal_to(node->get(attr::kPads), 0) && node->input(abi::kInput)->dim(-1).lower_bound() > 0;
}

// Depthwise(Convolution<1x1>(x))  =>  SeparableConvolution(x, expansion)
Outcome fuse_expansion(const Node& root, Patch& patch) {
  const Node* expansion = root.input(abi::kInput)->producer();
  if (!is_pointwise(expansion)) return no_match();
  std::optional<SeparableSpec> spec = ending_in_depthwise(&root);
  if (!spec) return no_match();
  patch.consume(*expansion);
  spec->take(*expansion, abi::separable::kExpansion);
  spec->inputs[abi::kInput] = expansion->input(abi::kInput);
  spec->attributes.set({abi::kTiles, expansion->get(abi::kTiles)});
  return patch.replace(root, patch.add(op::SeparableConvolution, spec->inputs, spec->attributes));
}

// Convolution<1x1>(Depthwise(x))  =>  SeparableConvolution(x, projection)
Outcome fuse_projection(const Node& root, Patch& patch) {
  if (!is_pointwise(&root)) return no_match();
  const Node* depthwise = root.input(abi::kInput)->producer();
  std::optional<SeparableSpec> spec = ending_in_depthwise(depthwise);
  if (!spec) return no_match();
  if (spec->has(abi::separable::kExpansion) && depthwise->get(abi::kTiles) != root.get(abi::kTiles))
    return decline("only one of the two products may run on matrix tiles");
  patch.consume(*depthwise);
  spec->take(root, abi::separable::kProjection);
  const Attributes settings{{abi::separable::kProjected, root.get(abi::kChannels)},
                            {abi::kTiles, root.get(abi::kTiles)}};
  return patch.replace(root, patch.add(op::SeparableConvolution, spec->inputs, spec->attributes.with(settings)));
}

// y = Depthwise(x), the mean of each image of y  =>  y, mean = SeparableConvolution(x)
Outcome fuse_mean(const Node& root, Patch& patch) {
  if (root.has(attr::kKernelShape) || root.get(attr::kMode) != "average") return no_match();
  const Node* depthwise = root.input(0)->producer();
  const std::optional<SeparableSpec> spec = ending_in_depthwise(depthwise);
  if (!spec || &depthwise->graph() != &root.graph()) return no_match();
  const Node& both = patch.add_node(
      {op::SeparableConvolution, spec->inputs, spec->attributes.with({{abi::separable::kOutputMean, true}}), 2});
  patch.replace(*depthwise, both.output());
  return patch.replace(root, both.output(1));
}

}  // namespace

Rules separable_rules() {
  return {{"fuse-expansion",
           "a depthwise convolution computes the 1x1 convolution before it, a few rows at a time",
           {&op::DepthwiseConvolution},
           fuse_expansion,
           RuleKind::kFusion},
          {"fuse-projection",
           "a 1x1 convolution reads the depthwise one before it from the cache",
           {&op::Convolution},
           fuse_projection,
           RuleKind::kFusion},
          {"fuse-mean",
           "a depthwise convolution also gives the mean of each image, for a squeeze-excite block",
           {&op::Pool},
           fuse_mean,
           RuleKind::kFusion}};
}

}  // namespace cleave

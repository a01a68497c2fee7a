#include "targets/common/stages.h"

#include <algorithm>
#include <array>

#include "formats/onnx/onnx.h"
#include "passes/duplicate_weights.h"
#include "passes/folding.h"
#include "passes/fp16/fp16.h"
#include "passes/fp16/lossy_sums.h"
#include "passes/fp16/masks.h"
#include "passes/fp16/runtime_operators.h"
#include "passes/nonempty_sizes.h"
#include "passes/shape_arithmetic.h"
#include "rules/canonical/canonical.h"
#include "targets/onnx/lowering.h"

namespace cleave {
namespace {

constexpr int kNewestOpsetWithAllKernels = 21;

// A node that ONNX Runtime has a kernel for only up to that opset. Null if there is none.
const Node* node_without_a_newer_kernel(const Graph& graph) {
  constexpr auto kNames =
      std::to_array<std::string_view>({"Bernoulli", "GlobalLpPool", "MaxRoiPool", "Multinomial", "RandomNormal",
                                       "RandomNormalLike", "RandomUniform", "RandomUniformLike", "RoiAlign"});
  const Node* found = nullptr;
  for_each_node(graph, [&](const Node& node) {
    if (found == nullptr && node.op().domain.empty() && std::ranges::count(kNames, node.op().name) > 0) found = &node;
  });
  return found;
}

// The nearest in the target's range, unless the model would no longer run there.
int opset_for_the_target(const Model& model, const StageContext& context) {
  const TargetDef& target = *context.options.target;
  const int nearest = std::clamp(model.opset, target.oldest_opset, target.newest_opset);
  if (model.opset > kNewestOpsetWithAllKernels || nearest <= kNewestOpsetWithAllKernels) return nearest;
  const Node* node = node_without_a_newer_kernel(model.graph());
  if (node == nullptr) return nearest;
  context.result.warnings.push_back(
      format("the model does not get opset {}, at which ONNX Runtime cannot run {}", nearest, node->describe()));
  return kNewestOpsetWithAllKernels;
}

void choose_opset(Model& model, const StageContext& context) {
  const PipelineOptions& options = context.options;
  std::vector<std::string>& warnings = context.result.warnings;
  if (model.opset > onnx_format::kNewestOpset)
    warnings.push_back(format("opset {} is newer than cleave knows, so its operators pass through", model.opset));
  const int wanted = options.opset ? *options.opset : opset_for_the_target(model, context);
  if (wanted == model.opset) return;
  const std::string obstacle = obstacle_to_opset(model, wanted);
  if (obstacle.empty()) {
    model.opset = wanted;
  } else if (options.opset) {
    fail("cannot convert to opset {}: {}", wanted, obstacle);
  } else {
    warnings.push_back(format("the model stays at opset {} because of {}", model.opset, obstacle));
  }
}

Steps attention_for_kernels(const Rules& cleanup, const Rules& attention) {
  return {{concatenate({cleanup, {read_standard_attention_rule()}, einsum_product_rules(), attention}),
           Legality::kDecomposable},
          {concatenate({cleanup, eager_transpose_rules(), token_order_rules()})}};
}

}  // namespace

PrecisionDef fp32_precision(Stages (*stages)(const StageContext&)) {
  return {Precision::kFp32, "fp32", "changes only rounding", stages};
}

PrecisionDef fp16_precision(Stages (*stages)(const StageContext&)) {
  return {Precision::kFp16, "fp16", "half precision where the ranges allow it", stages, /*calibrates=*/true};
}

Rules cleanup_rules(const StageContext& context) {
  return concatenate({folding_rules(context.executor), canonical_rules(), shape_arithmetic_rules()});
}

Stage canonicalise_stage(const StageContext& context, const Rules& first) {
  return {"canonicalise",
          {{.action = [](Model& model) { learn_nonempty_sizes(model.graph()); }},
           {concatenate({first, cleanup_rules(context)})},
           // After folding, since what an older opset needs as an attribute may only now be a constant.
           {.action = [&context](Model& model) { choose_opset(model, context); }}}};
}

Stage fuse_stage(const StageContext& context, const Fusions& fusions) {
  const Rules cleanup = cleanup_rules(context);
  const Products products = context.options.precision == Precision::kFp32 ? Products::kFullWidth : Products::kQuantised;
  const Step fuse{concatenate({cleanup, fusions.quantisers, fusion_rules(products)}), fusions.legality};
  const Step attention{concatenate({einsum_order_rules(), fusions.attention}), Legality::kDecomposable};
  const Steps after_attention = fusions.after_attention.value_or(attention_for_kernels(cleanup, fusions.attention));
  // A weight that two layers share cannot take in the scale of either, so equal weights are merged late.
  const Step late{concatenate({duplicate_weight_rules(), pooling_rules(), fusions.late})};
  return {"fuse", in_sequence({{fuse, attention}, after_attention, {late, fuse}})};
}

Stage fp16_stage(const StageContext& context, DType accumulator) {
  const auto plan = std::make_shared<Fp16Plan>();
  const auto measure = [plan, accumulator, &context](Model& model) {
    constexpr size_t kMostSamplesForSums = 8;
    const Graph& graph = model.graph();
    RangeMeter meter(graph, context.executor);
    std::vector<ExactRun> runs;
    context.options.for_each_sample([&](const Feed& sample) {
      Outputs outputs = meter.run(sample);
      if (accumulator == DType::kF16 && runs.size() < kMostSamplesForSums) runs.push_back({sample, outputs});
      return outputs;
    });
    Reasons reasons = reasons_for_fp32(model, meter);
    for_each_node(graph, [&](const Node& node) {
      if (context.options.keeps_fp32 && context.options.keeps_fp32(node)) reasons[&node] = "it was asked for";
    });
    if (accumulator == DType::kF16) keep_lossy_sums_in_fp32(graph, context.executor, meter, runs, reasons);
    *plan = plan_fp16(graph, std::move(reasons));
    context.result.kept_fp32 = plan->kept;
  };
  Rule for_runtime_operators = use_fp16_rule(plan);
  for_runtime_operators.roots = runtime_fp16_operators();
  return {"fp16",
          {{{clamp_mask_rule()}, Legality::kDecomposable},
           {.action = measure},
           {{use_fp16_rule(plan), for_runtime_operators, store_weights_in_fp16_rule(plan)}, Legality::kDecomposable}}};
}

Steps spell_out_steps(const StageContext& context) { return {decompose_step(), {cleanup_rules(context)}}; }

Rules wrapped(Rules rules, const RuleWrapper& wrapper) {
  for (Rule& rule : rules) {
    for (Rule::Apply* way : {&rule.apply, &rule.fallback}) {
      if (*way) *way = std::bind_front(wrapper, *way);
    }
  }
  return rules;
}

Rules only_where(const std::function<bool(const Node&)>& applies, Rules rules) {
  return wrapped(std::move(rules), [applies](const Rule::Apply& apply, const Node& root, Patch& patch) {
    return applies(root) ? apply(root, patch) : no_match();
  });
}

Steps in_sequence(std::initializer_list<Steps> parts) {
  Steps all;
  for (const Steps& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

}  // namespace cleave

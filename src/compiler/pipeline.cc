#include "compiler/pipeline.h"

#include <algorithm>

#include "formats/onnx/onnx.h"
#include "ir/verifier.h"
#include "passes/duplicate_weights.h"
#include "passes/folding.h"
#include "passes/fp16/fp16.h"
#include "passes/nonempty_sizes.h"
#include "passes/shape_arithmetic.h"
#include "passes/size_names.h"
#include "rules/attention/attention.h"
#include "rules/canonical/canonical.h"
#include "rules/fuse/fuse.h"
#include "targets/cpu/cpu.h"
#include "targets/cuda/cuda.h"
#include "targets/htp/htp.h"
#include "targets/onnx/lowering.h"

namespace cleave {
namespace {

Rules cleanup_rules(Executor& executor) {
  return concatenate({folding_rules(executor), canonical_rules(), shape_arithmetic_rules()});
}

// What would get in the way of the fusions. A weight that two layers share, for one, cannot take in the scale of
// either.
Rules late_rules() { return concatenate({duplicate_weight_rules(), pooling_rules()}); }

// What saves nodes of a standard graph, where a target's own kernels would gain nothing.
Rules plain_rules() { return concatenate({distant_scale_rules(), stacked_gemm_rules()}); }

void choose_opset(Model& model, const PipelineOptions& options, PipelineResult& result) {
  if (model.opset > onnx_format::kNewestOpset) {
    result.warnings.push_back(
        format("opset {} is newer than cleave knows, so its operators pass through", model.opset));
  }
  int oldest = options.target == Target::kOnnx ? 0 : kOldestCpuOpset;
  if (options.target == Target::kCuda) oldest = kOldestCudaOpset;
  const int wanted =
      options.opset.value_or(options.target == Target::kHtp ? htp::kOpset : std::max(model.opset, oldest));
  if (wanted == model.opset) return;
  const std::string obstacle = obstacle_to_opset(model, wanted);
  if (obstacle.empty()) {
    model.opset = wanted;
  } else if (options.opset) {
    fail("cannot convert to opset {}: {}", wanted, obstacle);
  } else {
    result.warnings.push_back(format("the model stays at opset {} because of {}", model.opset, obstacle));
  }
}

// These run for every target: even where they end up spelled out, that spelling is shorter than an exporter's.
bool fuse_attention_layers(Rewriter& rewriter, const Rules& cleanup, Target target) {
  bool changed = rewriter.run(concatenate({einsum_order_rules(), attention_rules()}), Legality::kDecomposable);
  if (target == Target::kOnnx) {
    changed |= rewriter.run({write_standard_attention_rule(), write_standard_rotary_rule()});
  } else {
    const Rules for_kernels =
        concatenate({{read_standard_attention_rule()}, einsum_product_rules(), attention_rules()});
    changed |= rewriter.run(concatenate({cleanup, for_kernels}), Legality::kDecomposable);
    changed |= rewriter.run(concatenate({cleanup, eager_transpose_rules()}));
  }
  return changed;
}

void record_precision(Model& model, Precision precision) {
  if (precision == Precision::kFp32) return;
  auto& properties = model.metadata.properties;
  std::erase_if(properties, [](const auto& property) { return property.first == kPrecisionProperty; });
  properties.emplace_back(kPrecisionProperty, precision == Precision::kFast ? "fast" : "fp16");
}

bool was_compiled_fast(const Model& model) {
  const std::pair<std::string, std::string> mark(kPrecisionProperty, "fast");
  return std::ranges::count(model.metadata.properties, mark) > 0;
}

PipelineResult run_stages(Model& model, Executor& executor, const PipelineOptions& options) {
  PipelineResult result;
  RewriteOptions rewrite = options.rewrite;
  // OpenVINO would only copy the three results apart again.
  if (options.target == Target::kOpenVino) rewrite.disabled.emplace(pack_projections_rule().name);
  Rewriter rewriter(model, rewrite);
  const auto finish = [&](std::string_view stage) {
    check_invariants(model.graph());
    if (options.after_stage) options.after_stage(stage, model);
  };

  if (options.target == Target::kHtp) htp::require_fixed_shapes(model.graph());
  const Rules cleanup = cleanup_rules(executor);
  learn_nonempty_sizes(model.graph());
  const bool widens = options.target == Target::kCpu && was_compiled_fast(model);
  rewriter.run(concatenate({widens ? weight_widening_rules() : Rules{}, cleanup}));
  // After folding, since what an older opset needs as an attribute may only now be a constant.
  choose_opset(model, options, result);
  finish("canonicalise");

  // For `onnx`, an operator that the opset lacks would only be spelled out again.
  const bool is_plain = options.target == Target::kOnnx;
  const Legality legality = is_plain ? Legality::kWritable : Legality::kDecomposable;
  const bool is_ir = options.target == Target::kOpenVino;
  const Products products = options.precision == Precision::kFp32 ? Products::kFullWidth : Products::kNarrow;
  const Rules fusion =
      concatenate({cleanup, is_ir ? kept_quantiser_rules() : quantised_weight_rules(), fusion_rules(products)});
  rewriter.run(fusion, legality);
  const bool fused_attention = fuse_attention_layers(rewriter, cleanup, options.target);
  if (rewriter.run(concatenate({late_rules(), is_plain ? plain_rules() : Rules{}})) || fused_attention) {
    rewriter.run(fusion, legality);
  }
  finish("fuse");

  // The IR's writer lowers for itself, and only stores weights in half precision.
  if (options.precision == Precision::kFp16 && !is_ir) {
    // What will be spelled out anyway is measured in that form.
    if (is_plain) decompose_unwritable_nodes(rewriter);
    result.kept_fp32 = convert_to_fp16(rewriter, executor, {options.measure, options.keeps_fp32});
  }
  if (options.target == Target::kCpu) lower_to_cpu(rewriter, cleanup);
  if (options.target == Target::kCuda) lower_to_cuda(rewriter, cleanup);
  if (options.precision == Precision::kFast) rewriter.run(int16_rules(options.keeps_fp32), Legality::kDecomposable);
  record_precision(model, options.precision);
  if (!is_ir) decompose_unwritable_nodes(rewriter);
  rewriter.run(cleanup);
  if (is_plain) rewriter.run(finishing_rules());
  // Last, since canonical form would undo some of it.
  if (options.target == Target::kHtp) htp::lower(rewriter, cleanup, executor, options.rewrite.pinned_device);
  finish("lower");

  result.fired = rewriter.fired();
  result.patch_count = rewriter.patch_count();
  return result;
}

struct Cost {
  // Of cleave or of ONNX Runtime, by name.
  std::map<std::string_view, int64_t> fused_operators;
  int64_t einsums = 0;
  int64_t nodes = 0;
  // Those that do more than compute sizes.
  int64_t data_nodes = 0;
};

Cost cost_of(const Model& model) {
  Cost cost;
  for_each_node(model.graph(), [&](const Node& node) {
    const Value& result = *node.output();
    ++cost.nodes;
    if (!node.op().domain.empty()) ++cost.fused_operators[node.op().name];
    if (node.is(op::Einsum)) ++cost.einsums;
    if (!result.has_shape() || !can_track_contents(result.dtype(), result.shape())) ++cost.data_nodes;
  });
  return cost;
}

// Whether taking sizes with one name as equal is worth the check that it needs. Either answer gives a right model.
bool gains_by_size_names(const Model& model, Executor& executor, const PipelineOptions& options) {
  // The trials would triple the time, and the check is nothing beside a graph of this size.
  constexpr size_t kLargestTrial = 2000;
  if (model.graph().size() > kLargestTrial) return true;
  // A model that is being placed on devices meets their kernels only later, one segment at a time.
  const Target target = options.rewrite.pinned_device ? Target::kCpu : options.target;
  const PipelineOptions trial{
      .target = target,
      .opset = options.opset,
      .rewrite = {options.rewrite.disabled, options.rewrite.is_kept, options.rewrite.pinned_device}};
  const std::unique_ptr<Model> separate = copy_of(model);
  const std::unique_ptr<Model> checked = copy_of(model);
  try {
    separate_sizes(separate->graph());
    run_stages(*separate, executor, trial);
    run_stages(*checked, executor, trial);
  } catch (const Error&) {
    return true;  // Spelling a node out may take equal sizes. Any other error comes again in the real run.
  }
  if (!add_size_check(checked->graph())) return false;
  const Cost without = cost_of(*separate);
  const Cost with = cost_of(*checked);
  return with.fused_operators != without.fused_operators || with.einsums < without.einsums ||
         with.data_nodes < without.data_nodes || with.nodes < without.nodes;
}

}  // namespace

PipelineResult run_pipeline(Model& model, Executor& executor, const PipelineOptions& options) {
  Graph& graph = model.graph();
  const Values inputs = graph.inputs();
  Types declared;
  for (const Value* input : inputs) declared.push_back(input->type());

  separate_placeholder_sizes(graph);
  const Values broadcast = broadcast_inputs(graph);
  if (shares_size_names(graph) && !gains_by_size_names(model, executor, options)) separate_sizes(graph);
  PipelineResult result = run_stages(model, executor, options);
  if (!add_size_check(graph, broadcast))
    fail("the result depends only on sizes that share a name, and cannot check them; fix them with --dim");
  // The written inputs keep their names.
  for (size_t i = 0; i < inputs.size(); ++i) Graph::set_type(*inputs[i], refine(declared[i], inputs[i]->type(), 0));
  return result;
}

std::map<std::string, int64_t> kernel_operators(const Model& model) {
  std::map<std::string, int64_t> counts;
  for_each_node(model.graph(), [&](const Node& node) {
    if (node.op().domain == kCleaveDomain) ++counts[std::string(node.op().name)];
  });
  return counts;
}

Rules all_rules(Executor& executor) {
  return concatenate({cleanup_rules(executor),
                      weight_widening_rules(),
                      quantised_weight_rules(),
                      kept_quantiser_rules(),
                      fusion_rules(),
                      einsum_order_rules(),
                      attention_rules(),
                      {write_standard_attention_rule(), write_standard_rotary_rule(), read_standard_attention_rule()},
                      einsum_product_rules(),
                      eager_transpose_rules(),
                      late_rules(),
                      plain_rules(),
                      cpu_rules(),
                      cuda_rules(),
                      htp::all_rules(executor),
                      fp16_rules(),
                      finishing_rules()});
}

}  // namespace cleave

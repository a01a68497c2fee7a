#include "targets/webgpu/target.h"

#include "targets/common/stages.h"
#include "targets/contrib/stages.h"
#include "targets/layout/layout.h"
#include "targets/layout/stand_ins.h"
#include "targets/onnx/lowering.h"
#include "targets/onnx/target.h"
#include "targets/webgpu/provider.h"
#include "targets/webgpu/webgpu.h"

namespace cleave {
namespace {

void keep_grid_sample_on_the_gpu(Model& model, const StageContext& context) {
  bool samples = false;
  for_each_node(model.graph(), [&](const Node& node) { samples |= node.is(op::GridSample); });
  constexpr int kOpset = webgpu::kNewestOpsetForGridSample;
  if (samples && !context.options.opset && model.opset > kOpset && obstacle_to_opset(model, kOpset).empty())
    model.opset = kOpset;
}

// Verification sees such a fault only on the provider, and some only with a long prompt.
void refuse_faults(const Graph& graph) {
  for_each_node(graph, [](const Node& node) {
    const char* fault = webgpu::fault_of(node);
    if (fault == nullptr) return;
    const char* way_out = webgpu::why_it_must_avoid_the_gpu(node).empty()
                              ? "Let its rewrite apply (see --keep and --disable), or pin it to the CPU with `cleave "
                                "split --devices webgpu,cpu --place REGEX=cpu`."
                              : "`cleave split --devices webgpu,cpu` gives it to the CPU.";
    fail("WebGPU would not compute {} rightly: {}\n{}", node.describe(), fault, way_out);
  });
}

Stage fuse(const StageContext& context) {
  const Rules cleanup = cleanup_rules(context);
  const Products products = context.options.precision == Precision::kFp32 ? Products::kFullWidth : Products::kQuantised;
  const Steps respell{{.action = [&context](Model& model) { keep_grid_sample_on_the_gpu(model, context); }},
                      {concatenate({cleanup, webgpu::group_norm_rules(), scale_rules(products), distant_scale_rules(),
                                    webgpu::head_rules()}),
                       Legality::kDecomposable},
                      {concatenate({cleanup, webgpu::spelling_rules()}), Legality::kDecomposable}};
  return {"fuse", in_sequence({contrib::fuse_stage(context, webgpu::why_not).steps, respell})};
}

Stage fp16(const StageContext& context) { return fp16_stage(context, /*accumulator=*/DType::kF16); }

// For a graph in its final precision.
Stage lower(const StageContext& context) {
  const Rules cleanup = cleanup_rules(context);
  // Once a node is opaque no Transpose passes it, so the layout is settled before the transformer blocks are lowered.
  const Steps mapping{
      {concatenate({cleanup, webgpu::image_rules(), {resize_channels_last_rule()}, layout_rules()}),
       Legality::kDecomposable},
      {webgpu::long_prompt_rules(), Legality::kDecomposable},
      {concatenate({webgpu::attention_rules(), contrib::rotary_rules(webgpu::why_not),
                    contrib::feed_forward_rules(webgpu::why_not)}),
       Legality::kDecomposable},
      {concatenate({webgpu::gate_rules(), contrib::leftover_sum_rules(webgpu::why_not)}), Legality::kDecomposable}};
  const auto check_support = [&context](Model& model) {
    // Bisection leaves out rewrites on purpose, and must still run the result.
    if (context.options.rewrite.patch_limit == INT64_MAX) refuse_faults(model.graph());
    const std::string summary = webgpu::summary_of_support(model.graph());
    if (!summary.empty()) context.result.warnings.push_back(summary);
  };
  const Steps finishing{{concatenate({cleanup, webgpu::spelling_rules()})},
                        {webgpu::backward_slice_rules()},
                        {webgpu::float64_rules()},
                        {.legality = Legality::kForced, .required = standard_image_rules()},
                        {.action = check_support}};
  return {"lower", in_sequence({mapping, {decompose_step()}, finishing})};
}

Stages fp32_stages(const StageContext& context) { return {canonicalise_stage(context), fuse(context), lower(context)}; }

Stages fp16_stages(const StageContext& context) {
  return {canonicalise_stage(context), fuse(context), fp16(context), lower(context)};
}

Stages stages_before_int4(const StageContext& context) { return {canonicalise_stage(context), fuse(context)}; }

Stage int4_stage(const StageContext& context) {
  return {"quantise",
          in_sequence({contrib::int4_steps(context, webgpu::why_not), fp16(context).steps, lower(context).steps})};
}

PrecisionDef named_for_javascript(PrecisionDef precision, std::string_view dtype) {
  precision.javascript_dtype = dtype;
  return precision;
}

}  // namespace

const TargetDef& webgpu_target() {
  static const TargetDef target{
      .id = Target::kWebGpu,
      .name = "webgpu",
      .summary = "any GPU, and the browser",
      .precisions = {fp32_precision(fp32_stages), named_for_javascript(fp16_precision(fp16_stages), "fp16"),
                     named_for_javascript(contrib::int4_precision(stages_before_int4, int4_stage), "q4f16")},
      // It has Gelu.
      .oldest_opset = 20,
      .device = Device::Kind::kWebGpu,
      .splitting = {.obstacles = []() -> ObstacleFinder { return webgpu::why_it_must_avoid_the_gpu; },
                    .needs_its_stages = true},
      .genai_provider = "webgpu",
      .format = &kOnnxFile,
      .checking = {.open = webgpu::open_on_provider,
                   .why_not_run = webgpu::why_provider_is_not_run,
                   .is_simulated = true,
                   .has_exact_blocked_products = true,
                   .advice = "The provider computes some node wrongly or not at all. `cleave split --devices "
                             "webgpu,cpu --place REGEX=cpu` gives nodes to the CPU."}};
  return target;
}

}  // namespace cleave

#include "targets/cuda/target.h"

#include "formats/onnx/onnx.h"
#include "targets/common/stages.h"
#include "targets/contrib/stages.h"
#include "targets/cuda/families.h"
#include "targets/cuda/support.h"
#include "targets/layout/layout.h"
#include "targets/layout/stand_ins.h"
#include "targets/onnx/target.h"

namespace cleave {
namespace {

// For a graph in its final precision.
Stage lower(const StageContext& context) {
  const Step padding{cuda::pool_padding_rules()};
  // Once a node is opaque no Transpose passes it, so the layout is settled before the transformer blocks are lowered.
  const Step images{concatenate({cleanup_rules(context),
                                 cuda::pool_layout_rules(),
                                 cuda::image_rules(),
                                 {resize_channels_last_rule()},
                                 layout_rules()}),
                    Legality::kDecomposable};
  const Steps transformers{
      {concatenate(
           {cuda::attention_rules(), contrib::rotary_rules(cuda::why_not), contrib::feed_forward_rules(cuda::why_not)}),
       Legality::kDecomposable},
      {concatenate({contrib::leftover_sum_rules(cuda::why_not), cuda::scalar_rules()}), Legality::kDecomposable}};
  // The last cleanup takes the axis from a Gelu again, unless that has been spelled out.
  const Steps finishing{{cuda::scalar_rules()}, {.legality = Legality::kForced, .required = standard_image_rules()}};
  return {"lower", in_sequence({{padding, images},
                                contrib::grouped_attention_steps(cuda::why_not),
                                transformers,
                                spell_out_steps(context),
                                finishing})};
}

Stages fp32_stages(const StageContext& context) {
  return {canonicalise_stage(context), contrib::fuse_stage(context, cuda::why_not), lower(context)};
}

Stages fp16_stages(const StageContext& context) {
  return {canonicalise_stage(context), contrib::fuse_stage(context, cuda::why_not), fp16_stage(context),
          lower(context)};
}

Stages stages_before_int4(const StageContext& context) {
  return {canonicalise_stage(context), contrib::fuse_stage(context, cuda::why_not)};
}

Stage int4_stage(const StageContext& context) {
  return {"quantise",
          in_sequence({contrib::int4_steps(context, cuda::why_not), fp16_stage(context).steps, lower(context).steps})};
}

// ONNX Runtime checks nodes, types and shapes even where it has no kernels. The weights become inputs, to save memory.
void check_against_runtime_schemas(Model& model) {
  Graph& graph = model.graph();
  for (Value* weight : constants_of(graph)) {
    if (weight->constant()->is_small()) continue;
    Graph::replace_uses(*weight, *graph.add_input({format("cleave.weight.{}", graph.inputs().size())}, weight->type()));
  }
  const std::string fault = RuntimeSession::fault_in_graph(onnx_format::write_bytes(model));
  // A source's own unknown operators are no fault of ours.
  if (!fault.empty() && fault.find("is not a registered function/op") == std::string::npos)
    bug("ONNX Runtime refuses the graph: {}", fault);
}

}  // namespace

const TargetDef& cuda_target() {
  static const TargetDef target{
      .id = Target::kCuda,
      .name = "cuda",
      .summary = "ONNX Runtime's GPU operators",
      .precisions = {fp32_precision(fp32_stages), fp16_precision(fp16_stages),
                     contrib::int4_precision(stages_before_int4, int4_stage)},
      .oldest_opset = 18,
      .device = Device::Kind::kCuda,
      .splitting = {.shares_work = true},
      .genai_provider = "cuda",
      .format = &kOnnxFile,
      .checking = {.is_simulated = true,
                   .has_exact_blocked_products = true,
                   .validate = check_against_runtime_schemas,
                   .caveat = "The GPU's operators were simulated on the CPU. To check on a GPU, use `cleave compare "
                             "--device cuda`."}};
  return target;
}

}  // namespace cleave

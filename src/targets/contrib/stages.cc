#include "targets/contrib/stages.h"

#include "targets/common/stages.h"
#include "targets/onnx/lowering.h"

namespace cleave::contrib {
namespace {

// It comes after fusing, which reads the standard Attention as an operator that any opset can spell out.
void convert_opset_down(Model& model, const StageContext& context) {
  if (model.opset <= kNewestOpset) return;
  const std::string obstacle = context.options.opset ? "--opset" : obstacle_to_opset(model, kNewestOpset);
  if (obstacle.empty()) {
    model.opset = kNewestOpset;
    return;
  }
  context.result.warnings.push_back(
      format("above opset {} some operators leave the GPU, but the model stays at {} because of {}", kNewestOpset,
             model.opset, obstacle));
}

}  // namespace

Stage fuse_stage(const StageContext& context, const Limits& limits) {
  Stage stage = cleave::fuse_stage(context);
  stage.steps.push_back({concatenate({blocked_product_rules(limits), {standard_rotary_rule(limits)}})});
  stage.steps.push_back({.action = [&context](Model& model) { convert_opset_down(model, context); }});
  return stage;
}

PrecisionDef int4_precision(Stages (*stages)(const StageContext&), Stage (*quantisation)(const StageContext&)) {
  return {.id = Precision::kInt4,
          .name = "int4",
          .summary = "4-bit weights and fp16 activations, for language models",
          .stages = stages,
          .calibrates = true,
          .quantisation = quantisation,
          .default_max_error = 0.1};
}

}  // namespace cleave::contrib

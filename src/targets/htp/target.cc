#include "targets/htp/target.h"

#include "targets/common/stages.h"
#include "targets/htp/htp.h"
#include "targets/onnx/target.h"

namespace cleave {
namespace {

Stage canonicalise(const StageContext& context) {
  Stage stage = canonicalise_stage(context);
  const Step check{.action = [](Model& model) { htp::require_fixed_shapes(model.graph()); }};
  stage.steps.insert(stage.steps.begin(), check);
  return stage;
}

Stage lower(const StageContext& context) {
  const auto& pinned_device = context.options.rewrite.pinned_device;
  const auto may_run_on_htp = [pinned_device](const Node& node) {
    const std::string_view device = pinned_device ? pinned_device(node) : "";
    return device.empty() || device == kHtpDevice;
  };
  const Rules spellings = concatenate({htp::spelling_rules(context.executor), htp::accuracy_rules()});
  // These come after the last cleanup, since canonical form would undo them.
  const Rules last = concatenate({htp::rank_rules(), htp::integer_rules()});
  Steps steps = in_sequence({spell_out_steps(context),
                             {Step{concatenate({cleanup_rules(context), only_where(may_run_on_htp, spellings)})},
                              Step{only_where(may_run_on_htp, last)}}});
  // A model that is being split has its placement reported instead.
  if (!pinned_device) {
    steps.push_back({.action = [&context](Model& model) {
      context.result.warnings.push_back(htp::summary_of_support(model.graph()));
    }});
  }
  return {"lower", steps};
}

Stages stages(const StageContext& context) { return {canonicalise(context), fuse_stage(context), lower(context)}; }

}  // namespace

const TargetDef& htp_target() {
  static const TargetDef target{.id = Target::kHtp,
                                .name = "htp",
                                .summary = "what Qualcomm's NPU computes correctly",
                                // The HTP computes a float32 model in 16 bits by itself.
                                .precisions = {fp32_precision(stages)},
                                .oldest_opset = htp::kOpset,
                                .newest_opset = htp::kOpset,
                                .device = Device::Kind::kHtp,
                                .format = &kOnnxFile};
  return target;
}

}  // namespace cleave

#include "targets/htp/target.h"

#include "rules/quantised/quantised.h"
#include "targets/common/stages.h"
#include "targets/cpu/widening.h"
#include "targets/htp/htp.h"
#include "targets/htp/qdq/quantiser.h"
#include "targets/onnx/target.h"

namespace cleave {
namespace {

bool is_quantising(const StageContext& context) { return context.options.precision == Precision::kW8A16; }

Stage canonicalise(const StageContext& context) {
  Stage stage = canonicalise_stage(context, qoperator_rules());
  const Step check{.action = [](Model& model) { htp::require_fixed_shapes(model.graph()); }};
  const Step standard{concatenate({htp::standard_quantiser_rules(), cleanup_rules(context)})};
  stage.steps = in_sequence({{check}, stage.steps, {standard}});
  // Calibrating needs float32.
  if (is_quantising(context)) stage.steps = in_sequence({stage.steps, widening_steps(context)});
  return stage;
}

Stage lower(const StageContext& context) {
  const auto& pinned_device = context.options.rewrite.pinned_device;
  const auto may_run_on_htp = [pinned_device](const Node& node) {
    const std::string_view device = pinned_device ? pinned_device(node) : "";
    return device.empty() || device == kHtpDevice;
  };
  const Rules spellings =
      concatenate({htp::spelling_rules(context.executor), htp::accuracy_rules(is_quantising(context))});
  // These come after the last cleanup, since canonical form would undo them.
  const Rules last = concatenate({htp::rank_rules(), htp::integer_rules(), htp::quantised_operand_rules()});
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

// `split` has a search of its own, which measures on the simulator.
Stage quantise(const StageContext& context) {
  const auto write = [&context](Model& model) {
    const PipelineOptions& options = context.options;
    htp::prepare_for_quantising(model, *options.laboratory, options.keeps_fp32);
    const std::unique_ptr<Model> floats = model.clone();
    htp::Quantiser quantiser(*floats, *options.laboratory, {.is_exempt = options.keeps_fp32});
    const double error = quantiser.choose(options.aimed_error);
    if (error > options.max_error) {
      throw MismatchError(
          format("even with 16-bit weights the error on the samples is {:.1e}, so nothing was written\n"
                 "  Raise --max-error from {:g}, or use `cleave split`, which can move nodes to the CPU.",
                 error, options.max_error));
    }
    quantiser.write(model);
    context.result.quantisation = quantiser.report(options.max_error, error);
  };
  return {"quantise", {{.action = write}}};
}

PrecisionDef w8a16_precision() {
  return {.id = Precision::kW8A16,
          .name = "w8a16",
          .summary = "8-bit weights and 16-bit activations, calibrated on --data",
          .stages = stages,
          .quantisation = quantise,
          .default_max_error = 0.02,
          .needs_data = true,
          .is_qdq = true};
}

ObstacleFinder obstacles_on_the_htp() {
  return [support = htp::Support()](const Node& node) mutable { return support.why_not(node); };
}

}  // namespace

const TargetDef& htp_target() {
  static const TargetDef target{.id = Target::kHtp,
                                .name = "htp",
                                .summary = "what Qualcomm's NPU computes correctly",
                                // The HTP computes a float32 model in 16 bits by itself.
                                .precisions = {fp32_precision(stages), w8a16_precision()},
                                .oldest_opset = htp::kOpset,
                                .newest_opset = htp::kOpset,
                                .device = Device::Kind::kHtp,
                                // Beside an HTP, the CPU is a phone's, and has only ONNX Runtime's own kernels.
                                .splitting = {.obstacles = obstacles_on_the_htp, .shapes_the_whole_model = true},
                                .format = &kOnnxFile};
  return target;
}

}  // namespace cleave

#include "targets/onnx/target.h"

#include "formats/onnx/onnx.h"
#include "targets/common/stages.h"
#include "targets/onnx/lowering.h"

namespace cleave {
namespace {

Stage fuse(const StageContext& context) {
  return fuse_stage(context,
                    {// An operator that the opset lacks would only be spelled out again.
                     .legality = Legality::kWritable,
                     .after_attention = Steps{{{write_standard_attention_rule(), write_standard_rotary_rule()}}},
                     // These save nodes of a standard graph. A target with kernels of its own would gain nothing.
                     .late = concatenate({distant_scale_rules(), stacked_gemm_rules()})});
}

// The finishing rules come last, since canonical form would undo some.
Stage lower(const StageContext& context) {
  return {"lower", in_sequence({spell_out_steps(context), {Step{finishing_rules()}}})};
}

Stages fp32_stages(const StageContext& context) { return {canonicalise_stage(context), fuse(context), lower(context)}; }

Stages fp16_stages(const StageContext& context) {
  // What will be spelled out anyway is measured in that form.
  Stage fp16 = fp16_stage(context);
  fp16.steps.insert(fp16.steps.begin(), decompose_step());
  return {canonicalise_stage(context), fuse(context), fp16, lower(context)};
}

void write_onnx(Model& model, const WriteRequest& request) {
  for (const auto& [key, value] : request.options.notes) model.metadata.properties.emplace_back(key, value);
  onnx_format::write_file(model, request.path,
                          {.progress = request.progress,
                           .data_file = request.data_file,
                           .weights = request.options.weights,
                           .makes_chains = true});
}

ReadResult read_onnx(const std::string& path) { return onnx_format::read_file(path, {.keep_cleave_operators = true}); }

}  // namespace

const FileFormat kOnnxFile{.name = "ONNX", .ending = ".onnx", .write = write_onnx, .read_back = read_onnx};

const TargetDef& onnx_target() {
  static const TargetDef target{.id = Target::kOnnx,
                                .name = "onnx",
                                .summary = "standard operators only",
                                .precisions = {fp32_precision(fp32_stages), fp16_precision(fp16_stages)},
                                .format = &kOnnxFile};
  return target;
}

}  // namespace cleave

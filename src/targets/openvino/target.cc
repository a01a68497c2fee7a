#include "targets/openvino/target.h"

#include "formats/openvino/openvino.h"
#include "rules/quantised/quantised.h"
#include "runtime/openvino.h"
#include "targets/common/stages.h"
#include "targets/openvino/conversion_parameters.h"
#include "targets/openvino/layers.h"

namespace cleave {
namespace {

// Fused operators stay as they are: the stage "layers" maps them or spells them out.
Stages stages(const StageContext& context) {
  const Fusions fusions{.quantisers = kept_quantiser_rules(),
                        // Projections are not packed, since OpenVINO would only copy the three results apart again.
                        .attention = {fuse_rotary_rule(), fuse_attention_rule()}};
  return {canonicalise_stage(context, qoperator_rules()),
          fuse_stage(context, fusions),
          {"lower", {Step{cleanup_rules(context)}}}};
}

void write_ir(Model& model, const WriteRequest& request) {
  openvino_format::write_files(model, request.path,
                               {.compresses_weights = request.options.precision == Precision::kFp16,
                                .keeps_fp32 = request.keeps_fp32,
                                .parameters = openvino::conversion_parameters(request.source, request.options),
                                .progress = request.progress});
}

std::string why_ir_is_not_run() {
  return why_no_openvino().empty() ? "" : "the IR itself was not run, since OpenVINO is not installed";
}

const FileFormat kIrFile{.name = "OpenVINO IR",
                         .ending = ".xml",
                         .lowering = openvino::layers_stage,
                         .write = write_ir,
                         .read_back = openvino_format::read_outline};

}  // namespace

RuntimeSession open_ir(const std::string& path, const SessionOptions& options) {
  const ReadResult outline = openvino_format::read_outline(path);
  const Graph& graph = outline.model->graph();
  std::vector<std::pair<std::string, DType>> outputs;
  for (const Value* output : graph.outputs())
    outputs.emplace_back(graph.output_ports()[outputs.size()].name, output->dtype());
  return open_in_openvino(path, outputs, options);
}

const TargetDef& openvino_target() {
  static const TargetDef target{
      .id = Target::kOpenVino,
      .name = "openvino",
      .summary = "OpenVINO IR, as -o OUT.xml implies",
      .precisions = {fp32_precision(stages), {Precision::kFp16, "fp16", "weights stored in half precision", stages}},
      .oldest_opset = 18,
      .format = &kIrFile,
      .checking = {.open = open_ir,
                   .why_not_run = why_ir_is_not_run,
                   .tries_wide_integers = true,
                   .has_exact_blocked_products = true,
                   .advice = "OpenVINO holds 64-bit numbers in 32 bits, for one. If an input's values fit, say so "
                             "with --input 'NAME{i32}'."}};
  return target;
}

}  // namespace cleave

#include "cleave/compile.h"

#include <cstdio>

#include "base/output.h"
#include "compiler/pipeline.h"
#include "formats/onnx/onnx.h"
#include "runtime/registry.h"
#include "text/text.h"

namespace cleave {

CompileReport compile(const std::string& path, const CompileOptions& options) {
  CompileReport report;
  const auto source = onnx_format::read_file(path);
  OperatorRegistry registry;
  PipelineOptions pipeline{.target = options.target, .opset = options.opset};
  pipeline.after_stage = [&](std::string_view stage, const Model& model) {
    for (const auto& wanted : options.print_after)
      if (wanted == stage) std::puts(print_graph(model.graph()).c_str());
  };
  run_pipeline(*source.model, registry, pipeline);
  StagedOutput output(options.output);
  onnx_format::write_file(*source.model, output.staged_path());
  output.commit();
  return report;
}

}  // namespace cleave

#include "compiler/writers.h"

#include <algorithm>

#include "base/regex.h"
#include "compiler/files.h"
#include "formats/onnx/onnx.h"
#include "targets/onnx/lowering.h"
#include "targets/registry.h"

namespace cleave {

void write_model(Model& model, const TargetDef& target, const std::string& path, const std::string& source,
                 const CompileOptions& options, const std::function<void(double)>& progress,
                 const onnx_format::DataFileLayout& data_file) {
  target.format->write(model, {path, source, options, matches_any(options.keep_fp32), progress, data_file});
}

void write_as_onnx(Model& model, const std::string& path) {
  Rewriter rewriter(model, {});
  decompose_unwritable_nodes(rewriter);
  onnx_format::write_file(model, path);
}

const TargetDef& target_implied_by(const std::string& path) {
  for (const TargetDef* target : all_targets()) {
    if (has_extension(path, target->format->ending)) return *target;
  }
  return default_target();
}

bool names_an_ir(const std::string& path) { return has_extension(path, ".xml"); }

std::function<bool(const Node&)> matches_any(const std::vector<std::string>& patterns) {
  if (patterns.empty()) return nullptr;
  return [matches = any_pattern_occurs(patterns)](const Node& node) {
    if (node.name().empty() && matches(std::string(node.label()))) return true;
    return std::ranges::any_of(node.origins(), [&](const auto& origin) {
      return matches(origin->name.empty() ? origin->output : origin->name);
    });
  };
}

}  // namespace cleave

#include "compiler/custom_operators.h"

#include <set>

#include "compiler/pipeline.h"
#include "formats/onnx/custom_nodes.h"
#include "formats/onnx/definitions.h"
#include "formats/onnx/onnx.h"
#include "targets/onnx/lowering.h"

namespace cleave {
namespace {

void raise_opset_as_needed(Model& model) {
  for (int opset = std::max(model.opset, kOldestWritableOpset); opset <= onnx_format::kNewestOpset; ++opset) {
    if (!obstacle_to_opset(model, opset).empty()) continue;
    model.opset = opset;
    return;
  }
}

void drop_unused_domains(Model& model) {
  std::set<std::string_view> used{kCleaveDomain};
  for_each_node(model.graph(), [&](const Node& node) { used.insert(node.op().domain); });
  std::erase_if(model.domains, [&](const auto& entry) { return !used.contains(entry.first); });
}

}  // namespace

void translate_custom_operators(ReadResult& source, const SourceOptions& options) {
  Model& model = *source.model;
  std::vector<Translator> translators{onnx_format::defined_operators(options.defines),
                                      onnx_format::exporters_operators(options.assumptions)};
  const bool has_changed = translate_opaque_nodes(model.graph(), translators);
  if (has_changed) {
    // A custom node may in turn have been waiting for the type of a leftover one.
    translators.push_back(onnx_format::leftover_standard_operators(model.opset));
    translate_opaque_nodes(model.graph(), translators);
    drop_unused_domains(model);
  }
  if (has_changed || !source.framework.empty()) raise_opset_as_needed(model);
}

}  // namespace cleave

#include "compiler/readers.h"

#include <algorithm>

#include "base/links.h"
#include "compiler/custom_operators.h"
#include "compiler/split/joined_model.h"
#include "compiler/translators.h"
#include "formats/onnx/definitions.h"
#include "formats/onnx/onnx.h"
#include "formats/openvino/openvino.h"
#include "formats/torch/torch.h"
#include "partition/manifest.h"
#include "passes/edits.h"
#include "passes/opaque_nodes.h"

namespace cleave {
namespace {

// Leaves in `edits` those that the reader has not made itself.
ReadResult read_by_format(const std::string& path, const SourceOptions& options, Edits& edits,
                          const onnx_format::ReadOptions& onnx_options) {
  if (openvino_format::recognises(path)) return openvino_format::read_outline(path);
  if (is_manifest(path)) return read_joined_model(path, onnx_options);
  TranslationRequest request{options, edits, onnx_format::schemas(), onnx_format::defined_operators(options.defines)};
  if (std::optional<ReadResult> translated = translate_if_recognised(path, request)) {
    edits = request.edits;
    return std::move(*translated);
  }
  if (torch_format::is_pytorch_file(path)) return torch_format::read_file(path, onnx_format::schemas());
  return onnx_format::read_file(path, onnx_options);
}

// A reader finds weights beside the files that the user named.
void refuse_links_to_elsewhere(const ReadResult& result, const std::string& path, const SourceOptions& options) {
  std::vector<std::string> named = options.params;
  named.push_back(path);
  if (!options.checkpoint.empty()) named.push_back(options.checkpoint);
  for (const std::string& file : result.files) {
    if (std::ranges::none_of(named, [&](const std::string& model) { return lies_with_model(file, model); }))
      refuse_link(file);
  }
}

ReadResult read_any_format(const std::string& path, const SourceOptions& options, Edits& edits,
                           const onnx_format::ReadOptions& onnx_options) {
  ReadResult result = read_by_format(path, options, edits, onnx_options);
  refuse_links_to_elsewhere(result, path, options);
  return result;
}

}  // namespace

ReadResult read_model_unchecked(const std::string& path, const SourceOptions& options, const Edits& edits) {
  Edits remaining = edits;
  ReadResult result = read_any_format(path, options, remaining, {});
  if (result.framework == openvino_format::kFramework) return result;
  translate_custom_operators(result, options);
  apply_edits(*result.model, remaining);
  return result;
}

ReadResult read_model(const std::string& path, const SourceOptions& options, const Edits& edits) {
  ReadResult result = read_model_unchecked(path, options, edits);
  // After the edits, which may cut them off.
  refuse_unsupported_nodes(result.model->graph());
  return result;
}

ReadResult read_model_as_stored(const std::string& path, const SourceOptions& options) {
  Edits none;
  ReadResult result = read_any_format(path, options, none, {.keep_cleave_operators = true});
  if (!result.framework.empty() && result.framework != openvino_format::kFramework)
    translate_custom_operators(result, options);
  return result;
}

}  // namespace cleave

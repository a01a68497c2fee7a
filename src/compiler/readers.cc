#include "compiler/readers.h"

#include <algorithm>

#include "base/links.h"
#include "compiler/custom_operators.h"
#include "compiler/split/joined_model.h"
#include "formats/common/file_kind.h"
#include "formats/mxnet/mxnet.h"
#include "formats/onnx/definitions.h"
#include "formats/onnx/onnx.h"
#include "formats/openvino/openvino.h"
#include "formats/tensorflow/tensorflow.h"
#include "formats/torch/torch.h"
#include "passes/edits.h"
#include "passes/opaque_nodes.h"

namespace cleave {
namespace {

void refuse_relatives_of_tensorflow(const std::string& path, FileKind kind) {
  if (kind == FileKind::kKerasArchive || kind == FileKind::kHdf5) {
    fail(
        "{0} is {1}, which lists Keras' layers but has no graph. Export a SavedModel, and compile that folder:\n"
        "  keras.models.load_model({0:?}).export(\"saved_model\")",
        path, describe(map_file(path)));
  }
  if (kind == FileKind::kTensorFlowLite) {
    fail(
        "{0} is a TensorFlow Lite model, which cleave does not read. Compile the SavedModel that it was made from, or "
        "convert it first:\n  python -m tf2onnx.convert --tflite MODEL.tflite --output model.onnx",
        path);
  }
}

void refuse_options_of_others(const std::string& path, const SourceOptions& options, bool is_mxnet,
                              bool is_tensorflow) {
  if (!is_mxnet && !options.params.empty()) fail("--params is for MXNet, and {} is not one of its graphs", path);
  if (is_tensorflow) return;
  if (!options.checkpoint.empty() || !options.tags.empty() || !options.signature.empty())
    fail("--checkpoint, --tags and --signature are for TensorFlow, and {} is not one of its graphs", path);
  if (!options.collapse.empty()) fail("custom operations are for TensorFlow, and {} is not one of its graphs", path);
}

// A damaged archive does not say whose it is, so there the name decides.
bool is_for_pytorch(const std::string& path, FileKind kind) {
  if (kind == FileKind::kDamagedZip) return path.ends_with(".pt2") || path.ends_with(".pt") || path.ends_with(".pth");
  return kind == FileKind::kTorchArchive || kind == FileKind::kTorchPickle;
}

// Leaves in `edits` those that the reader has not made itself.
ReadResult read_by_format(const std::string& path, const SourceOptions& options, Edits& edits,
                          const onnx_format::ReadOptions& onnx_options) {
  const FileKind kind = kind_of_file(path);
  if (kind == FileKind::kOpenVinoIr) return openvino_format::read_outline(path);
  if (kind == FileKind::kManifest) return read_joined_model(path, onnx_options);
  refuse_relatives_of_tensorflow(path, kind);

  const bool is_mxnet = kind == FileKind::kMxnetGraph || kind == FileKind::kMxnetParams;
  const bool is_tensorflow = !is_mxnet && tensorflow_format::names_a_model(path);
  refuse_options_of_others(path, options, is_mxnet, is_tensorflow);
  if (is_mxnet || is_tensorflow) {
    // These make the user's cuts before they translate.
    TranslationRequest request{options, edits, onnx_format::schemas(), onnx_format::defined_operators(options.defines)};
    ReadResult result = is_mxnet ? mxnet_format::read(path, request) : tensorflow_format::read(path, request);
    edits = request.edits;
    return result;
  }
  if (is_for_pytorch(path, kind)) return torch_format::read_file(path, onnx_format::schemas());
  // It says what the file is instead, if that is not ONNX.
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

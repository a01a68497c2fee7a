#include "compiler/readers.h"

#include "formats/onnx/onnx.h"
#include "passes/edits.h"

namespace cleave {
namespace {

ReadResult read_any_format(const std::string& path, const SourceOptions& /*options*/, const Edits& /*edits*/,
                           const onnx_format::ReadOptions& onnx_options) {
  return onnx_format::read_file(path, onnx_options);
}

}  // namespace

ReadResult read_model(const std::string& path, const SourceOptions& options, const Edits& edits) {
  ReadResult result = read_any_format(path, options, edits, {});
  apply_edits(*result.model, edits);
  return result;
}

ReadResult read_model_as_stored(const std::string& path, const SourceOptions& options) {
  return read_any_format(path, options, {}, {.keep_cleave_operators = true});
}

}  // namespace cleave

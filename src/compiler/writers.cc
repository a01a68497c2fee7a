#include "compiler/writers.h"

#include <algorithm>
#include <cctype>

#include "base/output.h"
#include "base/regex.h"
#include "base/strings.h"
#include "compiler/files.h"
#include "formats/onnx/onnx.h"
#include "formats/openvino/openvino.h"
#include "runtime/openvino.h"
#include "targets/onnx/lowering.h"

namespace cleave {
namespace {

// What shaped the result. Folders are left out, so that the same model gives the same bytes wherever it lies.
std::vector<std::pair<std::string, std::string>> recorded_options(const std::string& source,
                                                                  const CompileOptions& options) {
  std::vector<std::pair<std::string, std::string>> recorded;
  const auto record = [&](const char* key, const std::string& value) {
    if (!value.empty()) recorded.emplace_back(key, value);
  };
  const Edits& edits = options.edits;
  const auto assignment = [](const auto& entry) { return format("{}={}", entry.first, entry.second); };
  record("input_model", file_name_of(source.substr(0, source.find_last_not_of('/') + 1)));
  record("checkpoint", file_name_of(options.source.checkpoint));
  record("tags", join(options.source.tags, ","));
  record("signature", options.source.signature);
  record("params", join(options.source.params, ",", file_name_of));
  record("define", join(options.source.defines, ",", file_name_of));
  record("assume", join(options.source.assumptions, ",", assignment));
  record("collapse", file_name_of(options.source.collapse));
  record("precision", options.precision == Precision::kFp16 ? "fp16" : "fp32");
  record("keep_fp32", join(options.keep_fp32, ","));
  record("input", join(edits.inputs, ","));
  record("output", join(edits.outputs, ","));
  record("dim", join(edits.dims, ",", assignment));
  record("batch", edits.batch ? std::to_string(*edits.batch) : "");
  record("mean", join(edits.mean, ","));
  record("scale", join(edits.scale, ","));
  record("reverse_channels", edits.reverse_channels ? "true" : "");
  record("layout", join(edits.layouts, ","));
  record("disable", join(options.disable, ","));
  record("keep", join(options.keep, ","));
  for (const auto& [key, value] : options.notes) {
    const auto is_letter = [](char letter) {
      return std::isalpha(static_cast<unsigned char>(letter)) != 0 || letter == '_';
    };
    const auto is_plain = [&](char letter) {
      return is_letter(letter) || std::isdigit(static_cast<unsigned char>(letter)) != 0;
    };
    if (key.empty() || !is_letter(key.front()) || !std::ranges::all_of(key, is_plain))
      fail_usage("the key of a note is a word, not \"{}\"", key);
    recorded.emplace_back(key, value);
  }
  return recorded;
}

}  // namespace

void write_model(Model& model, const std::string& path, const std::string& source, const CompileOptions& options,
                 const std::function<void(double)>& progress, const std::string& data_file) {
  if (names_an_ir(path)) {
    const bool compresses = options.precision == Precision::kFp16;
    openvino_format::write_files(
        model, path, {compresses, matches_any(options.keep_fp32), recorded_options(source, options), progress});
    return;
  }
  if (options.target == Target::kOpenVino) {
    Rewriter rewriter(model, {});
    decompose_unwritable_nodes(rewriter);
  }
  for (const auto& [key, value] : options.notes) model.metadata.properties.emplace_back(key, value);
  onnx_format::write_file(model, path, {.progress = progress, .data_file = data_file});
}

bool names_an_ir(const std::string& path) { return has_extension(path, ".xml"); }

std::string runnable_ending(Target target) {
  return target == Target::kOpenVino && why_no_openvino().empty() ? ".xml" : ".onnx";
}

std::function<bool(const Node&)> matches_any(const std::vector<std::string>& patterns) {
  if (patterns.empty()) return nullptr;
  return [matches = any_pattern_occurs(patterns)](const Node& node) {
    if (node.name().empty()) return matches(node.output()->label());
    return std::ranges::any_of(node.origins(), [&](const auto& origin) { return matches(origin->name); });
  };
}

}  // namespace cleave

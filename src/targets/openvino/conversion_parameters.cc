#include "targets/openvino/conversion_parameters.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "base/output.h"
#include "base/strings.h"

namespace cleave::openvino {

std::vector<std::pair<std::string, std::string>> conversion_parameters(const std::string& source,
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

}  // namespace cleave::openvino

// What libonnx's schemas say of an operator at an opset, without their heavy header.
#pragma once

#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "ir/op_def.h"

namespace cleave::onnx_format {

struct Signature {
  // With the defaults that the schema states.
  std::set<std::string, std::less<>> attribute_names;
  Attributes defaults;
  // Those that are a float or a list of floats.
  std::set<std::string, std::less<>> real_attribute_names;
  size_t min_inputs = 0;
  size_t max_inputs = 0;
  size_t min_outputs = 0;
  size_t max_outputs = 0;
  bool is_deprecated = false;
  // For each formal input and output. The last of each repeats.
  std::vector<std::set<DType>> input_types;
  std::vector<std::set<DType>> output_types;
  // Inputs with the same name here must have the same type. Empty for a list whose types may differ.
  std::vector<std::string> input_type_names;

  // Throws Error if they do not. There must be no more than `max_inputs`.
  void check_types_agree(const Values& inputs) const;
};

// The newest opset that our libonnx has schemas for. Later ones are taken to be like it.
int newest_schema_opset();
// Null if the standard domain has no such operator at that opset.
const Signature* find_signature(std::string_view name, int opset);

}  // namespace cleave::onnx_format

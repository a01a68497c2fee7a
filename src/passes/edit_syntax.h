// Parses the values of --input, --mean and --scale.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ir/type.h"

namespace cleave {

// NAME[shape]{type}->value, where all but NAME is optional.
struct InputEdit {
  std::string name;
  std::optional<Shape> shape;
  std::optional<DType> dtype;
  // As written, so that 64-bit integers keep every digit.
  std::optional<std::vector<std::string>> value;
  bool value_is_list = false;
};

// PORT:NODE, which names one input of one node.
struct InputPort {
  size_t index;
  std::string node;
};

// NAME[1,2,3], [1,2,3] or 1,2,3.
struct ChannelValues {
  std::string name;
  std::vector<double> values;
};

// Each takes a comma-separated list, and throws UsageError.
std::vector<InputEdit> parse_input_edits(std::string_view text);
std::vector<ChannelValues> parse_channel_values(std::string_view text);
std::vector<std::string> parse_names(std::string_view text);

// Empty for any other name.
std::optional<InputPort> parse_input_port(std::string_view name);

// Throws UsageError for a word that is not a number of this type.
Tensor parse_elements(const std::vector<std::string>& words, DType dtype);

}  // namespace cleave

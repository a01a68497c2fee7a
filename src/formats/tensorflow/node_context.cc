#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {

const Operand& NodeContext::operand(size_t index) const {
  if (index >= operands_.size()) fail("it has only {} inputs", operands_.size());
  return operands_[index];
}

Exprs NodeContext::inputs() {
  Exprs values{input(0)};
  for (size_t i = 1; i < operands_.size(); ++i) values.push_back(input(i));
  return values;
}

const List& NodeContext::list_input(size_t index) const {
  if (!operand(index).list) fail("its input {} is not a list", index);
  return *operand(index).list;
}

Ints NodeContext::known(size_t index) const {
  const auto values = known_ints(operand(index).tensor());
  if (!values) fail("its input {} must be a constant, or follow from fixed shapes", index);
  return *values;
}

int64_t NodeContext::known_one(size_t index) const {
  const Ints values = known(index);
  if (values.size() != 1) fail("its input {} is {}, expected one number", index, to_string(values));
  return values.front();
}

double NodeContext::known_number(size_t index) const {
  const auto number = single_element(operand(index).tensor());
  if (!number) fail("its input {} must be one constant number", index);
  return *number;
}

Converter converter_for(std::string_view op) {
  static const Converters table = [] {
    Converters all;
    for (const auto add : {add_math_converters, add_reduction_converters, add_shape_converters, add_indexing_converters,
                           add_window_converters, add_image_converters, add_detection_converters, add_list_converters,
                           add_cell_converters, add_scattering_converters, add_diagonal_converters, add_bit_converters,
                           add_colour_converters, add_filter_converters}) {
      add(all);
    }
    return all;
  }();
  const Converter* found = table.find(op);
  return found != nullptr ? *found : nullptr;
}

}  // namespace cleave::tensorflow_format

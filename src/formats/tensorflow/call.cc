#include "formats/tensorflow/call.h"

namespace cleave::tensorflow_format {

const Operand& Call::operand(size_t index) const {
  if (index >= operands_.size()) fail("it has only {} inputs", operands_.size());
  return operands_[index];
}

Values Call::inputs() const {
  Values values{input(0)};
  for (size_t i = 1; i < operands_.size(); ++i) values.push_back(input(i));
  return values;
}

const List& Call::list_input(size_t index) const {
  if (!operand(index).list) fail("its input {} is not a list", index);
  return *operand(index).list;
}

Ints Call::known(size_t index) const {
  const auto values = known_ints(input(index));
  if (!values) fail("its input {} must be a constant, or follow from fixed shapes", index);
  return *values;
}

int64_t Call::known_one(size_t index) const {
  const Ints values = known(index);
  if (values.size() != 1) fail("its input {} is {}, expected one number", index, to_string(values));
  return values.front();
}

double Call::known_number(size_t index) const {
  const auto number = single_element(input(index));
  if (!number) fail("its input {} must be one constant number", index);
  return *number;
}

Meaning meaning_of(std::string_view op) {
  static const Meanings table = [] {
    Meanings all;
    for (const auto add :
         {add_math_meanings, add_reduction_meanings, add_shape_meanings, add_indexing_meanings, add_window_meanings,
          add_image_meanings, add_detection_meanings, add_list_meanings, add_cell_meanings, add_scattering_meanings,
          add_diagonal_meanings, add_bit_meanings, add_colour_meanings, add_filter_meanings}) {
      add(all);
    }
    return all;
  }();
  const Meaning* found = table.find(op);
  return found != nullptr ? *found : nullptr;
}

}  // namespace cleave::tensorflow_format

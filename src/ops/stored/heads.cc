#include "ops/stored/heads.h"

#include "abi/parts.h"
#include "ops/inference.h"

namespace cleave {

Value* add_unpacked(Builder& builder, const Node& node, size_t input, int64_t width) {
  Value* tensor = node.input(input);
  if (tensor->rank() == 4 || tensor->dim(2) == width) return tensor;
  const Ints offsets = node.has(abi::kOffsets) ? node.get(abi::kOffsets) : Ints(input + 1, 0);
  if (input >= offsets.size()) fail("its offsets are {}, and it has more inputs", to_string(offsets));
  const int64_t offset = offsets[input];
  return builder.add(op::Slice, {tensor, builder.ints({offset}), builder.ints({offset + width}), builder.ints({2})});
}

}  // namespace cleave

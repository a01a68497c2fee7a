#include "ops/stored/definition.h"

#include <bit>

#include "operators/linear_int4/definition.h"
#include "operators/tied_lookup/tied_lookup.h"
#include "ops/expr/tensors.h"
#include "ops/stored/weights.h"

namespace cleave {
namespace {

namespace stored = abi::tied_lookup;

Types infer_lookup(const Node& node) {
  std::optional<Shape> shape = node.input(stored::kIndices)->type().shape;
  if (shape) shape->emplace_back(node.get(abi::kChannels));
  return with_shape(node, shape);
}

// Picks columns out of tensors whose first axis counts panels.
class ColumnPicker {
 public:
  ColumnPicker(const Node& node, Expr columns)
      : node_(node), panels_(columns / abi::kPanel), lanes_(apply(op::Mod, columns, abi::kPanel)) {}

  // The result has one entry for each column in place of the panels, and 1 in place of the lanes.
  Expr from(const abi::Port& port) const {
    const Expr packed = needed_input(panels_.builder(), node_, port);
    Ints shape = fixed_sizes(*static_cast<Value*>(packed), 2);
    const int64_t axis = std::min<int64_t>(packed->rank() - 1, 2);
    shape.front() = shape[axis] = 1;
    const Expr places = expand(unsqueeze(lanes_, iota(1, packed->rank())), {shape});
    return emit(panels_.builder(), op::GatherElements, {gather(packed, 0, panels_), places}, {{attr::kAxis, axis}});
  }

  // [columns, K], with K's padding if it has any.
  Expr unscaled() const {
    for (const abi::Port& port : abi::list_of<abi::Port>(stored::kFloats, stored::kShorts, stored::kBytes)) {
      if (node_.input(port) != nullptr) return apply(op::Flatten, from(port)).to(DType::kF32);
    }
    return expand_codes(squeeze(from(stored::kCodes), {2}), squeeze(from(stored::kBlocks), {2}));
  }

 private:
  const Node& node_;
  Expr panels_;
  Expr lanes_;
};

Tensor hadamard_matrix(int64_t size) {
  if (std::ranges::count(abi::int8::kRotations, size) == 0) fail("rotation is {}", size);
  std::vector<double> signs;
  for (uint64_t i = 0; i < static_cast<uint64_t>(size * size); ++i)
    signs.push_back(std::popcount(i / size & i % size) % 2 == 0 ? 1 : -1);
  return Tensor::of_doubles(DType::kF32, {size, size}, signs);
}

Values decompose_lookup(const Node& node, Builder& builder) {
  const int64_t channels = node.get(abi::kChannels);
  const Expr indices(builder, node.input(stored::kIndices));
  const auto number = [&](int64_t value) { return scalar(builder, DType::kI64, static_cast<double>(value)); };
  // This counts a negative index from the end, and refuses one that is out of range, as a table would.
  const Expr columns = gather(apply(op::Range, number(0), number(node.get(stored::kRows)), number(1)), 0, indices);
  const ColumnPicker picker(node, reshape(columns, {-1}));
  Expr rows = picker.unscaled();
  if (node.input(stored::kFloats) == nullptr) rows = rows * picker.from(stored::kScales);
  if (const int64_t rotation = node.get(abi::int8::kRotation); rotation != 0) {
    const int64_t padded = (channels + abi::int8::kPaddedTo - 1) / abi::int8::kPaddedTo * abi::int8::kPaddedTo;
    const Expr signs = constant(builder, hadamard_matrix(rotation));
    rows = slice(reshape(matmul(reshape(rows, {-1, rotation}), signs), {-1, padded}), 1, 0, channels) *
           slice(needed_input(builder, node, stored::kSmoothing), 0, 0, channels);
  }
  return {reshape(rows, {apply(op::Shape, indices), channels})};
}

const StoredOperators kRegistered{&op::TiedLookup};

}  // namespace

const OpDef op::TiedLookup = stored_operator<abi::kTiedLookup, infer_lookup>({.decompose = decompose_lookup});

}  // namespace cleave

#include <algorithm>

#include "operators/matmul/kernel.h"
#include "operators/matmul/matmul.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

constexpr size_t kMostAxes = kernels::kMostBatchAxes + 2;

Ints read_permutation(const Attributes& attributes, const abi::Setting<abi::Integers>& key) {
  const Ints perm = attributes.get(key);
  const auto rank = std::ssize(perm);
  bool is_valid = rank >= 2 && perm.size() <= kMostAxes;
  for (int64_t axis = 0; axis < rank; ++axis) is_valid = is_valid && std::ranges::count(perm, axis) == 1;
  if (!is_valid) fail(std::string(key.name) + " is " + to_string(perm) + ", expected a permutation of 2 to 6 axes");
  return perm;
}

Ints inverse_of(const Ints& perm) {
  Ints inverse(perm.size());
  for (size_t axis = 0; axis < perm.size(); ++axis) inverse[perm[axis]] = static_cast<int64_t>(axis);
  return inverse;
}

Ints permuted(const Ints& list, const Ints& perm) {
  Ints result;
  for (const int64_t axis : perm) result.push_back(list[axis]);
  return result;
}

// Of a dense tensor, seen through a permutation.
kernels::MatrixLayout layout_of(const Ints& stored_shape, const Ints& perm) {
  Ints strides(stored_shape.size(), 1);
  for (size_t axis = strides.size() - 1; axis > 0; --axis) strides[axis - 1] = strides[axis] * stored_shape[axis];
  strides = permuted(strides, perm);
  kernels::MatrixLayout layout{.row_stride = strides[strides.size() - 2], .column_stride = strides.back()};
  for (size_t axis = 0; axis + 2 < perm.size(); ++axis)
    layout.batch_strides[axis] = stored_shape[perm[axis]] == 1 ? 0 : strides[axis];
  return layout;
}

class TransposedMatMul final : public Operator {
 public:
  explicit TransposedMatMul(const Attributes& attributes)
      : left_perm_(read_permutation(attributes, abi::matmul::kLeftPerm)),
        right_perm_(read_permutation(attributes, abi::matmul::kRightPerm)),
        output_perm_(read_permutation(attributes, abi::matmul::kOutputPerm)),
        may_use_tiles_(attributes.get(abi::kTiles)) {
    const auto rank = std::ssize(left_perm_);
    for (const Ints& perm : {left_perm_, right_perm_, inverse_of(output_perm_)}) {
      if (std::ssize(perm) != rank) fail("the permutations differ in length");
      if (perm[rank - 1] != rank - 1 && perm[rank - 2] != rank - 1)
        fail("a tensor's last axis is no axis of its matrices");
    }
  }

  void run(const Invocation& call) const override {
    const Input left = call.input(abi::matmul::kLeft);
    const Input right = call.input(abi::matmul::kRight);
    const size_t rank = left_perm_.size();
    for (const Input* input : {&left, &right}) {
      if (input->shape.size() != rank) input->reject("rank " + std::to_string(rank));
    }
    Ints shape = permuted(left.shape, left_perm_);
    const Ints right_shape = permuted(right.shape, right_perm_);
    kernels::MatrixProducts work{.rows = shape[rank - 2], .k = shape.back(), .columns = right_shape.back()};
    if (right_shape[rank - 2] != work.k || work.k == 0) right.reject("the left operand's inner size, above 0");
    for (size_t axis = 0; axis + 2 < rank; ++axis) {
      if (shape[axis] == 1) shape[axis] = right_shape[axis];
      if (right_shape[axis] != 1 && right_shape[axis] != shape[axis]) right.reject("batch axes that broadcast");
      work.batch[axis] = shape[axis];
    }
    shape.back() = work.columns;
    const Ints output_shape = permuted(shape, output_perm_);
    work.output = call.output(output_shape);
    if (work.output == nullptr) return;
    work.tiles = call.extensions(may_use_tiles_).tiles;
    work.left = left.data;
    work.right = right.data;
    work.left_layout = layout_of(left.shape, left_perm_);
    work.right_layout = layout_of(right.shape, right_perm_);
    work.output_layout = layout_of(output_shape, inverse_of(output_perm_));
    call.compute_without_denormals(work, {abi::matmul::kLeft, abi::matmul::kRight});
  }

 private:
  Ints left_perm_;
  Ints right_perm_;
  Ints output_perm_;
  bool may_use_tiles_;
};

const Registration kTransposedMatMul(abi::kTransposedMatMul, make<TransposedMatMul>);

}  // namespace
}  // namespace cleave::oplib

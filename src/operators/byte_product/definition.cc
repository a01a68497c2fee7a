#include "ops/stored/definition.h"
#include "operators/byte_product/byte_product.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"
#include "ops/stored/int8.h"
#include "ops/window.h"

namespace cleave {
namespace {

namespace stored = abi::byte_product;

void normalise(const Node& /*node*/, Attributes& attributes) {
  if (attributes.has(attr::kKernelShape)) normalise_window(attributes);
}

Types infer(const Node& node) {
  std::optional<Shape> shape = node.input(0)->type().shape;
  if (node.has(attr::kKernelShape)) {
    const int64_t rank = std::ssize(node.get(attr::kKernelShape)) + 2;
    shape = slide_window(node.attributes(), input_shape_of_rank(node, rank));
  }
  if (shape && shape->empty()) fail("the input is a scalar");
  if (shape) shape->back() = node.get(abi::kChannels);
  return with_shape(node, shape);
}

Dim flops(const Node& node) {
  return 2 * product(node.output()->shape()) * product(node.get_or(attr::kKernelShape, {})) * node.input(0)->dim(-1);
}

Values decompose(const Node& node, Builder& builder) {
  const auto scale_of = [&](const stored::GridKeys& grid) {
    return scalar(builder, DType::kF32, node.get(grid.scale));
  };
  const auto steps_of = [&](Expr bytes, const stored::GridKeys& grid) {
    return bytes.to(DType::kF32) - node.get(grid.zero_point);
  };
  const auto rounded = [&](Expr x, const stored::GridKeys& grid, int64_t least, int64_t greatest) {
    return clip(apply(op::Round, x / scale_of(grid)) + node.get(grid.zero_point), least, greatest);
  };
  const Expr x = steps_of({builder, node.input(stored::kInput)}, stored::kInputGrid);
  const Exprs parts = node.has(attr::kKernelShape) ? pixels_under_taps(node, with_padding(node, x)) : Exprs{x};
  Expr result = plus_input(multiply_quantised(node, {parts, scale_of(stored::kInputGrid)}, abi::int8::kWeights), node,
                           abi::epilogue::kBias);
  const bool has_residual = node.input(stored::kResidual) != nullptr;
  if (has_residual) {
    const Expr bytes = rounded(result, stored::kProductGrid, 0, UINT8_MAX);
    const Expr product = steps_of(bytes, stored::kProductGrid) * scale_of(stored::kProductGrid);
    const Expr residual(builder, node.input(stored::kResidual));
    result = product + steps_of(residual, stored::kResidualGrid) * scale_of(stored::kResidualGrid);
  }
  const stored::GridKeys& last = has_residual ? stored::kSumGrid : stored::kProductGrid;
  return {rounded(result, last, node.get(stored::kLeast), node.get(stored::kGreatest)).to(DType::kU8)};
}

const StoredOperators kRegistered{&op::ByteProduct};

}  // namespace

const OpDef op::ByteProduct = stored_operator<abi::kByteProduct, infer>(
    {.traits = kComputeBound | kChannelsLast, .normalise = normalise, .flops = flops, .decompose = decompose});

}  // namespace cleave

#include "quantise/matrix.h"

#include "ir/builder.h"
#include "ops/ops.h"
#include "tensor/elements.h"

namespace cleave {

Tensor Matrix::view(int64_t first) const {
  const std::span<const float> part = std::span(elements).subspan(first * columns);
  return {DType::kF32, {rows - first, columns}, Bytes(nullptr, std::as_bytes(part))};
}

MatrixProducts::MatrixProducts(const Model& model, int threads)
    : registry_({.optimise = false, .frugal = true, .shares_outputs = true, .threads = threads}) {
  const Model scratch(model.opset, model.schemas);
  Graph& graph = scratch.graph();
  const Values operands{graph.add_input({"a"}, Type::with_rank(DType::kF32, 2)),
                        graph.add_input({"b"}, Type::with_rank(DType::kF32, 2))};
  multiply_ = registry_.prepare(GraphBuilder(graph).add_node({op::MatMul, operands}));
}

void MatrixProducts::add(float factor, const Tensor& a, const Tensor& b, Matrix& sums, int64_t corner) const {
  if (a.count() == 0 || b.count() == 0) return;
  const Bytes product = multiply_(std::array{a, b}).front().bytes();
  const int64_t columns = b.shape()[1];
  for (int64_t row = 0; row < a.shape()[0]; ++row) {
    float* to = sums.row(corner + row) + corner;
    for (int64_t i = 0; i < columns; ++i) to[i] += factor * load_element<float>(product.data(), row * columns + i);
  }
}

}  // namespace cleave

// Matrix products.
#include <map>

#include "ops/einsum.h"
#include "ops/inference.h"

namespace cleave {
namespace {

void check_inner_sizes(const Node& node, Dim left, Dim right) {
  if (!left.is_constant() || !right.is_constant() || left == right) return;
  fail("inner sizes differ: {} x {}", to_string(node.input(0)->shape()), to_string(node.input(1)->shape()));
}

Types infer_matmul(const Node& node) {
  if (!have_shapes(node.inputs())) return with_shape(node, std::nullopt);
  const Shape& a = node.input(0)->shape();
  const Shape& b = node.input(1)->shape();
  if (a.empty() || b.empty()) fail("an operand is a scalar");
  check_inner_sizes(node, a.back(), b[b.size() == 1 ? 0 : b.size() - 2]);
  const auto batch = [](const Shape& shape) {
    return shape.size() > 2 ? Shape(shape.begin(), shape.end() - 2) : Shape{};
  };
  Shape shape = broadcast_shapes(batch(a), batch(b));
  if (a.size() > 1) shape.push_back(a[a.size() - 2]);
  if (b.size() > 1) shape.push_back(b.back());
  return with_shape(node, shape);
}

Dim matmul_flops(const Node& node) { return 2 * product(node.output()->shape()) * node.input(0)->dim(-1); }

Types infer_gemm(const Node& node) {
  const auto matrix = [&](size_t index, Attr<bool> transposed) {
    const Value& operand = *node.input(index);
    if (!operand.has_shape()) return Shape{Dim::unknown(), Dim::unknown()};
    if (operand.rank() != 2) fail("{} is not a matrix", operand.type());
    return node.get(transposed) ? Shape{operand.dim(1), operand.dim(0)} : operand.shape();
  };
  const Shape a = matrix(0, attr::kTransA);
  const Shape b = matrix(1, attr::kTransB);
  check_inner_sizes(node, a[1], b[0]);
  return with_shape(node, Shape{a[0], b[1]});
}

Dim gemm_flops(const Node& node) { return 2 * product(node.input(0)->shape()) * node.output()->dim(1); }

std::map<char, Dim> letter_sizes(const Node& node, const Equation& equation) {
  std::map<char, Dim> sizes;
  for (size_t i = 0; i < equation.operands.size(); ++i) {
    for (size_t axis = 0; axis < equation.operands[i].size(); ++axis) {
      Dim& size = sizes.try_emplace(equation.operands[i][axis], 1).first->second;
      size = broadcast(size, node.input(i)->shape()[axis]);
    }
  }
  return sizes;
}

Types infer_einsum(const Node& node) {
  const auto equation = equation_of(node);
  if (!equation) return with_shape(node, std::nullopt);
  const std::map<char, Dim> sizes = letter_sizes(node, *equation);
  Shape shape;
  for (const char letter : equation->result) {
    if (!sizes.contains(letter)) fail("the result's '{}' is in no operand", letter);
    shape.push_back(sizes.at(letter));
  }
  return with_shape(node, shape);
}

Dim einsum_flops(const Node& node) {
  Dim flops = std::ssize(node.inputs());
  for (const auto& [letter, size] : letter_sizes(node, equation_of(node).value())) flops = flops * size;
  return flops;
}

}  // namespace

const OpDef op::MatMul{.name = "MatMul",
                       .min_inputs = 2,
                       .max_inputs = 2,
                       .traits = kComputeBound,
                       .infer = infer_matmul,
                       .flops = matmul_flops};

const OpDef op::Gemm{
    .name = "Gemm",
    .min_inputs = 2,
    .max_inputs = 3,
    .traits = kComputeBound,
    .attributes = {{attr::kAlpha, 1.0}, {attr::kBeta, 1.0}, {attr::kTransA, false}, {attr::kTransB, false}},
    .infer = infer_gemm,
    .flops = gemm_flops};

const OpDef op::Einsum{.name = "Einsum",
                       .min_inputs = 1,
                       .traits = kComputeBound,
                       .attributes = {required(attr::kEquation)},
                       .infer = infer_einsum,
                       .flops = einsum_flops};

}  // namespace cleave

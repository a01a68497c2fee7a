// Gemm, from a product of matrices and the Transposes and the Add around it.
#include <algorithm>

#include "analysis/operands.h"
#include "analysis/reshaping.h"
#include "rules/fuse/fuse.h"

namespace cleave {
namespace {

bool multiplies_matrices(const Node* node) {
  if (node == nullptr) return false;
  return node->is(op::Gemm) || (node->is(op::MatMul) && node->input(0)->has_rank(2) && node->input(1)->has_rank(2));
}

void require_gemm_kernel(const Node& product) {
  const DType dtype = product.output()->dtype();
  if (!is_f32_or_f16(dtype) && dtype != DType::kF64) throw_decline("runtimes have no Gemm for {}", dtype);
  if (is_dequantised(product.input(0)) || is_dequantised(product.input(1))) throw_decline("the product is quantised");
}

// MatMul(a, b) + c  =>  Gemm(a, b, c)
Outcome fuse_gemm_bias(const Node& root, Patch& patch) {
  Outcome outcome = no_match();
  for (const size_t side : {0, 1}) {
    const Node* product = root.input(side)->producer();
    Value* bias = root.input(1 - side);
    if (!multiplies_matrices(product) || product->input(2) != nullptr) continue;
    require_gemm_kernel(*product);
    if (!product->output()->has_one_use()) {
      outcome = decline("the result of {} is used outside the pattern", product->describe());
    } else if (!does_not_widen(bias, product->output())) {
      outcome = decline("{} may widen the product", bias->type());
    } else {
      const Attributes attributes = product->attributes().with({{attr::kBeta, 1.0}});
      return patch.replace(root, patch.add(op::Gemm, {product->input(0), product->input(1), bias}, attributes));
    }
  }
  return outcome;
}

// MatMul(Transpose(a), b)  =>  Gemm<transA=1>(a, b)
Outcome fuse_gemm_transpose(const Node& root, Patch& patch) {
  if (!multiplies_matrices(&root)) return no_match();
  for (const size_t side : {0, 1}) {
    const Node* transpose = root.input(side)->produced_by(op::Transpose);
    if (transpose == nullptr || transpose->attributes() != Attributes{{attr::kPerm, Ints{1, 0}}}) continue;
    require_gemm_kernel(root);
    if (is_dequantised(transpose->input(0))) return decline("the product is quantised");
    const Attr<bool> flag = side == 0 ? attr::kTransA : attr::kTransB;
    const bool was_set = root.is(op::Gemm) && root.get(flag);
    Values inputs = root.inputs();
    inputs[side] = transpose->input(0);
    return patch.replace(root, patch.add(op::Gemm, inputs, root.attributes().with({{flag, !was_set}})));
  }
  return no_match();
}

// Whether the node, given a matrix in place of this value, would broadcast it back to the value's shape.
bool restores_leading_axes(const Node& reader, const Value* value) {
  if (!reader.is(op::Add) || product(std::span(value->shape()).first(value->rank() - 2)) != 1) return false;
  return have_same_shape(reader.input(reader.input(0) == value ? 1 : 0), value);
}

// MatMul(Reshape(x), w) + b on a stack of matrices  =>  Gemm(Reshape(x), w, b), where the next node restores the stack
Outcome fuse_gemm_of_stack(const Node& root, Patch& patch) {
  m::Any rows;
  m::Constant weights, bias;
  const Node* reader = sole_reader(root.output());
  if (reader == nullptr || !patch.match(root, m::Add(m::MatMul(rows, weights), bias))) return no_match();
  const Node* reshape = rows->producer();
  if (reshape == nullptr || !reshape->has(kReshapes) || rows->rank() < 3 || weights->rank() != 2) return no_match();
  if (!broadcasts_into(bias->shape(), {weights->dim(1)})) return decline("{} is not a bias", bias->type());
  require_gemm_kernel(*root.input(root.input(0) == bias ? 1 : 0)->producer());

  patch.consume(*reshape);
  const Dim count = product(std::span(rows->shape()).first(rows->rank() - 1));
  Value* matrix = add_reshape(patch, reshape->input(0), {count, rows->dim(-1)});
  if (matrix == nullptr) return decline("the number of rows would have to be computed");
  Value* result = patch.add(op::Gemm, {matrix, weights, bias});
  if (restores_leading_axes(*reader, root.output())) {
    Values operands = reader->inputs();
    std::ranges::replace(operands, root.output(), result);
    result = patch.add_like(*reader, operands).output();
  } else {
    result = reader->has(kReshapes) ? add_reshape(patch, result, reader->output()->shape(), reader) : nullptr;
  }
  return result != nullptr ? patch.replace(*reader, result) : decline("it would take another Reshape");
}

}  // namespace

Rules stacked_gemm_rules() {
  return {{"fuse-gemm-of-stack",
           "MatMul and Add between reshapes are a Gemm",
           {&op::Add},
           fuse_gemm_of_stack,
           RuleKind::kFusion}};
}

Rules gemm_rules() {
  return {
      {"fuse-gemm-bias", "a product of matrices and an Add are a Gemm", {&op::Add}, fuse_gemm_bias, RuleKind::kFusion},
      {"fuse-gemm-transpose",
       "Gemm transposes its own operands",
       {&op::MatMul, &op::Gemm},
       fuse_gemm_transpose,
       RuleKind::kFusion},
  };
}

}  // namespace cleave

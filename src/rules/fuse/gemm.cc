// Gemm, from a product of matrices and the Transposes and the Add around it.
#include "rules/canonical/operands.h"
#include "rules/fuse/fuse.h"

namespace cleave {
namespace {

bool multiplies_matrices(const Node* node) {
  if (node == nullptr) return false;
  return node->is(op::Gemm) || (node->is(op::MatMul) && node->input(0)->has_rank(2) && node->input(1)->has_rank(2));
}

void require_gemm_kernel(const Node& product) {
  const DType dtype = product.output()->dtype();
  if (!is_f32_or_f16(dtype) && dtype != DType::kF64) fail("runtimes have no Gemm for {}", dtype);
  if (is_dequantised(product.input(0)) || is_dequantised(product.input(1))) fail("the product is quantised");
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
      const Attributes attributes = product->attributes().with({{"beta", 1.0}});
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
    if (transpose == nullptr || transpose->attributes() != Attributes{{"perm", Ints{1, 0}}}) continue;
    require_gemm_kernel(root);
    if (is_dequantised(transpose->input(0))) return decline("the product is quantised");
    const char* flag = side == 0 ? "transA" : "transB";
    const bool was_set = root.is(op::Gemm) && root.attributes().flag(flag);
    Values inputs = root.inputs();
    inputs[side] = transpose->input(0);
    return patch.replace(root, patch.add(op::Gemm, inputs, root.attributes().with({{flag, !was_set}})));
  }
  return no_match();
}

}  // namespace

Rules gemm_rules() {
  return {
      {"fuse-gemm-bias", "a product of matrices and an Add are a Gemm", {&op::Add}, fuse_gemm_bias},
      {"fuse-gemm-transpose", "Gemm transposes its own operands", {&op::MatMul, &op::Gemm}, fuse_gemm_transpose},
  };
}

}  // namespace cleave

// PyTorch's MultiheadAttention puts the tokens before the batch, and ScaledAttention wants the batch first. The
// projections on either side treat each row alone, so the Transposes meet across them.
#include <algorithm>

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "rules/attention/attention.h"
#include "rules/attention/projections.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Reshape(Gemm(Reshape(x), w, b)), which only flattens the rows and restores them  =>  MatMul(x, w) + b
Outcome unflatten_gemm(const Node& root, Patch& patch) {
  const Node* product = root.input(0)->produced_by(op::Gemm);
  const Node* flatten = product != nullptr ? product->input(0)->producer() : nullptr;
  if (flatten == nullptr || !flatten->has(kReshapes) || !have_shapes({flatten->input(0), root.output()}))
    return no_match();
  Value* x = flatten->input(0);
  const Tensor* weights = product->input(1)->constant();
  if (weights == nullptr || x->rank() < 3 || x->dim(-1) != flatten->output()->dim(-1)) return no_match();
  Shape shape = x->shape();
  shape.back() = weights->shape()[product->get(attr::kTransB) ? 0 : 1];
  if (shape != root.output()->shape()) return no_match();
  Value* bias = product->input(2);
  const bool is_plain =
      !product->get(attr::kTransA) && product->get(attr::kAlpha) == 1 &&
      (bias == nullptr || (product->get(attr::kBeta) == 1 && bias->has_rank(1) && bias->dim(0) == shape.back()));
  if (!is_plain) return decline("{} is more than a product and a bias", product->describe());

  patch.consume(*product);
  Value* matrix = product->get(attr::kTransB) ? patch.constant(transposed(*weights, {1, 0})) : product->input(1);
  Value* result = patch.add(op::MatMul, {x, matrix});
  return patch.replace(root, bias != nullptr ? patch.add(op::Add, {result, bias}) : result);
}

// Null unless the value's only reader is a Transpose like `model`, in the same graph.
const Node* like_transpose_of(const Value* value, const Node& model) {
  const Node* reader = sole_reader(value);
  const bool is_like = reader != nullptr && reader->is(op::Transpose) && &reader->graph() == &model.graph();
  return is_like && reader->attributes() == model.attributes() ? reader : nullptr;
}

// Transpose(Split(x @ w + b)[i]) for each i  =>  Split(Transpose(x) @ w + b), and the same without a Split
Outcome transpose_before_projection(const Node& root, Patch& patch) {
  const Ints perm = root.get_or(attr::kPerm, {});
  const int64_t last = std::ssize(perm) - 1;
  if (last < 2 || perm.back() != last) return no_match();
  const Node* split = root.input(0)->produced_by(op::Split);
  const auto projection = as_projection(split != nullptr ? split->input(0) : root.input(0));
  if (!projection || (split != nullptr && split->get(attr::kAxis) != last)) return no_match();
  if (split == nullptr && !projection->input->produced_by(op::Transpose)) return no_match();
  std::vector<const Node*> transposes;
  for (const Value* part : split != nullptr ? split->outputs() : Values{root.input(0)})
    transposes.push_back(like_transpose_of(part, root));
  if (std::ranges::count(transposes, nullptr) > 0) return decline("the result is also read in another order");

  const Node& product = *projection->product->producer();
  patch.consume(product);
  Values operands = product.inputs();
  operands[0] = transpose({patch, projection->input}, perm);
  Value* result = patch.add_like(product, operands).output();
  if (projection->bias) {
    Values terms = projection->result->producer()->inputs();
    std::ranges::replace(terms, projection->product, result);
    result = patch.add(op::Add, terms);
  }
  const Values parts = split != nullptr ? patch.add_like(*split, {result, split->input(1)}).outputs() : Values{result};
  for (size_t i = 0; i < parts.size(); ++i) patch.replace(*transposes[i], parts[i]);
  return {Outcome::kRewritten};
}

}  // namespace

Rules token_order_rules() {
  return {{"unflatten-gemm", "a dense layer needs no flattening of its rows", {&op::Reshape}, unflatten_gemm},
          {"transpose-before-projection",
           "Transposes of a dense layer's rows move before it, where they merge",
           {&op::Transpose},
           transpose_before_projection}};
}

}  // namespace cleave

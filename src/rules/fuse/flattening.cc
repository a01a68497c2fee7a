// The order in which an image is flattened joins the weights of the dense layer after it.
#include <algorithm>

#include "analysis/operands.h"
#include "rules/fuse/fuse.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Whether it treats every element of its first input alike, so that their order does not matter to it.
bool is_uniform(const Node& node) {
  if (!node.has(kElementwise)) return false;
  for (const Value* other : std::span(node.inputs()).subspan(1)) {
    if (other != nullptr && (!single_element(other) || other->rank() > 2)) return false;
  }
  return true;
}

// `axis` of the weights runs over the elements of an image of this shape. Returns it running over the transposed image.
Tensor reordered(const Tensor& weights, int64_t axis, const Ints& image, const Ints& perm) {
  Ints shape = weights.shape();
  shape.insert(shape.erase(shape.begin() + axis), image.begin(), image.end());
  Ints moves = iota(0, std::ssize(shape));
  std::ranges::transform(perm, moves.begin() + axis, [&](int64_t moved) { return axis + moved; });
  return transposed(weights.reshaped(shape), moves).reshaped(weights.shape());
}

// MatMul(Flatten(Transpose(x)), w)  =>  MatMul(Flatten(x), w with its rows reordered)
Outcome fold_transpose_into_dense(const Node& root, Patch& patch) {
  const bool is_gemm = root.is(op::Gemm);
  if (!root.input(1)->has_rank(2) || (is_gemm && root.get(attr::kTransA))) return no_match();
  return fold_transpose_into_weights(root, patch, is_gemm && root.get(attr::kTransB) ? 1 : 0);
}

}  // namespace

Outcome fold_transpose_into_weights(const Node& root, Patch& patch, int64_t axis) {
  std::vector<const Node*> between;
  const Node* flatten = root.input(0)->producer();
  for (; flatten != nullptr && is_uniform(*flatten); flatten = flatten->input(0)->producer()) {
    between.insert(between.begin(), flatten);
  }
  const Node* transpose =
      flatten != nullptr && flatten->has(kReshapes) ? flatten->input(0)->produced_by(op::Transpose) : nullptr;
  const Tensor* weights = root.input(1)->constant();
  if (transpose == nullptr || weights == nullptr || !root.input(0)->has_rank(2)) return no_match();

  if (!transpose->has(attr::kPerm)) return decline("the rank of the image is unknown");
  Ints back = inverse_permutation(transpose->get(attr::kPerm));
  if (back.empty() || back.front() != 0) return decline("the Transpose moves the batch");
  const auto image = to_ints(std::span(transpose->output()->shape()).subspan(1));
  if (!image || product(*image) != weights->shape()[axis]) return decline("a row is not one whole image");
  back.erase(back.begin());
  for (int64_t& moved : back) --moved;

  // A node that only reads the Transpose's shape may keep it alive for now, and is rewritten to read that of x.
  patch.consume(*flatten);
  for (const Use& use : transpose->output()->uses()) {
    if (use.user != flatten && !use.user->is(op::Shape)) return decline("the transposed image is read elsewhere");
  }
  Values inputs = root.inputs();
  inputs[0] = patch.add(op::Flatten, {transpose->input(0)});
  for (const Node* node : between) {
    patch.consume(*node);
    Values operands = node->inputs();
    operands[0] = inputs[0];
    inputs[0] = patch.add_like(*node, operands).output();
  }
  inputs[1] = patch.constant(reordered(*weights, axis, *image, back));
  return patch.replace(root, patch.add_like(root, inputs).output());
}

Rules flattening_rules() {
  return {{"fold-transpose-into-dense",
           "a Transpose before a flatten reorders the weights of the dense layer after it",
           {&op::MatMul, &op::Gemm},
           fold_transpose_into_dense}};
}

}  // namespace cleave

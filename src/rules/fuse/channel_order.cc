// A reordering of channels, such as RGB to BGR, joins the weights after it.
#include "rules/fuse/fuse.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Conv(x[:, order], w)  =>  Conv(x, w[:, inverse of order])
Outcome fold_channel_order_into_conv(const Node& root, Patch& patch) {
  m::Any x;
  m::Constant indices, weights;
  m::Op gather{op::Gather};
  if (!patch.match(root, m::Conv(gather(x, indices), weights)) || gather->get(attr::kAxis) != 1) return no_match();
  const Ints order = indices.tensor().to_ints();
  if (indices->rank() != 1 || x->dim(1) != std::ssize(order) || !is_permutation(order)) {
    return decline("the Gather does not take each channel once");
  }
  if (root.get(attr::kGroup) != 1) return decline("the convolution has groups");

  std::vector<Tensor> channels;
  for (const int64_t channel : inverse_permutation(order))
    channels.push_back(sliced(weights.tensor(), 1, channel, channel + 1));
  return patch.replace(root,
                       patch.add_like(root, {x, patch.constant(concatenated(channels, 1)), root.input(2)}).output());
}

}  // namespace

Rules channel_order_rules() {
  return {{"fold-channel-order-into-conv",
           "a reordering of channels joins the weights after it",
           {&op::Conv},
           fold_channel_order_into_conv}};
}

}  // namespace cleave

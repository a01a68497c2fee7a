// Reshapes and Transposes that move blocks of pixels into the channels or the batch.
#include <algorithm>

#include "analysis/element_order.h"
#include "rules/fuse/fuse.h"

namespace cleave {
namespace {

using Chain = std::span<const Node* const>;

// Reshape(Transpose(Reshape(x))), as a pixel shuffle spells it  =>  DepthToSpace(x), or SpaceToDepth(x)
Outcome fuse_block_move(const Node& root, Patch& patch) {
  if (!root.output()->has_rank(4) || root.output()->dtype() != DType::kF32) return no_match();
  const std::vector<const Node*> chain = rearrangements_before(root.output());
  for (size_t length = chain.size(); length >= 2; --length) {
    Value* x = chain[length - 1]->input(0);
    if (x->rank() != 4) continue;
    const Dim growth = exact_div(root.output()->dim(2), x->dim(2)).value_or(0);
    const Dim block = growth != 0 ? growth : exact_div(x->dim(2), root.output()->dim(2)).value_or(0);
    if (block.constant().value_or(0) < 2) continue;
    for (const char* mode : {"DCR", "CRD"}) {
      const Attribute size{attr::kBlocksize, block.value()};
      Value* moved = growth != 0 ? patch.add(op::DepthToSpace, {x}, {size, {attr::kMode, mode}})
                                 : patch.add(op::SpaceToDepth, {x}, {size});
      const ElementOrder order = ElementOrder(x->shape()).apply(*moved->producer());
      if (have_same_shape(moved, root.output()) && order.is_same_as(order_after(Chain(chain).first(length)))) {
        return patch.replace(root, moved);
      }
    }
  }
  return no_match();
}

// A way to deal an image's pixels out to a larger batch of smaller images.
struct Dealing {
  // Turns the large image into [batch, channels, height, width].
  Ints to_channels_first;
  int64_t rows;
  int64_t columns;
  // TensorFlow puts the position within the block before the batch.
  bool block_before_batch;

  bool matches(const Dealing& other) const {
    return rows == other.rows && columns == other.columns && block_before_batch == other.block_before_batch;
  }

  // Applies it to elements that lie as an image of shape `large`, and end as images of shape `small`.
  void apply(ElementOrder& order, const Shape& large, const Shape& small) const {
    const Shape image = pick(large, to_channels_first);
    order.transpose(large, to_channels_first);
    order.transpose({image[0], image[1], small[2], rows, small[3], columns},
                    block_before_batch ? Ints{3, 5, 0, 1, 2, 4} : Ints{0, 3, 5, 1, 2, 4});
  }
};

// Those whose sizes fit. The order of the elements is the caller's to check.
std::vector<Dealing> dealings(const Shape& large, const Shape& small) {
  std::vector<Dealing> found;
  if (large.size() != 4) return found;
  for (const Ints& perm : {Ints{0, 1, 2, 3}, Ints{0, 3, 1, 2}}) {
    const Shape image = pick(large, perm);
    const int64_t rows = exact_div(image[2], small[2]).value_or(0).constant().value_or(0);
    const int64_t columns = exact_div(image[3], small[3]).value_or(0).constant().value_or(0);
    if (image[1] != small[1] || image[0] * rows * columns != small[0] || std::max(rows, columns) < 2) continue;
    found.push_back({perm, rows, columns, true});
    found.push_back({perm, rows, columns, false});
  }
  return found;
}

// The image that was dealt out in this way to make the convolution's input, in its channels-first form.
Value* undealt_input(Patch& patch, const Node& convolution, const Dealing& wanted) {
  const std::vector<const Node*> chain = rearrangements_before(convolution.input(0));
  const Shape& small = convolution.input(0)->shape();
  for (size_t length = 1; length <= chain.size(); ++length) {
    Value* x = chain[length - 1]->input(0);
    for (const Dealing& dealing : dealings(x->shape(), small)) {
      ElementOrder order(x->shape());
      dealing.apply(order, x->shape(), small);
      if (!dealing.matches(wanted) || !order.is_same_as(order_after(Chain(chain).first(length)))) continue;
      patch.consume(*chain.front());
      return patch.add(op::Transpose, {x}, {{attr::kPerm, dealing.to_channels_first}});
    }
  }
  return nullptr;
}

Attributes dilated(const Attributes& window, const Dealing& dealing) {
  if (!window.has(attr::kKernelShape)) throw_decline("the sizes of the kernel are not fixed");
  if (!window.has(attr::kPads) || !all_equal_to(window.get(attr::kStrides), 1))
    throw_decline("the convolution has a stride, or pads automatically");
  const auto spread = [&](Ints list) {
    for (size_t i = 0; i < list.size(); ++i)
      list[i] = product(Ints{list[i], i % 2 == 0 ? dealing.rows : dealing.columns});
    return list;
  };
  return window.with(
      {{attr::kDilations, spread(window.get(attr::kDilations))}, {attr::kPads, spread(window.get(attr::kPads))}});
}

// BatchToSpace(Conv(SpaceToBatch(x)))  =>  Conv<dilations>(x)
Outcome fuse_dilated_convolution(const Node& root, Patch& patch) {
  const std::vector<const Node*> chain = rearrangements_before(root.output());
  const Node* convolution = chain.empty() ? nullptr : chain.back()->input(0)->produced_by(op::Conv);
  if (convolution == nullptr || !convolution->input(0)->has_rank(4)) return no_match();
  const Shape& small = convolution->output()->shape();
  for (const Dealing& dealing : dealings(root.output()->shape(), small)) {
    // Dealing the result out again must give back the convolution's.
    ElementOrder order = order_after(chain);
    dealing.apply(order, root.output()->shape(), small);
    Value* x = order.is_same_as(ElementOrder(small)) ? undealt_input(patch, *convolution, dealing) : nullptr;
    if (x == nullptr) continue;
    patch.consume(*convolution);
    Value* y = patch.add(op::Conv, {x, convolution->input(1), convolution->input(2)},
                         dilated(convolution->attributes(), dealing));
    return patch.replace(
        root, patch.add(op::Transpose, {y}, {{attr::kPerm, inverse_permutation(dealing.to_channels_first)}}));
  }
  return no_match();
}

}  // namespace

Rules block_rules() {
  const std::vector<const OpDef*> moves{&op::Reshape, &op::Transpose, &op::DepthToSpace};
  return {
      {"fuse-dilated-convolution", "a convolution between space-to-batch and its inverse is dilated", moves,
       fuse_dilated_convolution, RuleKind::kFusion},
      {"fuse-block-move",
       "DepthToSpace and SpaceToDepth from Reshapes and a Transpose",
       {&op::Reshape},
       fuse_block_move,
       RuleKind::kFusion},
  };
}

}  // namespace cleave

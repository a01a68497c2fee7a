// Grows the channels-last regions, by moving the Transposes that end them towards the outputs.
//
// The canonical rules move a Transpose only where that step alone costs nothing. These also move one that has other
// readers, as at a residual connection, because each of those will be taken into the region in its turn.
#include "targets/layout/layout.h"

#include <algorithm>

#include "analysis/element_order.h"
#include "analysis/operands.h"
#include "analysis/permuting.h"
#include "analysis/reshaping.h"
#include "ops/stored/images.h"
#include "rules/fuse/affine.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

bool is_transpose(const Node* node, Ints (*permutation)(int64_t rank)) {
  if (node == nullptr || !node->is(op::Transpose) || !node->has(attr::kPerm)) return false;
  const Ints& perm = node->get(attr::kPerm);
  return perm.size() >= 3 && perm == permutation(std::ssize(perm));
}

bool is_channels_last(const Node& node) {
  const std::string_view name = node.op().name;
  if (node.op().domain == "com.microsoft") return name == "NhwcConv" || name == "GroupNorm" || name == "SkipGroupNorm";
  return node.has(kChannelsLast) || node.op().domain == kStandInDomain;
}

// A channels-last copy of the value that is already there when `reader` runs.
Value* existing_twin(const Value* value, const Node& reader) {
  for (const Use& use : value->uses()) {
    if (is_transpose(use.user, to_channels_last) && Graph::is_visible_at(*use.user->output(), reader))
      return use.user->output();
  }
  return nullptr;
}

// An operand of `reader` in channels-last order, or null if that would take a new Transpose.
Value* channels_last_operand(Patch& patch, Value* operand, const Node& reader, int64_t rank) {
  const Ints perm = to_channels_last(rank);
  if (const Tensor* tensor = operand->constant(); tensor != nullptr && tensor->count() != 1) {
    return has_whole_byte_elements(tensor->dtype()) ? patch.constant(transposed(with_rank(*tensor, rank), perm))
                                                    : nullptr;
  }
  if (product(operand->shape()) == 1) return operand;
  if (operand->rank() == rank) {
    if (is_transpose(operand->producer(), to_channels_first)) return operand->producer()->input(0);
    if (Value* twin = existing_twin(operand, reader)) return twin;
  }
  Shape shape = operand->shape();
  shape.insert(shape.begin(), rank - operand->rank(), 1);
  const bool keeps_order = shape[1] == 1 || product(std::span(shape).subspan(2)) == 1;
  return keeps_order ? add_reshape(patch, operand, pick(shape, perm)) : nullptr;
}

// f(Transpose(x), y)  =>  Transpose(f(x, y in channels-last order))
Outcome keep_channels_last(const Node& root, Patch& patch) {
  if (root.input(0) == nullptr || is_one_of(root, {&op::Softmax, &op::LogSoftmax, &op::Transpose})) return no_match();
  const auto operands = data_inputs(root);
  const auto image = std::ranges::find_if(operands, channels_last_source);
  if (image == operands.end() || !commutes_with_transpose(root, (*image)->rank())) return no_match();

  const int64_t rank = (*image)->rank();
  Values data;
  for (Value* operand : operands) {
    data.push_back(channels_last_operand(patch, operand, root, rank));
    if (data.back() == nullptr) return decline("{} would need a Transpose of its own", operand->type());
  }
  const Node& moved = add_before_transpose(patch, root, data, to_channels_first(rank));
  const Ints remaining = remaining_permutation(root, to_channels_first(rank));
  Values results = moved.outputs();
  if (!std::ranges::is_sorted(remaining)) {
    for (Value*& result : results) result = patch.add(op::Transpose, {result}, {{attr::kPerm, remaining}});
  }
  return patch.replace(root, results);
}

// Shape(Transpose(x))  =>  Gather(Shape(x))
Outcome read_channels_last_shape(const Node& root, Patch& patch) {
  Value* source = channels_last_source(root.input(0));
  if (source == nullptr) return no_match();
  const Attributes& attributes = root.attributes();
  const int64_t end = attributes.has(attr::kEnd) ? attributes.get(attr::kEnd) : source->rank();
  const Ints axes = pick(to_channels_first(source->rank()), iota(attributes.get(attr::kStart), end));
  return patch.replace(root, patch.add(op::Gather, {patch.add(op::Shape, {source}), patch.ints(axes)}));
}

// The Reshape again, on a channels-last input and with its computed target in channels-last order.
Value* add_computed_reshape(Patch& patch, const Node& reshape, Value* source) {
  const auto channels = reshape.output()->dim(1).constant();
  const auto entries = elements_or_unknowns(reshape.input(1));
  if (!channels || *channels == 0 || !entries) return nullptr;
  // A 0 copies the size at its own position, which is about to change.
  if (std::find(entries->begin() + 2, entries->end(), Dim(0)) != entries->end()) return nullptr;
  Ints kept = to_channels_last(reshape.output()->rank());
  kept.pop_back();
  Value* leading = patch.add(op::Gather, {reshape.input(1), patch.ints(kept)});
  Value* target = patch.add(op::Concat, {leading, patch.ints({*channels})}, {{attr::kAxis, 0}});
  return patch.add_like(reshape, {source, target}).output();
}

// Reshape(Transpose(x)), which keeps batch and channels  =>  Transpose(Reshape(x))
Outcome reshape_channels_last(const Node& root, Patch& patch) {
  const Value* input = root.input(0);
  const Value* result = root.output();
  if (!is_transpose(input->producer(), to_channels_first) || !result->has_shape() || result->rank() < 3)
    return no_match();
  // Tokens that become an image again may come from anywhere: the image is about to meet a region.
  const bool makes_image = input->has_one_use() && input->has_rank(3) && result->has_rank(4);
  if (!makes_image && channels_last_source(input) == nullptr) return no_match();
  Value* source = input->producer()->input(0);
  if (result->dim(0) != source->dim(0) || result->dim(1) != source->dim(-1))
    return decline("it changes the batch or the channels");

  Value* reshaped = add_reshape(patch, source, pick(result->shape(), to_channels_last(result->rank())), &root);
  if (reshaped == nullptr && root.is(op::Reshape)) reshaped = add_computed_reshape(patch, root, source);
  if (reshaped == nullptr) return decline("the shape {} cannot be reordered", result->type());
  return patch.replace(root, add_channels_first(patch, reshaped, result->rank()));
}

// A channel shuffle, however it is spelled, of Transpose(x)  =>  Transpose(the same shuffle of x's last axis)
Outcome shuffle_channels_last(const Node& root, Patch& patch) {
  const std::vector<const Node*> chain = rearrangements_before(root.output());
  if (chain.size() < 3 || !chain[1]->is(op::Transpose) || !chain[2]->has(kReshapes)) return no_match();
  const Value* image = chain[2]->input(0);
  Value* source = channels_last_source(image);
  if (source == nullptr || !have_same_shape(image, root.output())) return no_match();
  const Shape& grouped = chain[2]->output()->shape();
  const Dim batch = source->dim(0);
  const auto channels = source->dim(-1).constant();
  const int64_t groups = grouped.size() > 2 ? grouped[1].constant().value_or(0) : 0;
  if (!channels || groups < 1 || *channels < 1 || *channels % groups != 0) return no_match();
  const Shape by_group{batch, groups, *channels / groups, product(std::span(image->shape()).subspan(2))};
  if (!order_after(std::span(chain).first(3))
           .is_same_as(ElementOrder(image->shape()).transpose(by_group, {0, 2, 1, 3})))
    return decline("it does more than shuffle groups of channels");

  // The zeros copy the sizes of the batch and the image.
  const int64_t rank = source->rank();
  const Ints kept(rank - 1, 0);
  Ints perm = iota(0, rank + 1);
  std::swap(perm[rank - 1], perm[rank]);
  const auto reshaped = [&](Value* x, const Ints& last_sizes) {
    Ints target = kept;
    target.insert(target.end(), last_sizes.begin(), last_sizes.end());
    return patch.add(op::Reshape, {x, patch.ints(target)});
  };
  Value* swapped = patch.add(op::Transpose, {reshaped(source, {groups, *channels / groups})}, {{attr::kPerm, perm}});
  return patch.replace(root, add_channels_first(patch, reshaped(swapped, {*channels}), rank));
}

// Resize(Transpose(x))  =>  Transpose(Resize(x)). The nearest mode treats all axes alike.
Outcome resize_channels_last(const Node& root, Patch& patch) {
  Value* source = channels_last_source(root.input(0));
  if (source == nullptr || !source->has_rank(4) || !root.output()->has_shape()) return no_match();
  const Attributes& attributes = root.attributes();
  if (attributes.get(attr::kMode) != "nearest") return decline("only the nearest mode is fast in this layout");
  if (attributes.has(attr::kAxes) || attributes.get(attr::kCoordinateTransformationMode) == "tf_crop_and_resize")
    return decline("it names axes or a region");
  const size_t slot = root.input(3) != nullptr ? 3 : 2;
  Values inputs(slot + 1);
  inputs[0] = source;
  inputs[slot] = patch.add(op::Gather, {root.input(slot), patch.ints(to_channels_last(4))});
  NodeSpec spec{op::Resize, inputs, attributes};
  spec.declared = {{source->dtype(), pick(root.output()->shape(), to_channels_last(4))}};
  return patch.replace(root, add_channels_first(patch, patch.add_node(std::move(spec)).output(), 4));
}

// BatchNormalization(Transpose(x))  =>  Transpose(x) * scale + shift, which the rules above take into the region
Outcome spell_out_batch_norm(const Node& root, Patch& patch) {
  // The product is rounded before the shift cancels it, and up to here that costs under 0.01 in fp16.
  constexpr double kLargestShiftInF16 = 16;
  const DType dtype = root.input(0)->dtype();
  if (channels_last_source(root.input(0)) == nullptr) return decline("it does not follow a channels-last operator");
  if (!is_f32_or_f16(dtype)) return decline("it computes in {}", dtype);
  const auto affine = as_affine(&root);
  if (!affine) return decline("its statistics are not constant");
  if (dtype == DType::kF16 && affine->shift.largest_magnitude() > kLargestShiftInF16)
    return decline("its mean is too far from 0 for two roundings in f16");
  return patch.replace(root, add_scale_and_shift(patch, *affine));
}

// The Transpose of a channel shuffle leaves the pixels where they are.
bool keeps_pixels(const Node& transpose) {
  const Ints perm = transpose.get_or(attr::kPerm, {});
  return perm.size() == 5 &&
         std::ranges::equal(std::span(perm).first(perm.size() - 2), iota(0, std::ssize(perm) - 2)) &&
         transpose.input(0)->produced_by(op::Reshape) != nullptr &&
         transpose.input(0)->producer()->input(0)->has_rank(std::ssize(perm) - 1);
}

}  // namespace

bool comes_from_image_kernel(const Value* value) {
  constexpr size_t kMostNodes = 64;
  std::vector<const Node*> nodes{value->producer()};
  for (size_t next = 0; next < std::min(nodes.size(), kMostNodes); ++next) {
    const Node* node = nodes[next];
    if (node != nullptr && is_channels_last(*node)) return true;
    if (node == nullptr || (node->is(op::Transpose) && !keeps_pixels(*node)) || node->has(kOpaque)) continue;
    for (const Value* input : node->inputs()) {
      if (input == nullptr || !is_float(input->dtype()) || input->producer() == nullptr) continue;
      if (std::ranges::find(nodes, input->producer()) == nodes.end()) nodes.push_back(input->producer());
    }
  }
  return false;
}

Value* channels_last_source(const Value* value) {
  if (value == nullptr || !is_transpose(value->producer(), to_channels_first)) return nullptr;
  Value* source = value->producer()->input(0);
  return source->has_shape() && comes_from_image_kernel(source) ? source : nullptr;
}

bool follows_shuffle(const Node& node) {
  const Node* reshape = is_transpose(&node, to_channels_first) ? node.input(0)->produced_by(op::Reshape) : nullptr;
  const Node* swap = reshape != nullptr ? reshape->input(0)->produced_by(op::Transpose) : nullptr;
  return swap != nullptr && keeps_pixels(*swap);
}

Rule resize_channels_last_rule() {
  return {"resize-channels-last",
          "for a GPU, a nearest Resize joins a channels-last region",
          {&op::Resize},
          resize_channels_last,
          RuleKind::kLowering};
}

Rule spell_out_batch_norm_rule() {
  return {"spell-out-batch-norm",
          "a BatchNormalization joins a channels-last region as a scale and a shift",
          {&op::BatchNormalization},
          spell_out_batch_norm,
          RuleKind::kDecomposition};
}

Rules layout_rules() {
  return {
      {"keep-channels-last",
       "an operator that works in any layout joins a channels-last region",
       {},
       keep_channels_last,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"read-channels-last-shape",
       "a Shape reads the channels-last value",
       {&op::Shape},
       read_channels_last_shape,
       RuleKind::kLowering},
      {"reshape-channels-last",
       "a reshape of the spatial axes joins a channels-last region",
       {&op::Reshape, &op::Squeeze, &op::Unsqueeze},
       reshape_channels_last,
       RuleKind::kLowering},
      {"shuffle-channels-last",
       "a channel shuffle joins a channels-last region",
       {&op::Reshape},
       shuffle_channels_last,
       RuleKind::kLowering},
  };
}

}  // namespace cleave

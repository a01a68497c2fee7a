// Convolutions and GroupNorms become their channels-last forms, between two Transposes that the layout rules remove.
#include "ops/stored/images.h"

#include <array>

#include "analysis/operands.h"
#include "ops/contrib_attributes.h"
#include "targets/contrib/contrib.h"
#include "targets/cuda/families.h"
#include "targets/cuda/support.h"
#include "targets/layout/layout.h"
#include "tensor/recipes.h"

namespace cleave::cuda {
namespace {

constexpr int64_t kRank = 4;

Value* channels_last(Patch& patch, Value* image) {
  Value* source = channels_last_source(image);
  return source != nullptr ? source : add_channels_last(patch, image, kRank);
}

Type channels_last_type(const Value* image) { return {image->dtype(), pick(image->shape(), to_channels_last(kRank))}; }

// Conv(x, constant, bias)  =>  Transpose(NhwcConv(Transpose(x), channels-last weights) + bias)
// NhwcConv would add the bias in a pass of its own too, with a kernel of cuDNN's that takes twice as long as Add's.
Outcome use_nhwc_conv(const Node& root, Patch& patch) {
  const Tensor* filters = root.input(1)->constant();
  if (filters == nullptr) return decline("the weights are not constant");
  if (filters->rank() != kRank) return decline("the kernel takes only two spatial axes");
  const Values inputs{channels_last(patch, root.input(0)),
                      patch.constant(transposed(*filters, to_channels_last(kRank)))};
  Attributes attributes = root.attributes();
  if (attributes.has(attr::kPads)) attributes.erase(attr::kAutoPad);
  const Node& conv = contrib::add_contrib(patch, "NhwcConv", inputs, attributes, {channels_last_type(root.output())});
  Value* result = contrib::within(why_not, conv).output();
  if (Value* bias = root.input(2)) result = patch.add(op::Add, {result, bias});
  return patch.replace(root, add_channels_first(patch, result, kRank));
}

// The operands of a sum that SkipGroupNorm can compute: an image, and another or one pixel for each batch entry.
std::optional<std::pair<Value*, Value*>> as_skip_sum(const Value* value) {
  const Node* sum = value->produced_by(op::Add);
  if (sum == nullptr) return std::nullopt;
  const Shape one_pixel{value->dim(0), 1, 1, value->dim(3)};
  for (const size_t side : {0, 1}) {
    Value* skip = sum->input(1 - side);
    const bool fits = have_same_shape(skip, value) || (skip->has_shape() && skip->shape() == one_pixel);
    if (have_same_shape(sum->input(side), value) && fits) return std::pair{sum->input(side), skip};
  }
  return std::nullopt;
}

// x, skip and their bias, which may be null, or the sum of two.
std::array<Value*, 3> take_biases(Patch& patch, const std::pair<Value*, Value*>& sum) {
  const contrib::BiasedValue first = contrib::take_bias(patch, sum.first);
  const contrib::BiasedValue second = contrib::take_bias(patch, sum.second);
  if (first.bias != nullptr && second.bias != nullptr)
    return {first.x, second.x, patch.add(op::Add, {first.bias, second.bias})};
  return {first.x, second.x, first.bias != nullptr ? first.bias : second.bias};
}

// Swish(GroupNormalization(x + bias + skip))  =>  SkipGroupNorm, or GroupNorm without a sum. The Swish is optional.
Outcome use_cuda_group_norm(const Node& root, Patch& patch) {
  const Value* image = root.input(0);
  if (!image->has_rank(kRank)) return decline("the input is {}, expected rank 4", image->type());
  const int64_t groups = root.get(attr::kNumGroups);

  const Node* swish = sole_reader(root.output());
  const bool activates = swish != nullptr && swish->is(op::Swish) && swish->get(attr::kAlpha) == 1;
  const Attributes attributes{{attr::contrib::kGroups, groups},
                              {attr::kEpsilon, root.get(attr::kEpsilon)},
                              {attr::contrib::kActivation, activates}};
  const auto as_fp32 = [&](Value* vector) {
    if (vector->constant() == nullptr) return patch.add(op::Cast, {vector}, {{attr::kTo, DType::kF32}});
    return patch.constant(converted(*vector->constant(), DType::kF32));
  };
  Value* source = channels_last_source(image);
  const auto sum = source != nullptr && source->graph() == &root.graph() ? as_skip_sum(source) : std::nullopt;
  const Type type = channels_last_type(image);
  const Node* norm = nullptr;
  if (sum && root.input(1)->constant() != nullptr && root.input(2)->constant() != nullptr) {
    const bool gives_sum = !source->has_one_use() || !image->has_one_use();
    const auto [x, skip, bias] = take_biases(patch, *sum);
    norm =
        &contrib::add_contrib(patch, "SkipGroupNorm", {x, as_fp32(root.input(1)), as_fp32(root.input(2)), skip, bias},
                              attributes, Types(gives_sum ? 2 : 1, type));
    if (gives_sum) patch.replace(source, norm->output(1));
  } else {
    const Values inputs{channels_last(patch, root.input(0)), as_fp32(root.input(1)), as_fp32(root.input(2))};
    norm = &contrib::add_contrib(patch, "GroupNorm", inputs, attributes, {type});
  }
  contrib::within(why_not, *norm);
  return patch.replace(activates ? *swish : root, add_channels_first(patch, norm->output(), kRank));
}

}  // namespace

Rules image_rules() {
  return {
      spell_out_batch_norm_rule(),
      {"use-nhwc-conv",
       "for cuda, a Conv runs channels-last",
       {&op::Conv},
       use_nhwc_conv,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"use-cuda-group-norm",
       "for cuda, a GroupNormalization runs channels-last, with the sum before it and the Swish after it",
       {&op::GroupNormalization},
       use_cuda_group_norm,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
  };
}

}  // namespace cleave::cuda

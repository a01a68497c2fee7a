// Networks such as RepVGG, MobileOne and FastViT train a layer as a sum of branches, each of which filters the same
// image. That sum is one convolution.
#include <algorithm>
#include <cstring>

#include "analysis/operands.h"
#include "rules/fuse/affine.h"
#include "rules/fuse/fuse.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// A term of the sum, as a Conv.
struct Branch {
  int64_t taps() const { return product(std::span(filters.shape()).subspan(2)); }

  Tensor filters;
  ChannelVector bias = 0;
  Attributes window;
};

// Null unless it is a Conv of float32 with constant weights and explicit padding.
const Node* convolution_behind(const Value* value) {
  const Node* node = value->produced_by(op::Conv);
  if (node == nullptr || value->dtype() != DType::kF32 || !node->has(attr::kPads) || !node->has(attr::kKernelShape))
    return nullptr;
  const Tensor* filters = node->input(1)->constant();
  const Value* bias = node->input(2);
  if (filters == nullptr || filters->count() == 0) return nullptr;
  if (bias == nullptr) return node;
  return bias->constant() != nullptr && bias->constant()->count() == filters->shape()[0] ? node : nullptr;
}

Branch branch_of(const Node& convolution) {
  Branch branch{.filters = *convolution.input(1)->constant(), .window = convolution.attributes()};
  if (const Value* bias = convolution.input(2)) branch.bias = ChannelVector(bias->constant()->to_doubles());
  return branch;
}

// The scale and shift as a convolution of single pixels, with the groups of `like`.
Branch branch_of(const Affine& affine, const Branch& like) {
  const int64_t channels = like.filters.shape()[0];
  const int64_t inputs = like.filters.shape()[1];
  if (inputs * like.window.get(attr::kGroup) != channels) throw_decline("the convolution changes the channels");
  if (affine.axis && affine.axis != 1 - like.filters.rank()) throw_decline("the constant does not vary by channel");
  if (affine.shift.root_mean_square() > kLargestShiftOfAnInput)
    throw_decline("shifting afterwards would lose precision");
  std::vector<double> diagonal(channels * inputs);
  for (int64_t channel = 0; channel < channels; ++channel)
    diagonal[channel * inputs + channel % inputs] = affine.scale[channel];
  const Ints ones(like.filters.rank() - 2, 1);
  Ints shape{channels, inputs};
  shape.insert(shape.end(), ones.begin(), ones.end());
  return {
      Tensor::of_doubles(DType::kF32, shape, diagonal), affine.shift,
      like.window.with({{attr::kKernelShape, ones}, {attr::kStrides, ones}, {attr::kPads, Ints(2 * ones.size(), 0)}})};
}

// For each tap of `inner`, the tap of `outer` that reads the same pixel. Both are numbered through the axes.
Ints matching_taps(const Attributes& outer, const Attributes& inner) {
  if (outer.get(attr::kStrides) != inner.get(attr::kStrides)) throw_decline("their strides differ");
  const Ints& kernel = outer.get(attr::kKernelShape);
  Ints taps{0};
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const auto reach = [&](const Attributes& window) {
      return (window.get(attr::kKernelShape)[axis] - 1) * window.get(attr::kDilations)[axis];
    };
    const auto extra_padding = [&](size_t side) { return outer.get(attr::kPads)[side] - inner.get(attr::kPads)[side]; };
    const int64_t before = extra_padding(axis);
    const int64_t after = extra_padding(kernel.size() + axis);
    if (before + after != reach(outer) - reach(inner)) throw_decline("their results may differ in size");
    const int64_t dilation = outer.get(attr::kDilations)[axis];
    Ints longer;
    for (const int64_t earlier : taps) {
      for (int64_t place = before; place <= before + reach(inner); place += inner.get(attr::kDilations)[axis]) {
        if (place < 0 || place > reach(outer) || place % dilation != 0) throw_decline("neither window holds the other");
        longer.push_back(earlier * kernel[axis] + place / dilation);
      }
    }
    taps = longer;
  }
  return taps;
}

// The filters with their taps at these places of a larger window, and zeros at the others.
Tensor spread_taps(const Tensor& filters, const Ints& places, const Ints& shape) {
  const int64_t window = product(std::span(shape).subspan(2));
  const auto spread = [=](auto sources, auto out) {
    const Bytes source = sources[0].bytes();
    std::ranges::fill(out, std::byte{0});
    for (int64_t from = 0; from < sources[0].count(); ++from) {
      const int64_t to = from / std::ssize(places) * window + places[from % places.size()];
      std::memcpy(out.data() + to * sizeof(float), source.data() + from * sizeof(float), sizeof(float));
    }
  };
  return Tensor::recipe("taps at " + to_string(places), DType::kF32, shape, {filters}, spread);
}

Branch sum_of(Branch outer, Branch inner) {
  if (inner.taps() > outer.taps()) std::swap(outer, inner);
  const Ints& shape = outer.filters.shape();
  if (shape[0] != inner.filters.shape()[0] || shape[1] != inner.filters.shape()[1])
    throw_decline("their channels or groups differ");
  const Tensor spread = spread_taps(inner.filters, matching_taps(outer.window, inner.window), shape);
  return {added(outer.filters, spread), outer.bias + inner.bias, outer.window};
}

Branch negated(const Branch& branch) {
  return {multiplied(branch.filters, Tensor::filled(DType::kF32, {}, -1)), branch.bias * -1, branch.window};
}

// Empty unless the term is the convolution's input, or a scale and shift of it.
std::optional<Affine> shortcut_beside(const Node& convolution, Value* term, Patch& patch) {
  Value* x = convolution.input(0);
  // Beside a dense convolution, runtimes add the input itself for nothing.
  if (term == x) return convolution.input(1)->dim(1) == 1 ? std::optional(Affine{x}) : std::nullopt;
  const Node* step = term->producer();
  if (step == nullptr || std::ranges::count(step->inputs(), x) == 0) return std::nullopt;
  std::optional<Affine> affine = as_affine(step);
  if (!affine || affine->x != x) return std::nullopt;
  patch.consume(*step);
  return affine;
}

// Conv(x, v) + Conv(x, w)  =>  Conv(x, v + w), where one term may also be x * scale + shift, and so for a difference
Outcome merge_branches(const Node& root, Patch& patch, Products products) {
  const bool is_first = convolution_behind(root.input(0)) != nullptr;
  const Node* convolution = convolution_behind(root.input(is_first ? 0 : 1));
  if (convolution == nullptr) return no_match();
  Value* term = root.input(is_first ? 1 : 0);
  const Node* sibling = convolution_behind(term);
  const bool has_sibling = sibling != nullptr && sibling->input(0) == convolution->input(0);
  const auto shortcut = has_sibling ? std::nullopt : shortcut_beside(*convolution, term, patch);
  if (!has_sibling && !shortcut) return no_match();
  if (shortcut && products == Products::kQuantised) return decline("the shortcut would be rounded with the product");
  patch.consume(*convolution);
  if (has_sibling) patch.consume(*sibling);

  Branch first = branch_of(*convolution);
  Branch second = has_sibling ? branch_of(*sibling) : branch_of(*shortcut, first);
  if (root.is(op::Sub)) {
    Branch& subtracted = is_first ? second : first;
    subtracted = negated(subtracted);
  }
  const Branch sum = sum_of(first, second);
  Value* bias =
      sum.bias.is_all(0) ? nullptr : patch.constant(sum.bias.to_tensor(DType::kF32, {sum.filters.shape()[0]}));
  return patch.replace(root,
                       patch.add(op::Conv, {convolution->input(0), patch.constant(sum.filters), bias}, sum.window));
}

}  // namespace

Rules branch_rules(Products products) {
  return {{"merge-branches",
           "a sum of convolutions of one image is one convolution",
           {&op::Add, &op::Sub},
           [products](const Node& root, Patch& patch) { return merge_branches(root, patch, products); }}};
}

}  // namespace cleave

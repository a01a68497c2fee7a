#include "rules/fuse/linear_layer.h"

#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

bool is_convolution(const Node& node) { return is_one_of(node, {&op::Conv, &op::ConvTranspose}); }

// A piece at a time, since a whole weight as doubles would be the largest thing in memory.
template <class Visit>
void for_each_row(const Tensor& tensor, int64_t length, const Visit& visit) {
  const Bytes bytes = tensor.bytes();
  const int64_t width = length * bit_width(tensor.dtype()) / 8;
  for (int64_t row = 0; row < tensor.count() / length; ++row) {
    visit(row, Tensor(tensor.dtype(), {length}, bytes.slice(row * width, width)).to_doubles());
  }
}

// f16 has so little range that a modest scale can overflow a weight, or leave it few digits.
void check_half_precision_range(const Tensor& weights, const ChannelVector& scale) {
  constexpr double kLargest = 65504;
  constexpr double kSmallestWithAllDigits = 0x1p-12;
  double largest = 0;
  for_each_row(weights, weights.count() / weights.shape()[0], [&](int64_t /*row*/, std::vector<double> values) {
    largest = std::max(largest, ChannelVector(std::move(values)).largest_magnitude());
  });
  if (largest * scale.largest_magnitude() > kLargest || largest * scale.smallest_magnitude() < kSmallestWithAllDigits) {
    throw_decline("the scaled weights would leave the range of f16");
  }
}

// The channels of a quantised input share one range. If their scales move into the weights, the small channels lose
// digits to the large ones. The product below is the factor by which the error grows.
void check_channels_are_alike(const ChannelVector& scale) {
  constexpr double kGreatestLoss = 4;
  const ChannelVector spread = scale.map([](double value) { return 1 / value; });
  if (scale.root_mean_square() * spread.root_mean_square() > kGreatestLoss)
    throw_decline("the channels differ too much in scale to be quantised together");
}

// Empty unless it is a constant that varies along its last axis at most.
std::optional<ChannelVector> as_bias(const Value* value, int64_t outputs) {
  const Tensor* tensor = value->constant();
  if (tensor == nullptr) return std::nullopt;
  const bool fits = tensor->count() == 1 || (tensor->count() == outputs && tensor->shape().back() == outputs);
  return fits ? std::optional(ChannelVector(tensor->to_doubles())) : std::nullopt;
}

}  // namespace

LinearLayer::LinearLayer(const Node& node, const Tensor& weights)
    : node_(&node),
      x_(node.input(0)),
      weights_(weights),
      outputs_first_(node.is(op::Conv) || (node.is(op::Gemm) && node.get(attr::kTransB))) {
  const int64_t groups = is_convolution(node) ? node.get(attr::kGroup) : 1;
  const Ints& shape = weights.shape();
  if (shape[0] % groups != 0) throw_decline("{} does not make {} groups", node.input(1)->type(), groups);
  view_ = {groups, shape[0] / groups, shape[1], product(std::span(shape).subspan(2))};
}

std::optional<LinearLayer> LinearLayer::ending_in(const Value* value) {
  const Node* sum = value->produced_by(op::Add);
  const Node* node = sum != nullptr ? sum->input(0)->produced_by(op::MatMul) : value->producer();
  if (node == nullptr || !(is_convolution(*node) || is_one_of(*node, {&op::Gemm, &op::MatMul}))) return std::nullopt;
  const Tensor* weights = node->input(1)->constant();
  if (weights == nullptr || !is_float(weights->dtype()) || weights->count() == 0) return std::nullopt;
  if (is_convolution(*node) ? weights->rank() < 3 : weights->rank() != 2) return std::nullopt;

  LinearLayer layer(*node, *weights);
  layer.bias_node_ = sum;
  const Value* given = sum != nullptr ? sum->input(1) : node->input(2);
  if (given == nullptr) return layer;
  const auto bias = as_bias(given, layer.outputs());
  if (!bias || (sum != nullptr && !does_not_widen(given, node->output()))) return std::nullopt;
  layer.bias_ = *bias * (node->is(op::Gemm) ? node->get(attr::kBeta) : 1);
  return layer;
}

int64_t LinearLayer::output_axis() const { return is_convolution(*node_) ? 1 - weights_.rank() : -1; }

int64_t LinearLayer::input_axis() const {
  return node_->is(op::Gemm) && node_->get(attr::kTransA) ? -2 : output_axis();
}

void LinearLayer::scale_weights(const ChannelVector& scale, size_t view_axis) {
  if (scale.is_all(1)) return;
  if (weights_.dtype() == DType::kF16) check_half_precision_range(weights_, scale);
  Ints shape{groups(), 1, 1, 1};
  shape[view_axis] = view_[view_axis];
  const Tensor factors = scale.to_tensor(DType::kF64, scale.size() == 1 ? Ints{} : shape);
  weights_ = multiplied(weights_.reshaped(view_), factors).reshaped(weights_.shape());
}

void LinearLayer::absorb_after(const Affine& affine) {
  if (affine.axis && affine.axis != output_axis()) throw_decline("the constant does not vary by channel");
  scale_weights(affine.scale, outputs_first_ ? 1 : 2);
  bias_ = bias_ * affine.scale + affine.shift;
}

// What the layer adds to each output channel if each input channel is raised by this everywhere.
ChannelVector LinearLayer::response_to(const ChannelVector& input) const {
  std::vector<double> response(outputs());
  for_each_row(weights_, view_[2] * view_[3], [&](int64_t row, const std::vector<double>& values) {
    const int64_t first_of_group = row / view_[1] * view_[2];
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      const int64_t column = first_of_group + i / view_[3];
      response[outputs_first_ ? row : column] += values[i] * input[outputs_first_ ? column : row];
    }
  });
  return ChannelVector(response) * (node_->is(op::Gemm) ? node_->get(attr::kAlpha) : 1);
}

void LinearLayer::absorb_before(const Affine& affine, Products products) {
  if (affine.axis && affine.axis != input_axis()) throw_decline("the constant does not vary by channel");
  if (!affine.shift.is_all(0)) {
    const Attributes& window = node_->attributes();
    const bool pads = node_->is(op::Conv) && !(window.has(attr::kPads) && all_equal_to(window.get(attr::kPads), 0));
    if (pads || node_->is(op::ConvTranspose)) throw_decline("the shift does not reach the padding");
    // The product of an input that is far from centred has an error that the bias cannot take away again. A layer's
    // inputs and results are about 1 in size, so what the bias cancels is bounded on both sides of the weights.
    const double largest_response = products == Products::kQuantised ? 32 : 256;
    if (affine.shift.root_mean_square() > kLargestShiftOfAnInput || bit_width(weights_.dtype()) == 16)
      throw_decline("shifting afterwards would lose precision");
    const ChannelVector response = response_to(affine.shift);
    if (response.largest_magnitude() > largest_response)
      throw_decline("cancelling the shift's share of the product would lose precision");
    bias_ = bias_ + response;
  }
  if (products == Products::kQuantised) check_channels_are_alike(affine.scale);
  scale_weights(affine.scale, outputs_first_ ? 2 : 1);
  x_ = affine.x;
}

Value* LinearLayer::add_to(Patch& patch) const {
  patch.consume(*node_);
  if (bias_node_ != nullptr) patch.consume(*bias_node_);
  Value* weights = patch.constant(weights_);
  Value* bias = bias_.is_all(0) ? nullptr : patch.constant(bias_.to_tensor(weights_.dtype(), {outputs()}));
  if (node_->is(op::MatMul)) {
    Value* product = patch.add(op::MatMul, {x_, weights});
    return bias != nullptr ? patch.add(op::Add, {product, bias}) : product;
  }
  const Attributes& attributes = node_->attributes();
  return patch.add(node_->op(), {x_, weights, bias},
                   node_->is(op::Gemm) ? attributes.with({{attr::kBeta, 1.0}}) : attributes);
}

}  // namespace cleave

// Conv, ConvTranspose, Gemm and MatMul with constant weights, seen as one thing: a linear map of channels, and a bias.
#pragma once

#include "rules/fuse/affine.h"
#include "rules/fuse/fuse.h"

namespace cleave {

class LinearLayer {
 public:
  // The layer that ends in this value. A MatMul's bias is the Add after it, and is part of the layer.
  static std::optional<LinearLayer> ending_in(const Value* value);

  const Node& node() const { return *node_; }
  // The axis of the channels in its input and its result, counted from the end.
  int64_t input_axis() const;
  int64_t output_axis() const;

  // Each throws Decline where the result would differ by more than rounding.
  void absorb_after(const Affine& affine);
  void absorb_before(const Affine& affine, Products products);

  // The layer as it now is. Consumes the old one.
  Value* add_to(Patch& patch) const;

 private:
  LinearLayer(const Node& node, const Tensor& weights);

  int64_t groups() const { return view_[0]; }
  int64_t outputs() const { return groups() * view_[outputs_first_ ? 1 : 2]; }
  void scale_weights(const ChannelVector& scale, size_t view_axis);
  ChannelVector response_to(const ChannelVector& input) const;

  const Node* node_;
  const Node* bias_node_ = nullptr;
  Value* x_;
  Tensor weights_;
  ChannelVector bias_ = 0;
  // The weights as [groups, outputs, inputs, taps], or with inputs before outputs.
  Ints view_;
  bool outputs_first_;
};

}  // namespace cleave

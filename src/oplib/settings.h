// Attributes and shapes that several operators have in common. Everything here fails on what is not valid.
#pragma once

#include "oplib/operator.h"

namespace cleave::oplib {

int64_t read_positive(const Attributes& attributes, const abi::Setting<int64_t>& key);
// `length` numbers from `least` up to a bound that keeps all arithmetic on them far from overflow.
void check_list(std::string_view name, const Ints& list, size_t length, int64_t least);

// If the node leaves the list out, it is `length` times `usual`.
Ints read_list(const Attributes& attributes, const abi::Setting<abi::Integers>& key, size_t length, int64_t least,
               int64_t usual);

kernels::Activation read_activation(const Attributes& attributes, const abi::ActivationKeys& keys);

// [batch, spatial axes..., channels], with one to three spatial axes. One is a height of 1. Of three, the first joins
// the batch.
kernels::Images as_images(const Input& input, size_t spatial_axes);

// A window placed over an input.
struct Placement {
  kernels::Window vertical;
  kernels::Window horizontal;
  Ints output_shape;
};

// The attributes of abi::window.
class SlidingWindow {
 public:
  // As in ONNX Runtime, a pool's window may overhang the whole input. By less than a stride it gives one output, and by
  // less than two it gives none.
  explicit SlidingWindow(const Attributes& attributes, bool may_overhang = false);

  const Ints& kernel_shape() const { return kernel_shape_; }
  size_t rank() const { return kernel_shape_.size(); }
  // `input_shape` has passed as_images.
  Placement place(const Ints& input_shape, int64_t output_channels) const;

 private:
  kernels::Window along(size_t axis, int64_t input_size) const;

  Ints kernel_shape_;
  Ints strides_;
  Ints dilations_;
  Ints pads_;
  bool rounds_up_;
  bool may_overhang_;
};

class Normalisation {
 public:
  Normalisation(const Attributes& attributes, const abi::NormalisationKeys& keys);

  // Reads the whole input. The result points into `storage`, which has room for two floats for each image and channel.
  kernels::ChannelAffine measure(const Invocation& call, const kernels::Images& images, float* storage) const;

 private:
  const abi::NormalisationKeys& keys_;
  int64_t groups_;
  float epsilon_;
  kernels::Activation activation_;
};

}  // namespace cleave::oplib

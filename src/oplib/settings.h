// Attributes and shapes that several operators have in common. Everything here fails on what is not valid.
#pragma once

#include "oplib/operator.h"

namespace cleave::oplib {

// An attribute that must be there.
int64_t read_positive(const Attributes& attributes, const char* name);
// `length` numbers from `least` up to a bound that keeps all arithmetic on them far from overflow.
void check_list(const char* name, const Ints& list, size_t length, int64_t least);

// From the attribute of this name, and those that end in _alpha and _beta.
kernels::Activation read_activation(const Attributes& attributes, const std::string& name);

// [batch, spatial axes..., channels], with one to three spatial axes. One is a height of 1. Of three, the first joins
// the batch.
kernels::Images as_images(const Input& input, size_t spatial_axes);

struct PackedWeights {
  const float* data = nullptr;
  const float* scales = nullptr;
};

// Weights for `channels` outputs, whose sums run over axes of the sizes `depth`. The last of those has its pairs
// packed if there are `scales`, which is null for float32. Absent weights give nulls.
PackedWeights read_packed(const Input& weights, const Input* scales, int64_t channels, const Ints& depth);

// The headroom of 16-bit weights, which the tiles need and no other kernel reads. Null for other weights.
const float* read_headroom(const Call& call, size_t index, const PackedWeights& weights, int64_t channels);

// A window placed over an input.
struct Placement {
  kernels::Window vertical;
  kernels::Window horizontal;
  Ints output_shape;
};

// "kernel_shape", "strides", "dilations", "pads" and "ceil_mode".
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

// A group normalisation, whose gain, bias and optional addend are three inputs in a row.
class Normalisation {
 public:
  // The attributes' names start with `prefix`.
  Normalisation(const Attributes& attributes, const std::string& prefix);

  // Reads the whole input. The result points into `storage`.
  kernels::ChannelAffine measure(const Call& call, size_t first_input, const kernels::Images& images,
                                 std::vector<float>& storage) const;

 private:
  int64_t groups_;
  float epsilon_;
  kernels::Activation activation_;
};

}  // namespace cleave::oplib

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

// The place of the attribute's value among `names`.
size_t read_index(const Attributes& attributes, const abi::Setting<std::string>& key,
                  std::span<const std::string_view> names);
// The same as an enumeration, which has its constants in the order of `names`.
template <class Choice>
Choice read_choice(const Attributes& attributes, const abi::Setting<std::string>& key,
                   std::span<const std::string_view> names) {
  return static_cast<Choice>(read_index(attributes, key, names));
}

kernels::Activation read_activation(const Attributes& attributes, const abi::ActivationKeys& keys);

inline Ints with_last_size(Ints shape, int64_t size) {
  shape.back() = size;
  return shape;
}

// [batch, spatial axes..., channels], with one to three spatial axes. One is a height of 1. Of three, the first joins
// the batch.
kernels::Images as_images(const Input& input, size_t spatial_axes);
// The same for any of those ranks, with all the pixels of a volume as one image.
kernels::Images as_whole_images(const Input& input);
// Volumes as images, in which each row is a plane.
kernels::Images as_rows_of_planes(const Input& input);

// The window with the number of its outputs. Fails if it does not fit the input.
kernels::Window placed(kernels::Window window, int64_t input_size);

// A window placed over an input.
struct Placement {
  // Along the first of three axes.
  kernels::Window depth;
  kernels::Window vertical;
  kernels::Window horizontal;
  Ints output_shape;
};

// The attributes of abi::window.
class SlidingWindow {
 public:
  enum Kind : uint8_t {
    // Along the first of three axes it takes each plane once.
    kPlanar,
    kAnyAxes,
    // As in ONNX Runtime, it may also overhang the whole input. By less than a stride it gives one output, and by less
    // than two it gives none.
    kPool,
  };

  explicit SlidingWindow(const Attributes& attributes, Kind kind = kPlanar);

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

#include <algorithm>

#include "kernels/scratch.h"
#include "operators/convolution/convolution.h"
#include "operators/convolution/kernel.h"
#include "oplib/epilogue.h"
#include "oplib/settings.h"
#include "oplib/weights.h"

namespace cleave::oplib {
namespace {

using abi::convolution::kNorm;

// Writes a row of channels for each image. An absent operand gives zeros.
void spread_over_images(const Input& operand, const Ints& images_shape, float* to) {
  const int64_t batch = images_shape.front();
  const int64_t channels = images_shape.back();
  if (!operand.is_present) {
    std::fill_n(to, batch * channels, 0.0F);
    return;
  }
  Ints expected(operand.shape.size() == images_shape.size() ? images_shape.size() : 1, 1);
  const bool is_shared = expected.size() == 1 || operand.shape.front() == 1;
  if (!is_shared) expected.front() = batch;
  expected.back() = channels;
  const float* from = operand.with_shape(expected);
  for (int64_t image = 0; image < batch; ++image)
    std::copy_n(from + (is_shared ? 0 : image * channels), channels, to + image * channels);
}

template <class Format>
class Convolution final : public Operator {
 public:
  explicit Convolution(const Attributes& attributes)
      : format_(attributes),
        window_(attributes),
        channels_(read_positive(attributes, abi::kChannels)),
        upsampling_(attributes.get(abi::convolution::kUpsample)),
        input_activation_(read_activation(attributes, abi::convolution::kInputActivation)),
        epilogue_(attributes) {
    if (upsampling_ != 1 && (upsampling_ != 2 || window_.rank() != 2)) fail("upsample must be 1, or 2 for two axes");
    if (attributes.get(kNorm.groups) == 0) return;
    if (window_.rank() == 3) fail("a window of three axes cannot have a normalisation");
    if (format_.measures_input()) fail("a dynamic quantiser cannot follow a normalisation");
    normalisation_.emplace(attributes, kNorm);
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const kernels::Images images = as_images(x, window_.rank());
    Ints upsampled = x.shape;
    for (size_t axis = 1; axis <= window_.rank(); ++axis) upsampled[axis] *= upsampling_;
    const Placement placement = window_.place(upsampled, channels_);
    Ints k = window_.kernel_shape();
    k.push_back(images.channels);
    kernels::Convolution work{.input = images,
                              .upsamples = upsampling_ == 2,
                              .vertical = placement.vertical,
                              .horizontal = placement.horizontal,
                              .output_channels = channels_,
                              .extensions = call.extensions(format_.may_use_tiles()),
                              .weights = format_.weights(call, channels_, k),
                              .epilogue = epilogue_.bind(call, placement.output_shape),
                              .output = call.output(placement.output_shape)};
    work.quantiser = format_.quantiser(call, x, k);
    work.epilogue.program.is_rough = Format::kAllowsRoughActivations;
    const Input scale = call.input(abi::convolution::kChannelScale, /*is_required=*/!input_activation_.is_identity());
    const kernels::Scratch affine(normalisation_ || scale.is_present ? 2 * images.batch * images.channels : 0);
    if (scale.is_present) {
      if (normalisation_ || window_.rank() == 3 || format_.measures_input())
        fail("a scale cannot go with a normalisation, a window of three axes or a dynamic quantiser");
      float* shift = affine.data() + images.batch * images.channels;
      spread_over_images(scale, x.shape, affine.data());
      spread_over_images(call.input(abi::convolution::kChannelShift), x.shape, shift);
      work.prologue = {affine.data(), shift, input_activation_};
    } else if (call.input(abi::convolution::kChannelShift).is_present) {
      fail("there is a shift, but no scale");
    } else if (normalisation_) {
      work.prologue = normalisation_->measure(call, images, affine.data());
    } else if (call.input(kNorm.gain).is_present) {
      fail("there is a normalisation's gain, but no norm_groups");
    }
    if (work.output != nullptr) call.compute_without_denormals(work, {abi::kInput, Format::kMagnitudes});
  }

 private:
  Format format_;
  SlidingWindow window_;
  int64_t channels_;
  int64_t upsampling_;
  kernels::Activation input_activation_;
  EpilogueSettings epilogue_;
  std::optional<Normalisation> normalisation_;
};

class GroupedConvolution final : public Operator {
 public:
  explicit GroupedConvolution(const Attributes& attributes)
      : window_(attributes),
        groups_(read_positive(attributes, abi::kGroups)),
        channels_(read_positive(attributes, abi::kChannels)),
        epilogue_(attributes) {
    if (channels_ % groups_ != 0) fail("channels is not a multiple of groups");
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const kernels::Images images = as_images(x, window_.rank());
    if (images.channels == 0 || images.channels % groups_ != 0) {
      x.reject("channels for " + std::to_string(groups_) + " groups");
    }
    const Placement placement = window_.place(x.shape, channels_);
    Ints k = window_.kernel_shape();
    k.push_back(images.channels / groups_);
    const int64_t columns = groups_ * kernels::round_up(channels_ / groups_, kernels::kPanel);
    const kernels::GroupedConvolution work{.input = images,
                                           .vertical = placement.vertical,
                                           .horizontal = placement.horizontal,
                                           .groups = groups_,
                                           .output_channels = channels_,
                                           .weights = float_panels(call.input(abi::kWeights.values), columns, k),
                                           .epilogue = epilogue_.bind(call, placement.output_shape),
                                           .output = call.output(placement.output_shape)};
    if (work.output != nullptr) call.compute_without_denormals(work, {abi::kInput, abi::kWeights.values});
  }

 private:
  SlidingWindow window_;
  int64_t groups_;
  int64_t channels_;
  EpilogueSettings epilogue_;
};

class DepthwiseConvolution final : public Operator {
 public:
  explicit DepthwiseConvolution(const Attributes& attributes) : window_(attributes), epilogue_(attributes) {}

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const kernels::Images images = as_images(x, window_.rank());
    const Placement placement = window_.place(x.shape, images.channels);
    Ints weights_shape = window_.kernel_shape();
    weights_shape.push_back(images.channels);
    const kernels::DepthwiseConvolution work{.input = images,
                                             .vertical = placement.vertical,
                                             .horizontal = placement.horizontal,
                                             .weights = call.input(abi::kWeights.values).with_shape(weights_shape),
                                             .epilogue = epilogue_.bind(call, placement.output_shape),
                                             .output = call.output(placement.output_shape)};
    if (work.output != nullptr) call.compute_without_denormals(work, {abi::kInput, abi::kWeights.values});
  }

 private:
  SlidingWindow window_;
  EpilogueSettings epilogue_;
};

const Registration kConvolution(abi::kConvolution, make<Convolution<FloatFormat>>);
const Registration kConvolutionInt16(abi::kConvolutionInt16, make<Convolution<Int16Format>>);
const Registration kConvolutionInt8(abi::kConvolutionInt8, make<Convolution<Int8Format>>);
const Registration kGroupedConvolution(abi::kGroupedConvolution, make<GroupedConvolution>);
const Registration kDepthwiseConvolution(abi::kDepthwiseConvolution, make<DepthwiseConvolution>);

}  // namespace
}  // namespace cleave::oplib

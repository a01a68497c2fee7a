// Convolution(x, weights, bias, residual, norm_gain, norm_bias, norm_addend)
// ConvolutionInt16(the same, scales, headroom)
// GroupedConvolution(x, weights, bias, residual)
// DepthwiseConvolution(x, weights, bias, residual)
#include <optional>

#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

constexpr size_t kFirstNormInput = 4;

kernels::Epilogue read_epilogue(const Call& call, const Ints& output_shape, const kernels::Activation& activation) {
  return {.bias = call.input(2, "the bias").with_shape({output_shape.back()}),
          .residual = call.input(3, "the residual").with_shape(output_shape),
          .activation = activation};
}

class Convolution final : public Operator {
 public:
  Convolution(const Attributes& attributes, bool is_int16)
      : is_int16_(is_int16),
        window_(attributes),
        channels_(read_positive(attributes, "channels")),
        upsampling_(attributes.integer("upsample", 1)),
        activation_(read_activation(attributes, "activation")) {
    if (upsampling_ != 1 && (upsampling_ != 2 || window_.rank() != 2)) fail("upsample must be 1, or 2 for two axes");
    if (attributes.integer("norm_groups", 0) == 0) return;
    if (window_.rank() == 3) fail("a window of three axes cannot have a normalisation");
    normalisation_.emplace(attributes, "norm_");
  }

  void run(const Call& call) const override {
    Input x = call.required_input(0, "the input");
    const kernels::Images images = as_images(x, window_.rank());
    for (size_t axis = 1; axis <= window_.rank(); ++axis) x.shape[axis] *= upsampling_;
    const Placement placement = window_.place(x.shape, channels_);
    Ints depth = window_.kernel_shape();
    depth.push_back(images.channels);
    const Input scales = call.input(7, "the scale tensor");
    const PackedWeights weights =
        read_packed(call.required_input(1, "the weight tensor"), is_int16_ ? &scales : nullptr, channels_, depth);
    kernels::Convolution work{.input = images,
                              .upsamples = upsampling_ == 2,
                              .vertical = placement.vertical,
                              .horizontal = placement.horizontal,
                              .output_channels = channels_,
                              .arithmetic = call.arithmetic(is_int16_),
                              .tiles = call.tiles(),
                              .weights = weights.data,
                              .scales = weights.scales,
                              .headroom = read_headroom(call, 8, weights, channels_),
                              .epilogue = read_epilogue(call, placement.output_shape, activation_),
                              .output = call.output(placement.output_shape)};
    std::vector<float> statistics;
    if (normalisation_) {
      work.prologue = normalisation_->measure(call, kFirstNormInput, images, statistics);
    } else if (call.input(kFirstNormInput, "the gain").is_present) {
      fail("there is a normalisation's gain, but no norm_groups");
    }
    if (work.output != nullptr) call.kernels().convolve(work, call);
  }

 private:
  bool is_int16_;
  SlidingWindow window_;
  int64_t channels_;
  int64_t upsampling_;
  kernels::Activation activation_;
  std::optional<Normalisation> normalisation_;
};

class GroupedConvolution final : public Operator {
 public:
  explicit GroupedConvolution(const Attributes& attributes)
      : window_(attributes),
        groups_(read_positive(attributes, "groups")),
        channels_(read_positive(attributes, "channels")),
        activation_(read_activation(attributes, "activation")) {
    if (channels_ % groups_ != 0) fail("channels is not a multiple of groups");
  }

  void run(const Call& call) const override {
    const Input x = call.required_input(0, "the input");
    const kernels::Images images = as_images(x, window_.rank());
    if (images.channels == 0 || images.channels % groups_ != 0) {
      x.reject("channels for " + std::to_string(groups_) + " groups");
    }
    const Placement placement = window_.place(x.shape, channels_);
    Ints depth = window_.kernel_shape();
    depth.push_back(images.channels / groups_);
    const int64_t columns = groups_ * kernels::round_up(channels_ / groups_, kernels::kPanel);
    const kernels::GroupedConvolution work{
        .input = images,
        .vertical = placement.vertical,
        .horizontal = placement.horizontal,
        .groups = groups_,
        .output_channels = channels_,
        .weights = read_packed(call.required_input(1, "the weight tensor"), nullptr, columns, depth).data,
        .epilogue = read_epilogue(call, placement.output_shape, activation_),
        .output = call.output(placement.output_shape)};
    if (work.output != nullptr) call.kernels().convolve_groups(work, call);
  }

 private:
  SlidingWindow window_;
  int64_t groups_;
  int64_t channels_;
  kernels::Activation activation_;
};

class DepthwiseConvolution final : public Operator {
 public:
  explicit DepthwiseConvolution(const Attributes& attributes)
      : window_(attributes), activation_(read_activation(attributes, "activation")) {}

  void run(const Call& call) const override {
    const Input x = call.required_input(0, "the input");
    const kernels::Images images = as_images(x, window_.rank());
    const Placement placement = window_.place(x.shape, images.channels);
    Ints weights_shape = window_.kernel_shape();
    weights_shape.push_back(images.channels);
    const kernels::DepthwiseConvolution work{
        .input = images,
        .vertical = placement.vertical,
        .horizontal = placement.horizontal,
        .weights = call.required_input(1, "the weight tensor").with_shape(weights_shape),
        .epilogue = read_epilogue(call, placement.output_shape, activation_),
        .output = call.output(placement.output_shape)};
    if (work.output != nullptr) call.kernels().convolve_depthwise(work, call);
  }

 private:
  SlidingWindow window_;
  kernels::Activation activation_;
};

}  // namespace

const OperatorSpec kConvolution{"Convolution", 2, 7, make<Convolution, false>};
const OperatorSpec kConvolutionInt16{"ConvolutionInt16", 2, 9, make<Convolution, true>, 1, 1U << 1U};
const OperatorSpec kGroupedConvolution{"GroupedConvolution", 2, 4, make<GroupedConvolution>};
const OperatorSpec kDepthwiseConvolution{"DepthwiseConvolution", 2, 4, make<DepthwiseConvolution>};

}  // namespace cleave::oplib

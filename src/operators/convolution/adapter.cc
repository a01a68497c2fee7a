#include <algorithm>

#include "kernels/scratch.h"
#include "operators/convolution/convolution.h"
#include "operators/convolution/kernel.h"
#include "operators/unfold_depth/adapter.h"
#include "oplib/epilogue.h"
#include "oplib/intermediate.h"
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

// They should fit the last cache, and have enough pixels to repay reading and transforming the weights.
int64_t planes_at_once(const kernels::Convolution& work) {
  constexpr int64_t kCachedFloats = 1 << 20;
  constexpr int64_t kFewestPixels = 2048;
  // A program finds the rows of its operands by their numbers in the whole output.
  const auto has_rows = [](const kernels::Operand& operand) { return operand.data != nullptr && operand.rows > 1; };
  if (std::ranges::any_of(work.epilogue.program.operands, has_rows)) return work.input.batch;
  const int64_t floats = std::max<int64_t>(work.input.height * work.input.width * work.input.channels, 1);
  return std::max(kCachedFloats / floats,
                  kernels::ceil_div(kFewestPixels, work.vertical.outputs * work.horizontal.outputs));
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
    if (!attributes.get(abi::unfold_depth::kWindow).empty()) {
      if (window_.rank() != 3 || format_.measures_input())
        fail("depth_window needs a window of three axes, and cannot go with a dynamic quantiser");
      depth_window_.emplace(attributes);
    }
    if (upsampling_ != 1 && (upsampling_ != 2 || window_.rank() != 2)) fail("upsample must be 1, or 2 for two axes");
    if (attributes.get(kNorm.groups) == 0) return;
    if (window_.rank() == 3) fail("a window of three axes cannot have a normalisation");
    if (format_.measures_input()) fail("a dynamic quantiser cannot follow a normalisation");
    normalisation_.emplace(attributes, kNorm);
  }

  void run(const Invocation& call) const override {
    Input x = call.input(abi::kInput);
    if (depth_window_) x.shape = depth_window_->unfolded_shape(x);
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
    if (work.output == nullptr) return;
    const kernels::DenormalScope scope(call.denormals_beside({abi::kInput, Format::kMagnitudes}));
    depth_window_ ? convolve_volumes(call, work) : call.compute(work);
  }

  bool streams_its_constants() const override { return true; }

 private:
  // `whole` has the sizes of the unfolded input, of which only a few planes exist at a time.
  void convolve_volumes(const Invocation& call, const kernels::Convolution& whole) const {
    const int64_t planes = whole.input.batch;
    const int64_t parts = kernels::ceil_div(planes, planes_at_once(whole));
    const Intermediate unfolded(
        call, {kernels::ceil_div(planes, parts), whole.input.height, whole.input.width, whole.input.channels});
    kernels::DepthUnfolding unfolding = depth_window_->work_on(call.input(abi::kInput));
    unfolding.output = unfolded.data();
    for (int64_t part = 0; part < parts; ++part) {
      unfolding.planes = kernels::part_of(planes, parts, part);
      if (unfolded.as_input().count() > 0) call.compute(unfolding);
      const int64_t offset = unfolding.planes.begin * whole.vertical.outputs * whole.horizontal.outputs * channels_;
      kernels::Convolution work = whole;
      work.input.data = unfolded.data();
      work.input.batch = unfolding.planes.size();
      work.output += offset;
      if (work.epilogue.residual != nullptr) work.epilogue.residual += offset;
      call.compute(work);
    }
  }

  Format format_;
  SlidingWindow window_;
  int64_t channels_;
  int64_t upsampling_;
  kernels::Activation input_activation_;
  EpilogueSettings epilogue_;
  std::optional<Normalisation> normalisation_;
  std::optional<DepthWindow> depth_window_;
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
  explicit DepthwiseConvolution(const Attributes& attributes)
      : window_(attributes, SlidingWindow::kAnyAxes), epilogue_(attributes) {}

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const kernels::Images images = as_images(x, window_.rank());
    const Placement placement = window_.place(x.shape, images.channels);
    Ints weights_shape = window_.kernel_shape();
    weights_shape.push_back(images.channels);
    const kernels::DepthwiseConvolution work{.input = images,
                                             .volumes = x.shape[0],
                                             .planes = window_.rank() == 3 ? x.shape[1] : 1,
                                             .depth = placement.depth,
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

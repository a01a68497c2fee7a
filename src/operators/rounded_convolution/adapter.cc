#include "operators/rounded_convolution/rounded_convolution.h"
#include "oplib/epilogue.h"
#include "oplib/settings.h"
#include "oplib/weights.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::rounded;

Ints with_one_channel(Ints shape) {
  shape.back() = 1;
  return shape;
}

template <bool kReadsBytes, bool kWritesBytes>
class RoundedConvolution final : public Operator {
 public:
  explicit RoundedConvolution(const Attributes& attributes)
      : format_(attributes),
        window_(attributes),
        channels_(read_positive(attributes, abi::kChannels)),
        epilogue_(attributes) {
    const std::string quantiser = attributes.get(abi::int8::kQuantiser);
    if (quantiser != abi::int8::kRotatedPixels && (kReadsBytes || quantiser != abi::int8::kRotatedRows))
      fail("quantiser is \"" + quantiser + "\", which does not go with rounded pixels");
    if (!kWritesBytes) return;
    output_rotation_ = read_rotation(attributes, stored::kOutputRotation);
    check_rounded_channels(channels_, output_rotation_);
    outputs_floats_ = attributes.get(stored::kOutputFloats);
  }

  void run(const Invocation& call) const override {
    const Input x = kReadsBytes ? Input{call.input(stored::kInputBytes)} : call.input(abi::kInput);
    const kernels::Images images = as_images(x, window_.rank());
    const Placement placement = window_.place(x.shape, channels_);
    Ints k = window_.kernel_shape();
    k.push_back(images.channels);
    kernels::Convolution work{.input = images,
                              .vertical = placement.vertical,
                              .horizontal = placement.horizontal,
                              .output_channels = channels_,
                              .extensions = call.extensions(Int8Format::may_use_tiles()),
                              .weights = Int8Format::weights(call, channels_, k),
                              .epilogue = epilogue_.bind(call, placement.output_shape)};
    work.quantiser = format_.quantiser(call, x, k);
    if (kReadsBytes) {
      const Input scales = call.input(stored::kInputScales, /*is_required=*/true);
      work.rounded_input = {call.input(stored::kInputBytes).data, scales.with_shape(with_one_channel(x.shape))};
    }
    if (kWritesBytes) {
      bind_rounded_output(call, placement.output_shape, work);
    } else {
      // Before a rounding, the rough activations would move too many bytes.
      work.epilogue.program.is_rough = Int8Format::kAllowsRoughActivations;
      work.output = call.output(placement.output_shape);
    }
    if (work.output == nullptr && work.rounded.bytes == nullptr) return;
    call.compute_without_denormals(work, {kReadsBytes ? stored::kInputScales : abi::kInput, Int8Format::kMagnitudes});
  }

 private:
  void bind_rounded_output(const Invocation& call, const Ints& shape, kernels::Convolution& work) const {
    const auto by_channel = [&](const abi::PortOf<float>& port) {
      return call.input(port, /*is_required=*/true).with_shape({channels_});
    };
    work.rounded = {.quantiser = {.rotation = output_rotation_,
                                  .centre = by_channel(stored::kOutputCentre),
                                  .smoothing = by_channel(stored::kOutputSmoothing),
                                  .period = channels_},
                    .bytes = call.output(shape, stored::kBytes),
                    .scales = call.output(with_one_channel(shape), stored::kScales)};
    if (outputs_floats_) work.output = call.output(shape, stored::kFloats);
  }

  Int8Format format_;
  SlidingWindow window_;
  int64_t channels_;
  EpilogueSettings epilogue_;
  int64_t output_rotation_ = 0;
  bool outputs_floats_ = false;
};

const Registration kToBytes(abi::kConvolutionToBytes, make<RoundedConvolution<false, true>>);
const Registration kFromBytes(abi::kConvolutionFromBytes, make<RoundedConvolution<true, false>>);
const Registration kBetweenBytes(abi::kConvolutionBetweenBytes, make<RoundedConvolution<true, true>>);

}  // namespace
}  // namespace cleave::oplib

#include "operators/separable/kernel.h"
#include "operators/separable/separable.h"
#include "oplib/epilogue.h"
#include "oplib/settings.h"
#include "oplib/weights.h"

namespace cleave::oplib {
namespace {

namespace separable = abi::separable;

class SeparableConvolution final : public Operator {
 public:
  explicit SeparableConvolution(const Attributes& attributes)
      : window_(attributes),
        expansion_(attributes, separable::kExpansion),
        depthwise_(attributes, separable::kDepthwise),
        projection_(attributes, separable::kProjection),
        projected_(attributes.get(separable::kProjected)),
        gives_mean_(attributes.get(separable::kOutputMean)),
        may_use_tiles_(attributes.get(abi::kTiles)) {
    check_list(separable::kProjected.name, {projected_}, 1, 0);
    if (window_.rank() == 3) fail("the window must have one or two axes");
    if (gives_mean_ && projected_ > 0) fail("there cannot be both a projection and a mean");
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const kernels::Images images = as_images(x, window_.rank());
    const Input taps = call.input(separable::kDepthwise.weights);
    const bool expands = call.input(separable::kExpansion.weights).is_present;
    const int64_t channels = expands && !taps.shape.empty() ? taps.shape.back() : images.channels;
    if (images.channels == 0 || channels == 0) fail("there are no channels");
    Ints taps_shape = window_.kernel_shape();
    taps_shape.push_back(channels);
    const Placement placement = window_.place(x.shape, projected_ > 0 ? projected_ : channels);
    kernels::SeparableConvolution work{
        .input = images,
        .channels = channels,
        .vertical = placement.vertical,
        .horizontal = placement.horizontal,
        .weights = taps.with_shape(taps_shape),
        .epilogue = depthwise_.epilogue(call, with_last_size(placement.output_shape, channels)),
        .projected_channels = projected_,
        .extensions = call.extensions(may_use_tiles_)};
    if (expands)
      work.expansion = expansion_.pointwise(call, images.channels, with_last_size(Ints(x.shape.size(), 1), channels));
    const Input residual = call.input(abi::epilogue::kResidual);
    if (projected_ > 0) {
      work.projection = projection_.pointwise(call, channels, placement.output_shape);
      work.projection.epilogue.residual = residual.with_shape(placement.output_shape);
    } else if (residual.is_present || call.input(separable::kProjection.weights).is_present) {
      fail("there are inputs for a projection, but no projected_channels");
    }
    work.output = call.output(placement.output_shape);
    if (gives_mean_) {
      Ints shape(x.shape.size(), 1);
      shape.front() = images.batch;
      shape.back() = channels;
      work.mean = call.output(shape, separable::kMean);
    }
    if (work.output != nullptr)
      call.compute_without_denormals(work, {abi::kInput, separable::kExpansion.weights, separable::kDepthwise.weights,
                                            separable::kProjection.weights});
  }

  bool streams_its_constants() const override { return true; }

 private:
  class Stage {
   public:
    Stage(const Attributes& attributes, const separable::Stage& keys)
        : keys_(keys), settings_(read_steps(attributes, keys)), survey_(survey_of(attributes, keys.weights)) {}

    // Its operands must broadcast to `shape`.
    kernels::Epilogue epilogue(const Invocation& call, const Ints& shape) const {
      kernels::Epilogue bound{.bias = call.input(keys_.bias).with_shape({shape.back()})};
      settings_.complete(bound, call, shape);
      return bound;
    }

    kernels::SeparableConvolution::Pointwise pointwise(const Invocation& call, int64_t inputs,
                                                       const Ints& shape) const {
      const Ints k = with_last_size(Ints(shape.size() - 1, 1), inputs);
      const float* panels = float_panels(call.input(keys_.weights, /*is_required=*/true), shape.back(), k);
      const kernels::Epilogue bound = epilogue(call, shape);
      for (const kernels::Operand& operand : bound.program.operands) {
        if (operand.rows != 1 && operand.rows != product(with_last_size(shape, 1)))
          fail("an operand of " + std::string(keys_.program.name) +
               " must vary with every axis of the images, or with none");
      }
      return {.weights = {.panels = as_bytes(panels), .survey = survey_.get()}, .epilogue = bound};
    }

   private:
    static abi::Program read_steps(const Attributes& attributes, const separable::Stage& keys) {
      if (attributes.get(keys.program).empty()) return {abi::Step{}};
      return read_program(attributes, keys.program, keys.parameters);
    }

    const separable::Stage& keys_;
    EpilogueSettings settings_;
    std::unique_ptr<kernels::WeightSurvey> survey_;
  };

  SlidingWindow window_;
  Stage expansion_;
  Stage depthwise_;
  Stage projection_;
  int64_t projected_;
  bool gives_mean_;
  bool may_use_tiles_;
};

const Registration kSeparableConvolution(abi::kSeparableConvolution, make<SeparableConvolution>);

}  // namespace
}  // namespace cleave::oplib

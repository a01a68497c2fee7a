// The adapter of a Linear, over a class that reads its weights: see oplib/weights.h.
#pragma once

#include "kernels/scratch.h"
#include "operators/layer_norm/kernel.h"
#include "operators/linear/linear.h"
#include "oplib/epilogue.h"
#include "oplib/settings.h"
#include "oplib/weights.h"

namespace cleave::oplib {

template <class Format>
class Linear final : public Operator {
 public:
  explicit Linear(const Attributes& attributes)
      : format_(attributes),
        columns_(read_positive(attributes, abi::kChannels)),
        epilogue_(attributes),
        norm_{.centres = attributes.get(abi::linear::kNormCentre),
              .epsilon = attributes.get(abi::linear::kNormEpsilon)} {}

  void run(const Invocation& call) const override {
    Input x = call.input(abi::kInput);
    if (x.shape.empty() || x.shape.back() == 0) x.reject("a last axis that is not empty");
    const Ints k{x.shape.back()};
    Ints output_shape = x.shape;
    output_shape.back() = columns_;

    int64_t rows = 1;
    for (size_t axis = 0; axis + 1 < x.shape.size(); ++axis) rows *= x.shape[axis];

    const float* gain = call.input(abi::linear::kNormGain).with_shape(k);
    const kernels::Scratch normalised(gain != nullptr ? rows * k.back() : 0);
    if (gain != nullptr && rows > 0) {
      kernels::RowNormalisation norm = norm_;
      norm.rows = rows;
      norm.columns = k.back();
      norm.input = x.data;
      norm.gain.data = gain;
      norm.bias.data = call.input(abi::linear::kNormBias).with_shape(k);
      x.data = norm.output = normalised.data();
      call.compute(norm);
    }

    kernels::Linear work{.rows = rows,
                         .k = k.back(),
                         .columns = columns_,
                         .extensions = call.extensions(format_.may_use_tiles()),
                         .input = x.data,
                         .weights = format_.weights(call, columns_, k),
                         .gate = format_.gate(call, columns_, k),
                         .gate_bias = call.input(abi::kGateBias).with_shape({columns_})};
    work.quantiser = format_.quantiser(call, x, k);
    if (work.is_gated()) {
      epilogue_.bind_gated(call, output_shape, work);
    } else if (work.gate_bias != nullptr) {
      fail("the gate has a bias and no weights");
    } else {
      work.epilogue = epilogue_.bind(call, output_shape);
    }
    work.epilogue.program.is_rough = work.gate_activation.is_rough = Format::kAllowsRoughActivations;
    work.output = call.output(output_shape);
    if (work.output != nullptr)
      call.compute_without_denormals(work, {abi::kInput, Format::kMagnitudes, Format::kGateMagnitudes});
  }

  bool streams_its_constants() const override { return true; }

 private:
  Format format_;
  int64_t columns_;
  EpilogueSettings epilogue_;
  kernels::RowNormalisation norm_;
};

}  // namespace cleave::oplib

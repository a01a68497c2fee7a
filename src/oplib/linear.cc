// Linear(x, weights, bias, residual, gate_weights, gate_bias)
// LinearInt16(the same, gate_scales, scales, headroom, gate_headroom)
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class Linear final : public Operator {
 public:
  Linear(const Attributes& attributes, bool is_int16)
      : is_int16_(is_int16),
        columns_(read_positive(attributes, "channels")),
        activation_(read_activation(attributes, "activation")) {}

  void run(const Call& call) const override {
    const Input x = call.required_input(0, "the input");
    if (x.shape.empty() || x.shape.back() == 0) x.reject("a last axis that is not empty");
    Ints output_shape = x.shape;
    output_shape.back() = columns_;
    const auto read_weights = [&](const Input& weights, const Input& scales) {
      return read_packed(weights, is_int16_ ? &scales : nullptr, columns_, {x.shape.back()});
    };
    const PackedWeights weights =
        read_weights(call.required_input(1, "the weight tensor"), call.input(7, "the scale tensor"));
    const PackedWeights gate =
        read_weights(call.input(4, "the gate's weight tensor"), call.input(6, "the gate's scale tensor"));

    kernels::Linear work{.rows = 1,
                         .depth = x.shape.back(),
                         .columns = columns_,
                         .arithmetic = call.arithmetic(is_int16_),
                         .tiles = call.tiles(),
                         .input = x.data,
                         .weights = weights.data,
                         .scales = weights.scales,
                         .headroom = read_headroom(call, 8, weights, columns_),
                         .gate_weights = gate.data,
                         .gate_scales = gate.scales,
                         .gate_headroom = read_headroom(call, 9, gate, columns_),
                         .gate_bias = call.input(5, "the gate's bias").with_shape({columns_}),
                         .epilogue = {.bias = call.input(2, "the bias").with_shape({columns_}),
                                      .residual = call.input(3, "the residual").with_shape(output_shape),
                                      .activation = activation_},
                         .output = call.output(output_shape)};
    if (work.gate_bias != nullptr && work.gate_weights == nullptr) fail("the gate has a bias and no weights");
    if (work.output == nullptr) return;
    for (size_t axis = 0; axis + 1 < x.shape.size(); ++axis) work.rows *= x.shape[axis];
    call.kernels().linear(work, call);
  }

 private:
  bool is_int16_;
  int64_t columns_;
  kernels::Activation activation_;
};

}  // namespace

const OperatorSpec kLinear{"Linear", 2, 6, make<Linear, false>};
const OperatorSpec kLinearInt16{"LinearInt16", 2, 10, make<Linear, true>, 1, 1U << 1U | 1U << 4U};

}  // namespace cleave::oplib

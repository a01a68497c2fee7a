// Linear(x, weights, bias, residual, gate_weights, gate_bias)
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class Linear final : public Operator {
 public:
  explicit Linear(const Attributes& attributes)
      : columns_(read_positive(attributes, "channels")), activation_(read_activation(attributes, "activation")) {}

  void run(const Call& call) const override {
    const Input x = call.required_input(0, "the input");
    if (x.shape.empty() || x.shape.back() == 0) x.reject("a last axis that is not empty");
    Ints output_shape = x.shape;
    output_shape.back() = columns_;
    const Ints packed_shape{kernels::ceil_div(columns_, kernels::kPanel), x.shape.back(), kernels::kPanel};

    kernels::Linear work{.rows = 1,
                         .depth = x.shape.back(),
                         .columns = columns_,
                         .input = x.data,
                         .weights = call.required_input(1, "the weight tensor").with_shape(packed_shape),
                         .gate_weights = call.input(4, "the gate's weight tensor").with_shape(packed_shape),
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
  int64_t columns_;
  kernels::Activation activation_;
};

}  // namespace

const OperatorSpec kLinear{"Linear", 2, 6, make<Linear>};

}  // namespace cleave::oplib

// LayerNorm(x, gain, bias, residual)
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class LayerNorm final : public Operator {
 public:
  explicit LayerNorm(const Attributes& attributes)
      : epsilon_(attributes.real("epsilon", 0)),
        centres_(attributes.integer("centre", 1) != 0),
        gives_sum_(attributes.integer("output_sum", 0) != 0) {}

  void run(const Call& call) const override {
    const Input x = call.required_input(0, "the input");
    if (x.shape.empty()) x.reject("at least one axis");
    kernels::RowNormalisation work{.rows = 1,
                                   .columns = x.shape.back(),
                                   .centres = centres_,
                                   .epsilon = epsilon_,
                                   .input = x.data,
                                   .gain = call.required_input(1, "the gain").with_shape({x.shape.back()}),
                                   .bias = call.input(2, "the bias").with_shape({x.shape.back()})};
    work.residual =
        (gives_sum_ ? call.required_input(3, "the residual") : call.input(3, "the residual")).with_shape(x.shape);
    work.output = call.output(x.shape);
    if (gives_sum_) work.sum = call.output(x.shape, 1);
    if (work.output == nullptr) return;
    for (size_t axis = 0; axis + 1 < x.shape.size(); ++axis) work.rows *= x.shape[axis];
    call.kernels().normalise_rows(work, call);
  }

 private:
  float epsilon_;
  bool centres_;
  bool gives_sum_;
};

}  // namespace

const OperatorSpec kLayerNorm{"LayerNorm", 2, 4, make<LayerNorm>, 2};

}  // namespace cleave::oplib

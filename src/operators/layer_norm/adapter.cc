#include "operators/layer_norm/kernel.h"
#include "operators/layer_norm/layer_norm.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::layer_norm;

// [columns], or [batch or 1, 1, ..., columns] with the input's rank.
kernels::Operand as_rows(const Input& vector, const Ints& shape) {
  kernels::Operand operand{.columns = shape.back()};
  Ints expected(vector.shape.size() == shape.size() ? shape.size() : 1, 1);
  if (expected.size() > 1 && vector.shape.front() != 1) {
    expected.front() = operand.rows = shape.front();
    for (size_t axis = 1; axis + 1 < shape.size(); ++axis) operand.repeats *= shape[axis];
  }
  expected.back() = shape.back();
  operand.data = vector.with_shape(expected);
  return operand;
}

class LayerNorm final : public Operator {
 public:
  explicit LayerNorm(const Attributes& attributes)
      : epsilon_(attributes.get(stored::kEpsilon)),
        centres_(attributes.get(stored::kCentre)),
        gives_sum_(attributes.get(stored::kOutputSum)) {}

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (x.shape.empty()) x.reject("at least one axis");
    kernels::RowNormalisation work{.rows = 1,
                                   .columns = x.shape.back(),
                                   .centres = centres_,
                                   .epsilon = epsilon_,
                                   .input = x.data,
                                   .gain = as_rows(call.input(stored::kGain), x.shape),
                                   .bias = as_rows(call.input(stored::kBias), x.shape)};
    work.residual = call.input(stored::kResidual, /*is_required=*/gives_sum_).with_shape(x.shape);
    work.output = call.output(x.shape);
    if (gives_sum_) work.sum = call.output(x.shape, stored::kSum);
    if (work.output == nullptr) return;
    for (size_t axis = 0; axis + 1 < x.shape.size(); ++axis) work.rows *= x.shape[axis];
    call.compute(work);
  }

 private:
  float epsilon_;
  bool centres_;
  bool gives_sum_;
};

const Registration kLayerNorm(abi::kLayerNorm, make<LayerNorm>);

}  // namespace
}  // namespace cleave::oplib

#include "operators/linear/linear.h"
#include "oplib/epilogue.h"
#include "oplib/settings.h"
#include "oplib/weights.h"

namespace cleave::oplib {
namespace {

template <class Format>
class Linear final : public Operator {
 public:
  explicit Linear(const Attributes& attributes)
      : format_(attributes), columns_(read_positive(attributes, abi::kChannels)), epilogue_(attributes) {}

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (x.shape.empty() || x.shape.back() == 0) x.reject("a last axis that is not empty");
    const Ints k{x.shape.back()};
    Ints output_shape = x.shape;
    output_shape.back() = columns_;

    kernels::Linear work{.rows = 1,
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
    if (work.output == nullptr) return;
    for (size_t axis = 0; axis + 1 < x.shape.size(); ++axis) work.rows *= x.shape[axis];
    call.compute(work);
  }

 private:
  Format format_;
  int64_t columns_;
  EpilogueSettings epilogue_;
};

const Registration kLinear(abi::kLinear, make<Linear<FloatFormat>>);
const Registration kLinearInt16(abi::kLinearInt16, make<Linear<Int16Format>>);
const Registration kLinearInt8(abi::kLinearInt8, make<Linear<Int8Format>>);
const Registration kLinearInt4(abi::kLinearInt4, make<Linear<Int4Format>>);

}  // namespace
}  // namespace cleave::oplib

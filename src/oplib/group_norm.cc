// GroupNorm(x, gain, bias, addend)
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class GroupNorm final : public Operator {
 public:
  explicit GroupNorm(const Attributes& attributes) : normalisation_(attributes, "") {}

  void run(const Call& call) const override {
    const Input x = call.required_input(0, "the input");
    if (x.shape.size() != 3 && x.shape.size() != 4) x.reject("rank 3 or 4");
    const kernels::Images images = as_images(x, x.shape.size() - 2);
    std::vector<float> statistics;
    const kernels::ChannelScaling work{
        .input = images, .affine = normalisation_.measure(call, 1, images, statistics), .output = call.output(x.shape)};
    if (work.output != nullptr) call.kernels().scale_channels(work, call);
  }

 private:
  Normalisation normalisation_;
};

}  // namespace

const OperatorSpec kGroupNorm{"GroupNorm", 3, 4, make<GroupNorm>};

}  // namespace cleave::oplib

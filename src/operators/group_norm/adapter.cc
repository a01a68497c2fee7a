#include "kernels/scratch.h"
#include "operators/group_norm/group_norm.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class GroupNorm final : public Operator {
 public:
  explicit GroupNorm(const Attributes& attributes) : normalisation_(attributes, abi::group_norm::kNorm) {}

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const kernels::Images images = as_whole_images(x);
    const kernels::Scratch statistics(2 * images.batch * images.channels);
    const kernels::ChannelScaling work{.input = images,
                                       .affine = normalisation_.measure(call, images, statistics.data()),
                                       .output = call.output(x.shape)};
    if (work.output != nullptr) call.compute(work);
  }

 private:
  Normalisation normalisation_;
};

const Registration kGroupNorm(abi::kGroupNorm, make<GroupNorm>);

}  // namespace
}  // namespace cleave::oplib

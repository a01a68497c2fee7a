#include "operators/partial_rotary/partial_rotary.h"
#include "operators/rotary/kernel.h"
#include "oplib/heads.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

namespace partial = abi::partial_rotary;

class PartialRotary final : public Operator {
 public:
  explicit PartialRotary(const Attributes& attributes)
      : size_(read_positive(attributes, abi::kHeadSize)),
        offset_(attributes.get(partial::kOffset)),
        is_interleaved_(attributes.get(partial::kInterleaved)),
        transposes_(attributes.get(partial::kTransposes)) {
    check_list("head_size and offset", {size_, offset_}, 2, 0);
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (x.shape.size() != 4 || x.shape[3] < offset_ + size_)
      x.reject("rank 4, with a last size of at least " + std::to_string(offset_ + size_));
    const Input cos = call.input(abi::rotary::kCos);
    if (cos.shape.size() != 4 || cos.shape[3] == 0 || cos.shape[3] % 2 != 0 || cos.shape[3] >= size_)
      cos.reject("rank 4, with an even last size below " + std::to_string(size_));
    Ints rotated = with_last_size(x.shape, cos.shape[3]);
    if (transposes_) std::swap(rotated[1], rotated[2]);

    const BroadcastHeads layout(rotated);
    kernels::Heads input = BroadcastHeads::dense(x, /*heads_first=*/layout.heads_first() != transposes_);
    const kernels::Heads cosines = layout.view(cos);
    const kernels::Heads sines = layout.view(call.input(abi::rotary::kSin));
    float* output = call.output(with_last_size(rotated, size_));
    if (output == nullptr) return;
    input.data += offset_;
    call.compute(kernels::Rotation{.batch = rotated[0],
                                   .heads = layout.heads(),
                                   .tokens = layout.tokens(),
                                   .head_size = size_,
                                   .unrotated = size_ - rotated[3],
                                   .input = input,
                                   .cos = cosines,
                                   .sin = sines,
                                   .is_interleaved = is_interleaved_,
                                   .heads_first = layout.heads_first(),
                                   .output = output});
  }

 private:
  int64_t size_;
  int64_t offset_;
  bool is_interleaved_;
  bool transposes_;
};

const Registration kPartialRotary(abi::kPartialRotary, make<PartialRotary>);

}  // namespace
}  // namespace cleave::oplib

#include <algorithm>

#include "operators/pixel_shuffle/kernel.h"
#include "operators/pixel_shuffle/pixel_shuffle.h"
#include "oplib/epilogue.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class PixelShuffle final : public Operator {
 public:
  explicit PixelShuffle(const Attributes& attributes)
      : factors_(attributes.get(abi::pixel_shuffle::kFactors)),
        crops_(read_list(attributes, abi::pixel_shuffle::kCrops, 2 * factors_.size(), 0, 0)),
        epilogue_(attributes) {
    check_list("factors", factors_, std::clamp<size_t>(factors_.size(), 1, 3), 1);
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const size_t rank = factors_.size();
    kernels::PixelShuffle work{.input = as_images(x, rank)};
    if (rank == 3) work.planes = x.shape[1];
    const std::array axes{&work.depth, &work.vertical, &work.horizontal};
    Ints shape = x.shape;
    for (size_t axis = 0; axis < rank; ++axis) {
      if (shape.back() % factors_[axis] != 0) x.reject("channels for blocks of " + to_string(factors_));
      shape.back() /= factors_[axis];
      shape[axis + 1] = shape[axis + 1] * factors_[axis] - crops_[axis] - crops_[rank + axis];
      if (shape[axis + 1] < 0) x.reject("more pixels than are cropped");
      *axes[3 - rank + axis] = {factors_[axis], crops_[axis], shape[axis + 1]};
    }
    work.epilogue = epilogue_.bind(call, shape);
    work.output = call.output(shape);
    if (work.output != nullptr) call.compute(work);
  }

 private:
  Ints factors_;
  Ints crops_;
  EpilogueSettings epilogue_;
};

const Registration kPixelShuffle(abi::kPixelShuffle, make<PixelShuffle>);

}  // namespace
}  // namespace cleave::oplib

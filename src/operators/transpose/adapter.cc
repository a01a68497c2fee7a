#include <algorithm>
#include <numeric>

#include "operators/transpose/kernel.h"
#include "operators/transpose/transpose.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

using abi::transpose::kMostAxes;

class Transpose final : public Operator {
 public:
  explicit Transpose(const Attributes& attributes) : perm_(attributes.get(abi::transpose::kPerm)) {
    Ints axes(std::min<size_t>(perm_.size(), kMostAxes));
    std::iota(axes.begin(), axes.end(), 0);
    if (!std::ranges::is_permutation(perm_, axes))
      fail("perm is " + to_string(perm_) + ", expected a permutation of at most " + std::to_string(kMostAxes) +
           " axes");
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (x.shape.size() != perm_.size()) x.reject("rank " + std::to_string(perm_.size()));
    Ints shape;
    for (const int64_t axis : perm_) shape.push_back(x.shape[axis]);
    float* output = call.output(shape);
    if (output == nullptr) return;

    // Neighbours that stay together become one axis.
    std::array<kernels::Transposition::Axis, kMostAxes> axes;
    size_t count = 0;
    for (size_t place = 0; place < perm_.size(); ++place) {
      if (shape[place] == 1) continue;
      kernels::Transposition::Axis axis{shape[place], stride_of(x.shape, perm_[place]), stride_of(shape, place)};
      if (count > 0 && axes[count - 1].input_stride == axis.size * axis.input_stride) axis.size *= axes[--count].size;
      axes[count++] = axis;
    }
    call.compute(kernels::Transposition{std::span(axes).first(std::max<size_t>(count, 1)), x.data, output});
  }

 private:
  static int64_t stride_of(const Ints& shape, size_t axis) {
    return std::reduce(shape.begin() + axis + 1, shape.end(), int64_t{1}, std::multiplies());
  }

  Ints perm_;
};

const Registration kTranspose(abi::kTranspose, make<Transpose>);

}  // namespace
}  // namespace cleave::oplib

// Each float is a load and a store, which no instruction set does much better. So there is no kernel beside this.
#include <algorithm>
#include <numeric>

#include "kernels/scratch.h"
#include "operators/gather/gather.h"
#include "oplib/operator.h"

namespace cleave::oplib {
namespace {

class Gather final : public Operator {
 public:
  explicit Gather(const Attributes& attributes) : axis_(attributes.get(abi::gather::kAxis)) {
    if (axis_ < 0) fail("axis is " + std::to_string(axis_) + ", expected one that is counted from the first");
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const InputOf<int64_t> indices = call.input(abi::gather::kIndices);
    if (axis_ >= std::ssize(x.shape)) x.reject("more than " + std::to_string(axis_) + " axes");
    AnyInput result{.name = "the output", .shape = x.shape};
    result.shape.insert(result.shape.erase(result.shape.begin() + axis_), indices.shape.begin(), indices.shape.end());
    result.check_volume();
    float* output = call.output(result.shape);
    if (output == nullptr) return;

    const int64_t size = x.shape[axis_];
    const int64_t run = product(Ints(x.shape.begin() + axis_ + 1, x.shape.end()));
    // Where each float of a row of the output lies in a row of the input.
    const int64_t columns = indices.count() * run;
    const kernels::ScratchOf<int64_t> places(columns);
    for (int64_t i = 0, count = indices.count(); i < count; ++i) {
      const int64_t index = indices.data[i];
      if (index < -size || index >= size)
        fail("an index is " + std::to_string(index) + ", and the axis has only " + std::to_string(size) + " entries");
      std::iota(places.data() + i * run, places.data() + (i + 1) * run, (index < 0 ? index + size : index) * run);
    }
    call.threads().for_ranges(result.count() / columns, columns, [&](kernels::Range rows) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const float* from = x.data + row * size * run;
        std::transform(places.data(), places.data() + columns, output + row * columns,
                       [from](int64_t place) { return from[place]; });
      }
    });
  }

 private:
  int64_t axis_;
};

const Registration kGather(abi::kGather, make<Gather>);

}  // namespace
}  // namespace cleave::oplib

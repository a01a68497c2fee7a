#include <algorithm>

#include "operators/elementwise/kernel.h"
#include "oplib/epilogue.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::elementwise;
using kernels::AxisSet;

// Joins neighbouring axes that every value treats alike, and drops those of size 1, so that rows are as long as they
// can be.
void merge_axes(kernels::ElementwiseProgram& work) {
  kernels::ElementwiseProgram merged = work;
  merged.sizes.fill(1);
  merged.axes.fill(0);
  merged.reduced = 0;
  int64_t place = stored::kMostAxes;
  int64_t previous = -1;
  for (int64_t axis = stored::kMostAxes - 1; axis >= 0; --axis) {
    if (work.sizes[axis] == 1) continue;
    const auto treats_alike = [&](AxisSet set) { return (set >> axis & 1U) == (set >> previous & 1U); };
    if (previous < 0 || !treats_alike(work.reduced) || !std::ranges::all_of(work.axes, treats_alike)) --place;
    previous = axis;
    merged.sizes[place] *= work.sizes[axis];
    merged.reduced |= (work.reduced >> axis & 1U) << place;
    for (size_t value = 0; value < work.axes.size(); ++value)
      merged.axes[value] |= (work.axes[value] >> axis & 1U) << place;
  }
  work = merged;
}

class Elementwise final : public Operator {
 public:
  explicit Elementwise(const Attributes& attributes)
      : instructions_(kernels::allocate_registers(read_program(attributes))) {
    const Ints axes = attributes.get(stored::kAxes);
    for (const int64_t axis : axes) {
      if (axis >= 0 || axis < -stored::kMostAxes) fail("axes is " + to_string(axes) + ", expected them from the end");
      reduced_ |= 1U << (stored::kMostAxes + axis);
    }
    if (axes.empty() && std::ranges::any_of(instructions_, &abi::Step::reduces)) fail("a reduction needs axes");
  }

  void run(const Invocation& call) const override {
    kernels::ElementwiseProgram work{.instructions = instructions_, .reduced = reduced_};
    work.sizes.fill(1);
    size_t rank = 0;
    for (int64_t value = 0; value < abi::kFirstStep; ++value) {
      if (std::ranges::none_of(instructions_, [&](const abi::Step& step) { return step.reads(value); })) continue;
      const Input input = call.input(stored::kOperands[value], /*is_required=*/true);
      work.inputs[value] = input.data;
      work.axes[value] = broadcast_into(input, work.sizes);
      rank = std::max(rank, input.shape.size());
    }
    AnyInput{.name = "the broadcast input", .shape = {work.sizes.begin(), work.sizes.end()}}.check_volume();
    for (const kernels::Instruction& step : instructions_) {
      const auto axes_of = [&](int64_t value) { return value == abi::kAlpha ? 0 : work.axes[value]; };
      const AxisSet axes = axes_of(step.first) | (step.is_binary() ? axes_of(step.second) : 0);
      work.axes[step.value] = step.reduces() ? axes & ~reduced_ : axes;
    }

    Ints shape;
    shape.reserve(rank);
    for (size_t axis = stored::kMostAxes - rank; axis < stored::kMostAxes; ++axis)
      shape.push_back((work.axes[instructions_.back().value] >> axis & 1U) != 0 ? work.sizes[axis] : 1);
    work.output = call.output(shape);
    if (work.output == nullptr) return;
    merge_axes(work);
    call.compute(work);
  }

 private:
  // Returns the axes along which the input has the whole size.
  static AxisSet broadcast_into(const Input& input, kernels::AxisSizes& sizes) {
    if (input.shape.size() > sizes.size()) input.reject("at most " + std::to_string(sizes.size()) + " axes");
    AxisSet axes = 0;
    size_t axis = sizes.size() - input.shape.size();
    for (const int64_t size : input.shape) {
      if (size != 1 && sizes[axis] != 1 && sizes[axis] != size) input.reject("a shape that broadcasts with the others");
      if (size != 1) {
        sizes[axis] = size;
        axes |= 1U << axis;
      }
      ++axis;
    }
    return axes;
  }

  std::vector<kernels::Instruction> instructions_;
  AxisSet reduced_ = 0;
};

const Registration kElementwise(abi::kElementwise, make<Elementwise>);

}  // namespace
}  // namespace cleave::oplib

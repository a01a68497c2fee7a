#include <algorithm>

#include "operators/pad/kernel.h"
#include "operators/pad/pad.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::pad;
using kernels::Padding;
using Axes = absl::InlinedVector<Padding::Axis, stored::kMostAxes + 2>;

// Short rows without padding join the axis before them, unless their order would show in its margins.
void lengthen_rows(Axes& axes, Padding::Mode mode) {
  constexpr int64_t kShortRow = 16;
  const Padding::Axis row = axes.back();
  const int64_t longest = mode == Padding::Mode::kConstant ? kShortRow : 1;
  if (axes.size() == 2 || row.before != 0 || row.inputs != row.outputs || row.inputs > longest) return;
  axes.pop_back();
  axes.back() = {axes.back().inputs * row.inputs, axes.back().before * row.inputs, axes.back().outputs * row.inputs};
}

class Pad final : public Operator {
 public:
  explicit Pad(const Attributes& attributes)
      : pads_(attributes.get(stored::kPads)),
        mode_(read_choice<Padding::Mode>(attributes, stored::kMode, stored::kModes)),
        fill_(attributes.get(stored::kFill)) {
    const size_t rank = std::clamp<size_t>(pads_.size() / 2, 1, stored::kMostAxes);
    check_list(stored::kPads.name, pads_, 2 * rank, mode_ == Padding::Mode::kConstant ? -stored::kLargestAmount : 0);
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const size_t rank = pads_.size() / 2;
    if (x.shape.size() != rank) x.reject("rank " + std::to_string(rank));
    AnyInput result{.name = "the output", .shape = x.shape};
    // The kernel needs two axes. Neighbours without padding become one.
    Axes axes(2);
    bool follows_plain_axis = true;
    for (size_t axis = 0; axis < rank; ++axis) {
      const int64_t size = x.shape[axis];
      const int64_t before = pads_[axis];
      const int64_t after = pads_[rank + axis];
      const bool is_plain = before == 0 && after == 0;
      if (size + std::min<int64_t>(before, 0) + std::min<int64_t>(after, 0) < 0) x.reject("as much as is cropped");
      if (size == 0 && !is_plain && mode_ != Padding::Mode::kConstant) x.reject("elements to pad with");
      result.shape[axis] = before + size + after;
      if (is_plain && follows_plain_axis) {
        axes.back().inputs = axes.back().outputs *= size;
      } else {
        axes.push_back({.inputs = size, .before = before, .outputs = result.shape[axis]});
      }
      follows_plain_axis = is_plain;
    }
    result.check_volume();
    lengthen_rows(axes, mode_);
    if (float* output = call.output(result.shape))
      call.compute(Padding{.axes = axes, .mode = mode_, .fill = fill_, .input = x.data, .output = output});
  }

 private:
  Ints pads_;
  Padding::Mode mode_;
  float fill_;
};

const Registration kPad(abi::kPad, make<Pad>);

}  // namespace
}  // namespace cleave::oplib

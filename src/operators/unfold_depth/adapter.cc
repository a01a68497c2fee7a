#include "operators/unfold_depth/adapter.h"

#include <algorithm>

#include "operators/unfold_depth/unfold_depth.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

class UnfoldDepth final : public Operator {
 public:
  explicit UnfoldDepth(const Attributes& attributes) : window_(attributes) {}

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    kernels::DepthUnfolding work = window_.work_on(x);
    work.output = call.output(window_.unfolded_shape(x));
    if (work.output != nullptr) call.compute(work);
  }

 private:
  DepthWindow window_;
};

const Registration kUnfoldDepth(abi::kUnfoldDepth, make<UnfoldDepth>);

}  // namespace

DepthWindow::DepthWindow(const Attributes& attributes) : taps_(attributes.get(abi::unfold_depth::kTaps)) {
  const Ints list = attributes.get(abi::unfold_depth::kWindow);
  check_list(abi::unfold_depth::kWindow.name, list, abi::unfold_depth::kWindowEntries, 0);
  window_ = {.size = list[0], .stride = list[1], .dilation = list[2], .pad_before = list[3], .pad_after = list[4]};
  if (window_.stride == 0 || window_.dilation == 0)
    fail("depth_window is " + to_string(list) + ", which has a step of 0");
  const auto is_tap = [&](int64_t tap) { return tap >= 0 && tap < window_.size; };
  if (taps_.empty() || !std::ranges::all_of(taps_, is_tap))
    fail("depth_taps is " + to_string(taps_) + ", expected some of the window's");
}

kernels::DepthUnfolding DepthWindow::work_on(const Input& volumes) const {
  const kernels::Images input = as_rows_of_planes(volumes);
  const kernels::Window window = placed(window_, input.height);
  return {.input = input, .window = window, .taps = taps_, .planes = {0, input.batch * window.outputs}};
}

Ints DepthWindow::unfolded_shape(const Input& volumes) const {
  const int64_t planes = work_on(volumes).window.outputs;
  AnyInput unfolded{.name = "the unfolded input", .shape = volumes.shape};
  unfolded.shape[1] = planes;
  unfolded.shape.back() *= std::ssize(taps_);
  unfolded.check_volume();
  return unfolded.shape;
}

}  // namespace cleave::oplib

#include <algorithm>

#include "operators/grid_sample/grid_sample.h"
#include "operators/grid_sample/kernel.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::grid_sample;
using kernels::GridSampling;

class GridSample final : public Operator {
 public:
  explicit GridSample(const Attributes& attributes)
      : aligns_corners_(attributes.get(stored::kAlignCorners)),
        outside_(read_choice<GridSampling::Outside>(attributes, stored::kPaddingMode, stored::kPaddingModes)) {}

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const Input grid = call.input(stored::kGrid);
    if (x.shape.size() != 4) x.reject("rank 4");
    if (grid.shape.size() != 4) grid.reject("rank 4");
    grid.check_shape({x.shape[0], grid.shape[1], grid.shape[2], 2});
    const AnyInput result{.name = "the output", .shape = {x.shape[0], x.shape[1], grid.shape[1], grid.shape[2]}};
    result.check_volume();
    float* output = call.output(result.shape);
    if (output == nullptr) return;
    const int64_t height = x.shape[2];
    const int64_t width = x.shape[3];
    if (height == 0 || width == 0) x.reject("pixels to sample");
    if (std::max(height, width) > GridSampling::kLongestSide || height * width > GridSampling::kMostPixels)
      x.reject("sides of at most 2^24, and fewer than 2^31 pixels");
    call.compute(GridSampling{.batch = x.shape[0],
                              .channels = x.shape[1],
                              .height = height,
                              .width = width,
                              .points = grid.shape[1] * grid.shape[2],
                              .aligns_corners = aligns_corners_,
                              .outside = outside_,
                              .input = x.data,
                              .grid = grid.data,
                              .output = output});
  }

 private:
  bool aligns_corners_;
  GridSampling::Outside outside_;
};

const Registration kGridSample(abi::kGridSample, make<GridSample>);

}  // namespace
}  // namespace cleave::oplib

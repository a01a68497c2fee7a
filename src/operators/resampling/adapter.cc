#include <optional>

#include "operators/resampling/kernel.h"
#include "operators/resampling/resampling.h"
#include "oplib/intermediate.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

kernels::Pooling::Kind read_kind(const Attributes& attributes) {
  const std::string mode = attributes.get(abi::pool::kMode);
  if (mode == "max") return kernels::Pooling::kMax;
  if (mode != "average") fail("mode is \"" + mode + "\", expected max or average");
  const bool counts_padding = attributes.get(abi::pool::kCountIncludePad);
  return counts_padding ? kernels::Pooling::kAverageWithPadding : kernels::Pooling::kAverage;
}

class Pool final : public Operator {
 public:
  explicit Pool(const Attributes& attributes) : kind_(read_kind(attributes)) {
    if (!attributes.get(abi::window::kKernelShape).empty()) window_.emplace(attributes, SlidingWindow::kPool);
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (!window_) return pool_whole_images(call, x);
    if (window_->rank() == 3) return pool_volumes(call, x);
    const kernels::Images images = as_images(x, window_->rank());
    const Placement placement = window_->place(x.shape, images.channels);
    const kernels::Pooling work{kind_, images, placement.vertical, placement.horizontal,
                                call.output(placement.output_shape)};
    if (work.output != nullptr) call.compute(work);
  }

 private:
  void pool_whole_images(const Invocation& call, const Input& x) const {
    const kernels::Images images = as_whole_images(x);
    Ints shape(x.shape.size(), 1);
    shape.front() = images.batch;
    shape.back() = images.channels;
    const kernels::Pooling work{kind_, images, {.size = images.height}, {.size = images.width}, call.output(shape)};
    if (work.output != nullptr) call.compute(work);
  }

  // Within each plane, and then across the planes.
  void pool_volumes(const Invocation& call, const Input& x) const {
    const kernels::Images planes = as_images(x, 3);
    const Placement placement = window_->place(x.shape, planes.channels);
    float* output = call.output(placement.output_shape);
    if (output == nullptr) return;
    Ints shape = placement.output_shape;
    shape[1] = x.shape[1];
    const Intermediate pooled(call, shape);
    if (planes.batch > 0)
      call.compute(kernels::Pooling{kind_, planes, placement.vertical, placement.horizontal, pooled.data()});
    const kernels::Images rows = as_rows_of_planes(pooled.as_input());
    call.compute(kernels::Pooling{kind_, rows, placement.depth, {.outputs = rows.width}, output});
  }

  kernels::Pooling::Kind kind_;
  // Empty for a global pool.
  std::optional<SlidingWindow> window_;
};

class NearestUpsample final : public Operator {
 public:
  explicit NearestUpsample(const Attributes& attributes) : factors_(attributes.get(abi::upsample::kFactors)) {
    check_list("factors", factors_, factors_.size() == 1 ? 1 : 2, 1);
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    const kernels::Images images = as_images(x, factors_.size());
    Ints shape = x.shape;
    for (size_t axis = 0; axis < factors_.size(); ++axis) shape[axis + 1] *= factors_[axis];
    const kernels::Upsampling work{.input = images,
                                   .vertical_factor = factors_.size() == 2 ? factors_.front() : 1,
                                   .horizontal_factor = factors_.back(),
                                   .output = call.output(shape)};
    if (work.output != nullptr) call.compute(work);
  }

 private:
  Ints factors_;
};

const Registration kPool(abi::kPool, make<Pool>);
const Registration kNearestUpsample(abi::kNearestUpsample, make<NearestUpsample>);

}  // namespace
}  // namespace cleave::oplib

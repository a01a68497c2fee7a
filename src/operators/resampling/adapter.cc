#include <optional>

#include "operators/resampling/kernel.h"
#include "operators/resampling/resampling.h"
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
    if (!attributes.get(abi::window::kKernelShape).empty()) window_.emplace(attributes, /*may_overhang=*/true);
  }

  void run(const Invocation& call) const override {
    const Input x = call.input(abi::kInput);
    if (x.shape.size() != 3 && x.shape.size() != 4) x.reject("rank 3 or 4");
    const kernels::Images images = as_images(x, window_ ? window_->rank() : x.shape.size() - 2);
    const Placement placement =
        window_ ? window_->place(x.shape, images.channels) : whole_image(images, x.shape.size());
    const kernels::Pooling work{.kind = kind_,
                                .input = images,
                                .vertical = placement.vertical,
                                .horizontal = placement.horizontal,
                                .output = call.output(placement.output_shape)};
    if (work.output != nullptr) call.compute(work);
  }

 private:
  static Placement whole_image(const kernels::Images& images, size_t rank) {
    Ints shape(rank, 1);
    shape.front() = images.batch;
    shape.back() = images.channels;
    return {.vertical = {.size = images.height}, .horizontal = {.size = images.width}, .output_shape = shape};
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

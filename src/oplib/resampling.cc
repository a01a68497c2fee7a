// Pool(x) and NearestUpsample(x)
#include <optional>

#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

kernels::Pooling::Kind read_kind(const Attributes& attributes) {
  const std::string mode = attributes.text("mode", "");
  if (mode == "max") return kernels::Pooling::kMax;
  if (mode != "average") fail("mode is \"" + mode + "\", expected max or average");
  const bool counts_padding = attributes.integer("count_include_pad", 0) != 0;
  return counts_padding ? kernels::Pooling::kAverageWithPadding : kernels::Pooling::kAverage;
}

class Pool final : public Operator {
 public:
  explicit Pool(const Attributes& attributes) : kind_(read_kind(attributes)) {
    if (!attributes.ints("kernel_shape", {}).empty()) window_.emplace(attributes, /*may_overhang=*/true);
  }

  void run(const Call& call) const override {
    const Input x = call.required_input(0, "the input");
    if (x.shape.size() != 3 && x.shape.size() != 4) x.reject("rank 3 or 4");
    const kernels::Images images = as_images(x, window_ ? window_->rank() : x.shape.size() - 2);
    const Placement placement =
        window_ ? window_->place(x.shape, images.channels) : whole_image(images, x.shape.size());
    const kernels::Pooling work{.kind = kind_,
                                .input = images,
                                .vertical = placement.vertical,
                                .horizontal = placement.horizontal,
                                .output = call.output(placement.output_shape)};
    if (work.output != nullptr) call.kernels().pool(work, call);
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
  explicit NearestUpsample(const Attributes& attributes) : factors_(attributes.ints("factors", {})) {
    check_list("factors", factors_, factors_.size() == 1 ? 1 : 2, 1);
  }

  void run(const Call& call) const override {
    const Input x = call.required_input(0, "the input");
    const kernels::Images images = as_images(x, factors_.size());
    Ints shape = x.shape;
    for (size_t axis = 0; axis < factors_.size(); ++axis) shape[axis + 1] *= factors_[axis];
    const kernels::Upsampling work{.input = images,
                                   .vertical_factor = factors_.size() == 2 ? factors_.front() : 1,
                                   .horizontal_factor = factors_.back(),
                                   .output = call.output(shape)};
    if (work.output != nullptr) call.kernels().upsample(work, call);
  }

 private:
  Ints factors_;
};

}  // namespace

const OperatorSpec kPool{"Pool", 1, 1, make<Pool>};
const OperatorSpec kNearestUpsample{"NearestUpsample", 1, 1, make<NearestUpsample>};

}  // namespace cleave::oplib

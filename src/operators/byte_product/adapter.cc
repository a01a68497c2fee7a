#include <cmath>

#include "operators/byte_product/byte_product.h"
#include "operators/byte_product/kernel.h"
#include "oplib/settings.h"
#include "oplib/weights.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::byte_product;

int32_t read_byte(const Attributes& attributes, const abi::Setting<int64_t>& key) {
  const int64_t byte = attributes.get(key);
  if (byte < 0 || byte > UINT8_MAX) fail(std::string(key.name) + " must be from 0 to 255");
  return static_cast<int32_t>(byte);
}

kernels::ByteGrid read_grid(const Attributes& attributes, const stored::GridKeys& keys) {
  const float scale = attributes.get(keys.scale);
  if (!std::isnormal(scale)) fail(std::string(keys.scale.name) + " must be a normal number");
  return {scale, read_byte(attributes, keys.zero_point)};
}

class ByteProduct final : public Operator {
 public:
  explicit ByteProduct(const Attributes& attributes)
      : channels_(read_positive(attributes, abi::kChannels)),
        grid_(read_grid(attributes, stored::kInputGrid)),
        output_{.product = read_grid(attributes, stored::kProductGrid),
                .residual_grid = read_grid(attributes, stored::kResidualGrid),
                .sum = read_grid(attributes, stored::kSumGrid),
                .least = read_byte(attributes, stored::kLeast),
                .greatest = read_byte(attributes, stored::kGreatest)} {
    if (!attributes.get(abi::window::kKernelShape).empty()) window_.emplace(attributes);
  }

  void run(const Invocation& call) const override {
    const InputOf<uint8_t> x = call.input(stored::kInput);
    if (x.shape.empty() || x.shape.back() == 0) x.reject("a last axis that is not empty");
    const kernels::Images sizes = window_ ? as_images({x}, window_->rank()) : as_one_line(x.shape);
    Placement placement{.horizontal = {.outputs = sizes.width}, .output_shape = x.shape};
    placement.output_shape.back() = channels_;
    if (window_) placement = window_->place(x.shape, channels_);
    Ints k = window_ ? window_->kernel_shape() : Ints{};
    k.push_back(sizes.channels);

    kernels::ByteProduct work{.input = x.data,
                              .sizes = sizes,
                              .grid = grid_,
                              .vertical = placement.vertical,
                              .horizontal = placement.horizontal,
                              .output_channels = channels_,
                              .extensions = call.extensions(Int8Format::may_use_tiles()),
                              .weights = Int8Format::weights(call, channels_, k),
                              .bias = call.input(abi::epilogue::kBias).with_shape({channels_}),
                              .output = output_};
    work.output.residual = call.input(stored::kResidual).with_shape(placement.output_shape);
    work.output.data = call.output(placement.output_shape, stored::kOutput);
    if (work.output.data != nullptr) call.compute(work);
  }

 private:
  static kernels::Images as_one_line(const Ints& shape) {
    kernels::Images line{.batch = 1, .height = 1, .width = 1, .channels = shape.back()};
    for (size_t axis = 0; axis + 1 < shape.size(); ++axis) line.width *= shape[axis];
    return line;
  }

  int64_t channels_;
  kernels::ByteGrid grid_;
  kernels::ByteOutput output_;
  std::optional<SlidingWindow> window_;
};

const Registration kByteProduct(abi::kByteProduct, make<ByteProduct>);

}  // namespace
}  // namespace cleave::oplib

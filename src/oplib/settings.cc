#include "oplib/settings.h"

#include <algorithm>

namespace cleave::oplib {
namespace {

constexpr int64_t kLargestSetting = 1 << 24;

// By how much the padded input is longer than the window.
int64_t slack_of(const kernels::Window& window, int64_t input_size) {
  return input_size + window.pad_before + window.pad_after - window.reach(1);
}

[[noreturn]] void refuse_overhang(const kernels::Window& window, int64_t input_size) {
  fail("the window spans " + std::to_string(window.reach(1)) + ", and the padded input only " +
       std::to_string(input_size + window.pad_before + window.pad_after));
}

}  // namespace

int64_t read_positive(const Attributes& attributes, const abi::Setting<int64_t>& key) {
  const int64_t value = attributes.get(key);
  if (value < 1 || value > kLargestSetting) fail(std::string(key.name) + " is missing or out of range");
  return value;
}

void check_list(std::string_view name, const Ints& list, size_t length, int64_t least) {
  const auto is_valid = [&](int64_t entry) { return entry >= least && entry <= kLargestSetting; };
  if (list.size() == length && std::ranges::all_of(list, is_valid)) return;
  fail(std::string(name) + " is " + to_string(list) + ", expected " + std::to_string(length) + " numbers from " +
       std::to_string(least) + " to " + std::to_string(kLargestSetting));
}

Ints read_list(const Attributes& attributes, const abi::Setting<abi::Integers>& key, size_t length, int64_t least,
               int64_t usual) {
  Ints list = attributes.get(key);
  if (list.empty()) list.assign(length, usual);
  check_list(key.name, list, length, least);
  return list;
}

size_t read_index(const Attributes& attributes, const abi::Setting<std::string>& key,
                  std::span<const std::string_view> names) {
  const std::string name = attributes.get(key);
  const auto found = std::ranges::find(names, name);
  if (found == names.end())
    fail(std::string(key.name) + " is \"" + name + "\", which this version of the kernel library does not know");
  return found - names.begin();
}

kernels::Activation read_activation(const Attributes& attributes, const abi::ActivationKeys& keys) {
  const std::string name = attributes.get(keys.name);
  const abi::FunctionSpec* spec = abi::find_activation(name);
  if (spec == nullptr)
    fail(std::string(keys.name.name) + " is \"" + name + "\", which this version of the kernel library does not know");
  return {{spec->function, attributes.get(keys.alpha), attributes.get(keys.beta)}};
}

kernels::Images as_images(const Input& input, size_t spatial_axes) {
  const Ints& shape = input.shape;
  if (shape.size() != spatial_axes + 2) input.reject("rank " + std::to_string(spatial_axes + 2));
  return {.data = input.data,
          .batch = spatial_axes == 3 ? shape[0] * shape[1] : shape[0],
          .height = spatial_axes == 1 ? 1 : shape[spatial_axes - 1],
          .width = shape[spatial_axes],
          .channels = shape.back()};
}

kernels::Images as_whole_images(const Input& input) {
  if (input.shape.size() < 3 || input.shape.size() > 5) input.reject("rank 3, 4 or 5");
  kernels::Images images = as_images(input, input.shape.size() - 2);
  images.batch = input.shape[0];
  if (input.shape.size() == 5) images.height *= input.shape[1];
  return images;
}

kernels::Images as_rows_of_planes(const Input& input) {
  const Ints& shape = input.shape;
  if (shape.size() != 5) input.reject("rank 5");
  return {
      .data = input.data, .batch = shape[0], .height = shape[1], .width = shape[2] * shape[3], .channels = shape[4]};
}

kernels::Window placed(kernels::Window window, int64_t input_size) {
  if (slack_of(window, input_size) < 0) refuse_overhang(window, input_size);
  window.outputs = slack_of(window, input_size) / window.stride + 1;
  return window;
}

SlidingWindow::SlidingWindow(const Attributes& attributes, Kind kind)
    : kernel_shape_(attributes.get(abi::window::kKernelShape)),
      strides_(read_list(attributes, abi::window::kStrides, rank(), 1, 1)),
      dilations_(read_list(attributes, abi::window::kDilations, rank(), 1, 1)),
      pads_(read_list(attributes, abi::window::kPads, 2 * rank(), 0, 0)),
      rounds_up_(attributes.get(abi::window::kCeilMode)),
      may_overhang_(kind == kPool) {
  if (rank() < 1 || rank() > 3) fail("kernel_shape is " + to_string(kernel_shape_) + ", expected 1 to 3 sizes");
  check_list(abi::window::kKernelShape.name, kernel_shape_, rank(), 1);
  if (kind == kPlanar && rank() == 3 && (kernel_shape_[0] != 1 || strides_[0] != 1 || pads_[0] != 0 || pads_[3] != 0)) {
    fail("a window of three axes must have size 1, stride 1 and no padding along the first");
  }
}

kernels::Window SlidingWindow::along(size_t axis, int64_t input_size) const {
  kernels::Window window{.size = kernel_shape_[axis],
                         .stride = strides_[axis],
                         .dilation = dilations_[axis],
                         .pad_before = pads_[axis],
                         .pad_after = pads_[rank() + axis]};
  const int64_t slack = slack_of(window, input_size);
  if (slack <= (may_overhang_ ? -2 * window.stride : -1)) refuse_overhang(window, input_size);
  window.outputs = slack / window.stride + 1;
  if (rounds_up_ && slack >= 0) {
    // A last window that would start in the end padding is dropped.
    window.outputs = std::min(kernels::ceil_div(slack, window.stride) + 1,
                              kernels::ceil_div(input_size + window.pad_before, window.stride));
  }
  return window;
}

Placement SlidingWindow::place(const Ints& input_shape, int64_t output_channels) const {
  Placement placement{.horizontal = along(rank() - 1, input_shape[rank()]), .output_shape = input_shape};
  placement.output_shape[rank()] = placement.horizontal.outputs;
  if (rank() > 1) {
    placement.vertical = along(rank() - 2, input_shape[rank() - 1]);
    placement.output_shape[rank() - 1] = placement.vertical.outputs;
  }
  if (rank() > 2) {
    placement.depth = along(0, input_shape[1]);
    placement.output_shape[1] = placement.depth.outputs;
  }
  placement.output_shape.back() = output_channels;
  return placement;
}

Normalisation::Normalisation(const Attributes& attributes, const abi::NormalisationKeys& keys)
    : keys_(keys),
      groups_(read_positive(attributes, keys.groups)),
      epsilon_(attributes.get(keys.epsilon)),
      activation_(read_activation(attributes, keys.activation)) {}

kernels::ChannelAffine Normalisation::measure(const Invocation& call, const kernels::Images& images,
                                              float* storage) const {
  const int64_t channels = images.channels;
  if (channels % groups_ != 0) {
    fail(std::to_string(channels) + " channels do not make " + std::to_string(groups_) + " groups");
  }
  const Input addend = call.input(keys_.addend);
  const bool is_shared = addend.shape == Ints{1, channels};
  kernels::GroupStatistics work{.input = images,
                                .groups = groups_,
                                .epsilon = epsilon_,
                                .gain = call.input(keys_.gain, /*is_required=*/true).with_shape({channels}),
                                .bias = call.input(keys_.bias, /*is_required=*/true).with_shape({channels}),
                                .addend = is_shared ? addend.data : addend.with_shape({images.batch, channels}),
                                .addend_stride = is_shared ? 0 : channels};
  if (images.batch * images.height * images.width * channels == 0) return {};
  work.scale = storage;
  work.shift = storage + images.batch * channels;
  call.compute(work);
  return {work.scale, work.shift, activation_};
}

}  // namespace cleave::oplib

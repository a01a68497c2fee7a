#include "oplib/settings.h"

#include <algorithm>
#include <array>
#include <limits>
#include <string_view>

namespace cleave::oplib {
namespace {

constexpr int64_t kLargestSetting = 1 << 24;

}  // namespace

int64_t read_positive(const Attributes& attributes, const char* name) {
  const int64_t value = attributes.integer(name, 0);
  if (value < 1 || value > kLargestSetting) fail(std::string(name) + " is missing or out of range");
  return value;
}

void check_list(const char* name, const Ints& list, size_t length, int64_t least) {
  const auto is_valid = [&](int64_t entry) { return entry >= least && entry <= kLargestSetting; };
  if (list.size() == length && std::ranges::all_of(list, is_valid)) return;
  fail(std::string(name) + " is " + to_string(list) + ", expected " + std::to_string(length) + " numbers from " +
       std::to_string(least) + " to " + std::to_string(kLargestSetting));
}

kernels::Activation read_activation(const Attributes& attributes, const std::string& name) {
  using Activation = kernels::Activation;
  constexpr auto kKinds = std::to_array<std::pair<std::string_view, Activation::Kind>>({
      {"none", Activation::kNone},
      {"clip", Activation::kClip},
      {"leaky_relu", Activation::kLeakyRelu},
      {"sigmoid", Activation::kSigmoid},
      {"hard_sigmoid", Activation::kHardSigmoid},
      {"tanh", Activation::kTanh},
      {"swish", Activation::kSwish},
      {"hard_swish", Activation::kHardSwish},
      {"gelu", Activation::kGelu},
      {"gelu_tanh", Activation::kGeluTanh},
  });
  const std::string wanted = attributes.text(name.c_str(), "none");
  if (wanted == "relu") return {Activation::kClip, 0, std::numeric_limits<float>::infinity()};
  for (const auto& [known, kind] : kKinds) {
    if (known != wanted) continue;
    return {kind, attributes.real((name + "_alpha").c_str(), 1), attributes.real((name + "_beta").c_str(), 0)};
  }
  fail(name + " is \"" + wanted + "\", which this version of the kernel library does not know");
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

PackedWeights read_packed(const Input& weights, const Input* scales, int64_t channels, const Ints& depth) {
  const int64_t panels = kernels::ceil_div(channels, kernels::kPanel);
  Ints shape = depth;
  shape.insert(shape.begin(), panels);
  shape.push_back(kernels::kPanel);
  if (scales == nullptr || !weights.is_present) return {weights.with_shape(shape)};
  if (!scales->is_present) fail(std::string(scales->name) + " is missing");
  if (depth.back() == 0 || depth.back() % 2 != 0) fail("16-bit weights need an even number of input channels above 0");
  shape[depth.size()] /= 2;
  shape.push_back(2);
  return {weights.with_shape(shape), scales->with_shape({panels, kernels::kPanel})};
}

const float* read_headroom(const Call& call, size_t index, const PackedWeights& weights, int64_t channels) {
  if (weights.scales == nullptr || call.tiles().unit == kernels::Tiles::kNone) return nullptr;
  const Ints shape{kernels::ceil_div(channels, kernels::kPanel), kernels::kPanel};
  return call.required_input(index, "the headroom").with_shape(shape);
}

SlidingWindow::SlidingWindow(const Attributes& attributes, bool may_overhang)
    : kernel_shape_(attributes.ints("kernel_shape", {})),
      strides_(attributes.ints("strides", Ints(rank(), 1))),
      dilations_(attributes.ints("dilations", Ints(rank(), 1))),
      pads_(attributes.ints("pads", Ints(2 * rank(), 0))),
      rounds_up_(attributes.integer("ceil_mode", 0) != 0),
      may_overhang_(may_overhang) {
  if (rank() < 1 || rank() > 3) fail("kernel_shape is " + to_string(kernel_shape_) + ", expected 1 to 3 sizes");
  check_list("kernel_shape", kernel_shape_, rank(), 1);
  check_list("strides", strides_, rank(), 1);
  check_list("dilations", dilations_, rank(), 1);
  check_list("pads", pads_, 2 * rank(), 0);
  if (rank() == 3 && (kernel_shape_[0] != 1 || strides_[0] != 1 || pads_[0] != 0 || pads_[3] != 0)) {
    fail("a window of three axes must have size 1, stride 1 and no padding along the first");
  }
}

kernels::Window SlidingWindow::along(size_t axis, int64_t input_size) const {
  kernels::Window window{.size = kernel_shape_[axis],
                         .stride = strides_[axis],
                         .dilation = dilations_[axis],
                         .pad_before = pads_[axis],
                         .pad_after = pads_[rank() + axis]};
  const int64_t padded = input_size + window.pad_before + window.pad_after;
  const int64_t span = (window.size - 1) * window.dilation + 1;
  const int64_t slack = padded - span;
  if (slack <= (may_overhang_ ? -2 * window.stride : -1)) {
    fail("the window spans " + std::to_string(span) + ", and the padded input only " + std::to_string(padded));
  }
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
  placement.output_shape.back() = output_channels;
  return placement;
}

Normalisation::Normalisation(const Attributes& attributes, const std::string& prefix)
    : groups_(read_positive(attributes, (prefix + "groups").c_str())),
      epsilon_(attributes.real((prefix + "epsilon").c_str(), 1e-5F)),
      activation_(read_activation(attributes, prefix + "activation")) {}

kernels::ChannelAffine Normalisation::measure(const Call& call, size_t first_input, const kernels::Images& images,
                                              std::vector<float>& storage) const {
  const int64_t channels = images.channels;
  if (channels % groups_ != 0) {
    fail(std::to_string(channels) + " channels do not make " + std::to_string(groups_) + " groups");
  }
  const Input addend = call.input(first_input + 2, "the addend");
  const bool is_shared = addend.shape == Ints{1, channels};
  kernels::GroupStatistics work{
      .input = images,
      .groups = groups_,
      .epsilon = epsilon_,
      .gain = call.required_input(first_input, "the gain").with_shape({channels}),
      .bias = call.required_input(first_input + 1, "the normalisation's bias").with_shape({channels}),
      .addend = is_shared ? addend.data : addend.with_shape({images.batch, channels}),
      .addend_stride = is_shared ? 0 : channels};
  if (images.batch * images.height * images.width * channels == 0) return {};
  storage.resize(2 * images.batch * channels);
  work.scale = storage.data();
  work.shift = storage.data() + images.batch * channels;
  call.kernels().find_group_statistics(work, call);
  return {work.scale, work.shift, activation_};
}

}  // namespace cleave::oplib

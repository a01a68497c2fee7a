#include "ops/window.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace cleave {
namespace {

bool pads_to_same_size(const Attributes& attributes) {
  return attributes.has(attr::kAutoPad) && attributes.get(attr::kAutoPad).starts_with("SAME");
}

bool rounds_up(const Attributes& attributes) {
  return attributes.has(attr::kCeilMode) && attributes.get(attr::kCeilMode);
}

void check_list(const Attributes& attributes, Attr<Ints> key, size_t length, int64_t least) {
  const Ints& list = attributes.get(key);
  if (list.size() != length || std::ranges::any_of(list, [&](int64_t entry) { return entry < least; })) {
    fail("{} is {}, expected {} numbers of at least {}", key.name, to_string(list), length, least);
  }
}

}  // namespace

AttributeSchema window_attributes() {
  return {optional(attr::kStrides), optional(attr::kDilations), optional(attr::kPads)};
}

void normalise_window(Attributes& attributes) {
  const size_t rank = attributes.get(attr::kKernelShape).size();
  attributes.set_default({attr::kStrides, Ints(rank, 1)});
  attributes.set_default({attr::kDilations, Ints(rank, 1)});
  for (const Attr<Ints> key : {attr::kKernelShape, attr::kStrides, attr::kDilations})
    check_list(attributes, key, rank, 1);

  const std::string mode = attributes.has(attr::kAutoPad) ? attributes.get(attr::kAutoPad) : "NOTSET";
  if (mode != "NOTSET" && !mode.empty()) attributes.erase(attr::kPads);
  if (pads_to_same_size(attributes) || (mode == "VALID" && rounds_up(attributes))) return;
  if (mode != "NOTSET" && mode != "VALID" && !mode.empty()) fail("auto_pad is \"{}\"", mode);
  if (attributes.has(attr::kAutoPad)) attributes.set({attr::kAutoPad, "NOTSET"});
  attributes.set_default({attr::kPads, Ints(2 * rank, 0)});
  check_list(attributes, attr::kPads, 2 * rank, 0);
}

Dim window_output_size(const Attributes& attributes, size_t axis, Dim input_size) {
  const Ints& kernel = attributes.get(attr::kKernelShape);
  const int64_t stride = attributes.get(attr::kStrides)[axis];
  const int64_t dilation = attributes.get(attr::kDilations)[axis];
  if (!attributes.has(attr::kPads)) {
    // With dilation or ceil_mode, runtimes and the specification disagree on automatic padding.
    const bool is_certain = pads_to_same_size(attributes) && dilation == 1 && !rounds_up(attributes);
    return is_certain ? ceil_div(input_size, stride) : Dim::unknown();
  }
  const Ints& pads = attributes.get(attr::kPads);
  const Dim span = Dim(kernel[axis] - 1) * dilation + 1;
  const Dim slack = input_size + pads[axis] + pads[kernel.size() + axis] - span;
  if (slack.upper_bound() < 0) return Dim::unknown();  // Some runtimes refuse a window wider than its input.
  if (!rounds_up(attributes)) return floor_div(slack, stride) + 1;
  // A last window that would start in the end padding is dropped.
  return min(ceil_div(slack, stride) + 1, ceil_div(input_size + pads[axis], stride));
}

// ONNX Runtime multiplies in float32.
Dim scaled_size(Dim size, double scale) {
  constexpr double kLargestScale = 1 << 20;
  if (std::isnan(scale) || scale <= 0 || scale >= kLargestScale) return Dim::unknown();
  if (scale == std::floor(scale)) return size * static_cast<int64_t>(scale);
  if (size.is_constant() && size.value() <= INT32_MAX) {
    return static_cast<int64_t>(static_cast<float>(size.value()) * static_cast<float>(scale));
  }
  const double divisor = 1 / scale;
  const bool is_power_of_two = divisor < kLargestScale && divisor == std::exp2(std::round(std::log2(divisor)));
  return is_power_of_two ? floor_div(size, static_cast<int64_t>(divisor)) : Dim::unknown();
}

}  // namespace cleave

#include "ops/window.h"

#include <algorithm>

#include "base/error.h"

namespace cleave {
namespace {

bool pads_to_same_size(const Attributes& attributes) {
  return attributes.has("auto_pad") && attributes.text("auto_pad").starts_with("SAME");
}

bool rounds_up(const Attributes& attributes) { return attributes.has("ceil_mode") && attributes.flag("ceil_mode"); }

void check_list(const Attributes& attributes, std::string_view name, size_t length, int64_t least) {
  const Ints& list = attributes.ints(name);
  if (list.size() != length || std::ranges::any_of(list, [&](int64_t entry) { return entry < least; })) {
    fail("{} is {}, expected {} numbers of at least {}", name, to_string(list), length, least);
  }
}

}  // namespace

void normalise_window(Attributes& attributes) {
  const size_t rank = attributes.ints("kernel_shape").size();
  attributes.set_default({"strides", Ints(rank, 1)});
  attributes.set_default({"dilations", Ints(rank, 1)});
  for (const char* name : {"kernel_shape", "strides", "dilations"}) check_list(attributes, name, rank, 1);

  const std::string mode = attributes.has("auto_pad") ? attributes.text("auto_pad") : "NOTSET";
  if (mode != "NOTSET" && !mode.empty()) attributes.erase("pads");
  if (pads_to_same_size(attributes) || (mode == "VALID" && rounds_up(attributes))) return;
  if (mode != "NOTSET" && mode != "VALID" && !mode.empty()) fail("auto_pad is \"{}\"", mode);
  if (attributes.has("auto_pad")) attributes.set({"auto_pad", "NOTSET"});
  attributes.set_default({"pads", Ints(2 * rank, 0)});
  check_list(attributes, "pads", 2 * rank, 0);
}

Dim window_output_size(const Attributes& attributes, size_t axis, Dim input_size) {
  const Ints& kernel = attributes.ints("kernel_shape");
  const int64_t stride = attributes.ints("strides")[axis];
  const int64_t dilation = attributes.ints("dilations")[axis];
  if (!attributes.has("pads")) {
    // With dilation or ceil_mode, runtimes and the specification disagree on automatic padding.
    const bool is_certain = pads_to_same_size(attributes) && dilation == 1 && !rounds_up(attributes);
    return is_certain ? ceil_div(input_size, stride) : Dim::unknown();
  }
  const Ints& pads = attributes.ints("pads");
  const Dim span = Dim(kernel[axis] - 1) * dilation + 1;
  const Dim slack = input_size + pads[axis] + pads[kernel.size() + axis] - span;
  if (slack.upper_bound() < 0) return Dim::unknown();  // Some runtimes refuse a window wider than its input.
  if (!rounds_up(attributes)) return floor_div(slack, stride) + 1;
  // A last window that would start in the end padding is dropped.
  return min(ceil_div(slack, stride) + 1, ceil_div(input_size + pads[axis], stride));
}

}  // namespace cleave

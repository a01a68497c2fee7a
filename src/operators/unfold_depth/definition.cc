#include "operators/unfold_depth/definition.h"

#include <algorithm>

#include "ops/expr/tensors.h"
#include "ops/stored/definition.h"
#include "ops/stored/images.h"

namespace cleave {
namespace {

struct DepthWindow {
  explicit DepthWindow(const Node& node) : taps(node.get_or(abi::unfold_depth::kTaps, {})) {
    constexpr int64_t kLargestSetting = 1 << 24;
    const Ints list = node.get_or(abi::unfold_depth::kWindow, {});
    if (list.size() != abi::unfold_depth::kWindowEntries || std::ranges::min(std::span(list).first(3)) < 1 ||
        std::ranges::min(list) < 0 || std::ranges::max(list) > kLargestSetting) {
      fail("depth_window is {}, expected a size, a stride, a dilation and two pads", to_string(list));
    }
    std::tie(size, stride, dilation, pad_before, pad_after) = std::tie(list[0], list[1], list[2], list[3], list[4]);
    if (taps.empty() || std::ranges::min(taps) < 0 || std::ranges::max(taps) >= size)
      fail("depth_taps is {}, expected some of the window's", to_string(taps));
  }

  int64_t size = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  Ints taps;
};

Types infer_unfold_depth(const Node& node) { return with_shape(node, unfolded_shape(node)); }

Values decompose_unfold_depth(const Node& node, Builder& builder) { return {unfolded_input(builder, node)}; }

const StoredOperators kRegistered{&op::UnfoldDepth};

}  // namespace

Shape unfolded_shape(const Node& node) {
  const DepthWindow window(node);
  Shape shape = input_shape_of_rank(node, 5);
  const Dim slack = shape[1] + window.pad_before + window.pad_after - (window.size - 1) * window.dilation - 1;
  shape[1] = floor_div(slack, window.stride) + 1;
  shape.back() = shape.back() * std::ssize(window.taps);
  return shape;
}

Expr unfolded_input(Builder& builder, const Node& node) {
  const DepthWindow window(node);
  Expr volume(builder, node.input(abi::kInput));
  if (window.pad_before > 0 || window.pad_after > 0)
    volume = pad(volume, {Ints{0, window.pad_before, 0, 0, 0, 0, window.pad_after, 0, 0, 0}});
  Exprs planes;
  for (const int64_t tap : window.taps) {
    const int64_t end = tap + 1 < window.size ? (tap + 1 - window.size) * window.dilation : INT64_MAX;
    planes.push_back(slice(volume, 1, tap * window.dilation, end, window.stride));
  }
  return concat(planes, 4);
}

const OpDef op::UnfoldDepth = stored_operator<abi::kUnfoldDepth, infer_unfold_depth>(
    {.traits = kChannelsLast, .decompose = decompose_unfold_depth});

}  // namespace cleave

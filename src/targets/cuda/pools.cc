// Pools: their padding, and their place in channels-last regions.
#include <cmath>

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "targets/cuda/families.h"
#include "targets/layout/layout.h"
#include "targets/layout/stand_ins.h"

namespace cleave::cuda {
namespace {

// ONNX Runtime folds a Pad into the pool after it only if all the bits of its value are 0.
constexpr double kZeroThatStaysInItsPad = -0.0;

// cuDNN pads both ends of an axis alike, and gets the padding of the beginning. Would some average then be taken over
// another number of elements?
bool miscounts_padding(const Node& pool) {
  if (!pool.get(attr::kCountIncludePad)) return false;
  const Ints& kernel = pool.get(attr::kKernelShape);
  if (!pool.has(attr::kPads)) return pool.get(attr::kAutoPad) == "SAME_UPPER" && !all_equal_to(kernel, 1);
  const Ints& pads = pool.get(attr::kPads);
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t before = pads[axis];
    const int64_t after = pads[kernel.size() + axis];
    if (after > before || (after < before && pool.get(attr::kCeilMode))) return true;
  }
  return false;
}

// The beginnings and then the ends, for every axis of the image.
ExprLikes padding_of(const Node& pool, Expr image) {
  const Ints& kernel = pool.get(attr::kKernelShape);
  const Ints& strides = pool.get(attr::kStrides);
  const bool rounds_up = pool.get(attr::kCeilMode);
  ExprLikes amounts{0, 0};
  ExprLikes ends{0, 0};
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    if (pool.has(attr::kPads)) {
      const int64_t after = pool.get(attr::kPads)[kernel.size() + axis];
      if (rounds_up && after > 0 && after + strides[axis] > kernel[axis])
        throw_decline("the pool may drop a last window that starts in its padding");
      amounts.emplace_back(pool.get(attr::kPads)[axis]);
      ends.emplace_back(after);
    } else {
      if (rounds_up) throw_decline("runtimes disagree on automatic padding with ceil_mode");
      const Expr total = same_padding(image.size(static_cast<int64_t>(axis) + 2), kernel[axis], strides[axis]);
      amounts.emplace_back(total / 2);
      ends.emplace_back(total - total / 2);
    }
  }
  amounts.insert(amounts.end(), ends.begin(), ends.end());
  return amounts;
}

// AveragePool<count_include_pad, uneven pads>(x)  =>  AveragePool(Pad(x))
Outcome pad_before_averaging(const Node& root, Patch& patch) {
  if (!miscounts_padding(root)) return no_match();
  if (!all_equal_to(root.get(attr::kDilations), 1)) return decline("its window is dilated");
  const Expr image(patch, root.input(0));
  const Expr padded = pad(image, padding_of(root, image), kZeroThatStaysInItsPad);
  Attributes attributes = root.attributes().with({{attr::kAutoPad, "NOTSET"}});
  attributes.erase(attr::kPads);
  return patch.replace(root, patch.add(op::AveragePool, {padded}, attributes));
}

// A pool of Pad(x, 0)  =>  the same of Pad(x, -0)
// ONNX Runtime 1.27 makes such zeros the pool's own padding, also across a Cast, even where that changes the result.
Outcome keep_pad_before_pool(const Node& root, Patch& patch) {
  const Node* reader = sole_reader(root.output());
  if (reader != nullptr && reader->is(op::Cast)) reader = sole_reader(reader->output());
  const DType dtype = root.output()->dtype();
  if (reader == nullptr || !is_one_of(*reader, {&op::MaxPool, &op::AveragePool})) return no_match();
  if (!is_float(dtype) || root.get(attr::kMode) != "constant") return no_match();
  const double fill = root.input(2) != nullptr ? single_element(root.input(2)).value_or(1) : 0;
  if (fill != 0 || std::signbit(fill)) return no_match();
  const Values inputs{root.input(0), root.input(1), patch.scalar(dtype, kZeroThatStaysInItsPad), root.input(3)};
  return patch.replace(root, patch.add_like(root, inputs).output());
}

// The pool keeps a Transpose on each side, but the Concats and the norms after it need none.
Outcome continue_region_past_pool(const Node& root, Patch& patch) {
  if (channels_last_source(root.input(0)) == nullptr || !root.output()->has_rank(4)) return no_match();
  return root.output_count() == 1 ? replace_by_stand_in(root, patch) : decline("it gives indices too");
}

}  // namespace

Rules pool_padding_rules() {
  return {{"pad-before-averaging",
           "for cuda, an AveragePool that counts uneven padding reads a Pad instead",
           {&op::AveragePool},
           pad_before_averaging,
           RuleKind::kLowering},
          {"keep-pad-before-pool",
           "for cuda, a Pad of zeros is one that ONNX Runtime does not fold into a pool",
           {&op::Pad},
           keep_pad_before_pool,
           RuleKind::kLowering}};
}

Rules pool_layout_rules() {
  return {{"continue-region-past-pool",
           "for cuda, a channels-last region goes on after a pool",
           {&op::MaxPool, &op::AveragePool},
           continue_region_past_pool,
           RuleKind::kLowering}};
}

}  // namespace cleave::cuda

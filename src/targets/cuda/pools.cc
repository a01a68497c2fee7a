// Pools: their padding, and their place in channels-last regions.
#include <algorithm>

#include "analysis/operands.h"
#include "ops/expr/tensors.h"
#include "targets/cuda/families.h"
#include "targets/layout/layout.h"
#include "targets/layout/stand_ins.h"

namespace cleave::cuda {
namespace {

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
  // ONNX Runtime would fold a Pad of positive zeros back into the pool.
  const Expr padded = pad(image, padding_of(root, image), -0.0);
  Attributes attributes = root.attributes().with({{attr::kAutoPad, "NOTSET"}});
  attributes.erase(attr::kPads);
  return patch.replace(root, patch.add(op::AveragePool, {padded}, attributes));
}

// The pool keeps a Transpose on each side, but the Concats and the norms after it need none.
Outcome continue_region_past_pool(const Node& root, Patch& patch) {
  if (channels_last_source(root.input(0)) == nullptr || !root.output()->has_rank(4)) return no_match();
  return root.output_count() == 1 ? replace_by_stand_in(root, patch) : decline("it gives indices too");
}

}  // namespace

Rules pool_rules() {
  return {{"pad-before-averaging",
           "for cuda, an AveragePool that counts uneven padding reads a Pad instead",
           {&op::AveragePool},
           pad_before_averaging,
           RuleKind::kLowering},
          {"continue-region-past-pool",
           "for cuda, a channels-last region goes on after a pool",
           {&op::MaxPool, &op::AveragePool},
           continue_region_past_pool,
           RuleKind::kLowering}};
}

}  // namespace cleave::cuda

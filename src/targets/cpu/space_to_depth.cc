// A convolution reads the pixels that a space-to-depth would have stacked, as in the Focus layer of YOLOX.
#include "targets/cpu/families.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// Each square of `side` pixels of the image becomes one pixel.
struct Stacking {
  Value* image;
  int64_t side;
  // For each place in the square, row by row, which run of the result's channels it fills.
  Ints runs;
};

// Which place of each square the part takes, if it is a Slice that takes just one.
std::optional<int64_t> place_in_square(const Value& part, const Value* image, int64_t side) {
  const Node* slice = part.produced_by(op::Slice);
  const auto axes = slice != nullptr && slice->input(0) == image ? sliced_axes(*slice) : std::nullopt;
  if (!axes || axes->size() != 2) return std::nullopt;
  int64_t place = 0;
  for (const SlicedAxis& each : *axes) {
    const SliceRange range = resolve(each, image->dim(each.axis));
    const int64_t first = range.first.constant().value_or(side);
    if (each.axis < 2 || each.step != side || first >= side || range.count * side != image->dim(each.axis))
      return std::nullopt;
    place += each.axis == 2 ? first * side : first;
  }
  return place;
}

std::optional<Stacking> as_stacked_slices(const Node& joined) {
  constexpr int64_t kSide = 2;
  const Node* first = joined.input(0)->produced_by(op::Slice);
  if (first == nullptr || !first->input(0)->has_rank(4) || joined.get(attr::kAxis) != 1 ||
      std::ssize(joined.inputs()) != kSide * kSide) {
    return std::nullopt;
  }
  Stacking stacking{first->input(0), kSide, Ints(kSide * kSide, -1)};
  for (int64_t run = 0; run < kSide * kSide; ++run) {
    const std::optional<int64_t> place = place_in_square(*joined.input(run), stacking.image, kSide);
    if (!place || stacking.runs[*place] >= 0) return std::nullopt;
    stacking.runs[*place] = run;
  }
  return stacking;
}

std::optional<Stacking> as_stacking(const Node* node) {
  constexpr int64_t kLongestSide = 16;
  if (node != nullptr && node->is(op::Concat)) return as_stacked_slices(*node);
  if (node == nullptr || !node->is(op::SpaceToDepth) || !node->input(0)->has_rank(4)) return std::nullopt;
  if (node->get_or(attr::kMode, "DCR") != "DCR") return std::nullopt;
  Value* image = node->input(0);
  const int64_t side = node->get(attr::kBlocksize);
  if (side < 2 || side > kLongestSide || !exact_div(image->dim(2), side) || !exact_div(image->dim(3), side))
    return std::nullopt;
  return Stacking{image, side, iota(0, side * side)};
}

// Conv(SpaceToDepth(x), w)  =>  Conv(x, w spread over a larger window), with longer strides
Outcome convolve_unstacked_pixels(const Node& root, Patch& patch) {
  const Node* stacker = root.input(0)->producer();
  const std::optional<Stacking> stacking = as_stacking(stacker);
  if (!stacking) return no_match();
  const Tensor* weights = dense_weights(root);
  if (weights == nullptr) return decline("it has groups, or no constant f32 weights");
  if (!root.has(attr::kPads) || !all_equal_to(root.get(attr::kDilations), 1))
    return decline("it is dilated, or its padding is not fixed");
  const Ints& shape = weights->shape();
  const int64_t side = stacking->side;
  const int64_t channels = shape[1] / (side * side);
  if (shape[1] % (side * side) != 0 || stacking->image->dim(1) != channels)
    return decline("the weights are not known to fit the image");
  if (shape[1] >= abi::kPanel && shape[2] * shape[3] > 1) return decline("Winograd's method would no longer serve");

  patch.consume(*stacker);
  std::vector<Tensor> by_place;
  for (const int64_t run : stacking->runs)
    by_place.push_back(sliced(*weights, 1, run * channels, (run + 1) * channels));
  const Tensor by_square = concatenated(by_place, 1).reshaped({shape[0], side, side, channels, shape[2], shape[3]});
  const Tensor spread =
      transposed(by_square, {0, 3, 4, 1, 5, 2}).reshaped({shape[0], channels, shape[2] * side, shape[3] * side});
  Attributes window = root.attributes().with({{attr::kKernelShape, Ints{shape[2], shape[3]}}});
  for (const Attr<Ints> key : {attr::kKernelShape, attr::kStrides, attr::kPads}) {
    Ints sizes = window.get(key);
    for (int64_t& size : sizes) size *= side;
    window.set({key, sizes});
  }
  return patch.replace(root, patch.add(op::Conv, {stacking->image, patch.constant(spread), root.input(2)}, window));
}

}  // namespace

Rules space_to_depth_rules() {
  return {{"convolve-unstacked-pixels",
           "a convolution with a larger window takes the place of a space-to-depth before it",
           {&op::Conv},
           convolve_unstacked_pixels}};
}

}  // namespace cleave

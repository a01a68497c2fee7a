// A convolution takes over the work of the copies beside it: Concats and upsamplings, as in the neck of a detector.
#include <algorithm>

#include "ops/expr/tensors.h"
#include "targets/cpu/families.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

bool has_one_tap(const Tensor& weights) { return weights.count() == weights.shape()[0] * weights.shape()[1]; }

bool mixes_single_pixels(const Node& conv, const Tensor& weights) {
  return has_one_tap(weights) && all_equal_to(conv.get(attr::kStrides), 1) &&
         all_equal_to(conv.get_or(attr::kPads, {}), 0);
}

// Only speed depends on it, so free sizes count as large ones.
int64_t typical_pixels(const Value& image) {
  const Dim pixels = product(std::span(image.shape()).subspan(2));
  return pixels.substitute([](Dim /*symbol*/) { return Dim(1024); }).constant().value_or(0);
}

// Empty if a 1x1 convolution with so many outputs can go before this Resize, and is faster there.
std::string why_not_convolve_first(const Node& resize, int64_t outputs) {
  const std::string& mode = resize.get(attr::kMode);
  if ((mode != "nearest" && mode != "linear") || resize.get(attr::kAntialias) ||
      resize.get(attr::kCoordinateTransformationMode) == "tf_crop_and_resize" ||
      resize.get(attr::kKeepAspectRatioPolicy) != "stretch") {
    return "its pixels are not plain averages of the input's";
  }
  const Value& small = *resize.input(0);
  const Value& large = *resize.output();
  const Tensor* scales = resize.input(2) != nullptr ? resize.input(2)->constant() : nullptr;
  // A scale of 1.1 may keep the number of channels, and still mix them.
  const bool keeps_channels = resize.input(3) != nullptr
                                  ? large.dim(1) == small.dim(1)
                                  : scales != nullptr && scales->count() > 1 && scales->to_doubles()[1] == 1;
  const auto is_channels = [&](int64_t axis) { return normalise_axis(axis, small.rank()) == 1; };
  if (resize.has(attr::kAxes) ? std::ranges::any_of(resize.get(attr::kAxes), is_channels) : !keeps_channels)
    return "it may mix the channels";
  if (typical_pixels(large) < 2 * typical_pixels(small)) return "it does not enlarge the image";
  if (!provably_less_equal(outputs, 2 * small.dim(1))) return "it would have many more channels to resize";
  return "";
}

// Conv1x1(Resize(x))  =>  Resize(Conv1x1(x)), which keeps the bias since each pixel's weights add up to 1
Outcome convolve_before_upsampling(const Node& root, Patch& patch) {
  const Node* resize = root.input(0)->produced_by(op::Resize);
  const Tensor* weights = resize != nullptr ? dense_weights(root) : nullptr;
  if (weights == nullptr || !mixes_single_pixels(root, *weights)) return no_match();
  const int64_t outputs = weights->shape()[0];
  if (const std::string reason = why_not_convolve_first(*resize, outputs); !reason.empty())
    return decline("{}", reason);
  patch.consume(*resize);
  Values inputs = resize->inputs();
  inputs[0] = patch.add_like(root, inputs_with(root.inputs(), 0, resize->input(0))).output();
  if (resize->input(3) != nullptr && !resize->has(attr::kAxes)) {
    const Expr sizes(patch, resize->input(3));
    const Expr channels = constant(patch, Tensor::list(Ints{outputs}));
    inputs[3] = concat({slice(sizes, 0, 0, 1), channels, slice(sizes, 0, 2, weights->rank())}, 0);
  }
  return patch.replace(root, patch.add_like(*resize, inputs).output());
}

// Conv(Concat(a, b), weights)  =>  Conv(a, its weights) + Conv(b, its weights)
Outcome convolve_before_concat(const Node& root, Patch& patch) {
  const Node* joined = root.input(0)->produced_by(op::Concat);
  const Tensor* weights = joined != nullptr && joined->get(attr::kAxis) == 1 ? dense_weights(root) : nullptr;
  if (weights == nullptr) return no_match();
  const int64_t outputs = weights->shape()[0];
  struct Part {
    Value* image;
    int64_t begin;
    int64_t end;
    bool is_upsampled;
  };
  std::vector<Part> parts;
  // In floats that are read or written for each pixel. One takes as long as this many multiply-adds.
  constexpr int64_t kMultiplyAddsPerFloat = 16;
  int64_t saved = 2 * weights->shape()[1];
  for (Value* image : joined->inputs()) {
    const int64_t channels = image->dim(1).constant().value_or(0);
    if (channels < abi::kPanel) return decline("a part has fewer than {} channels", abi::kPanel);
    // A sum would broadcast where the Concat refuses.
    Shape shape = image->shape();
    shape[1] = joined->output()->dim(1);
    if (shape != joined->output()->shape()) return decline("the parts are not known to have one size");
    const Node* resize = image->has_one_use() ? image->produced_by(op::Resize) : nullptr;
    const bool is_upsampled =
        resize != nullptr && mixes_single_pixels(root, *weights) && why_not_convolve_first(*resize, outputs).empty();
    if (is_upsampled) saved += channels * outputs / 2 / kMultiplyAddsPerFloat;
    const int64_t begin = parts.empty() ? 0 : parts.back().end;
    parts.push_back({image, begin, begin + channels, is_upsampled});
  }
  if (parts.back().end != weights->shape()[1]) return decline("the weights do not fit the parts");
  // Each sum so far is written and read again, and a shorter product is a little slower. Winograd's method also
  // transforms each sum.
  const int64_t stride = product(root.get(attr::kStrides));
  const int64_t passes = has_one_tap(*weights) || stride > 1 ? 3 : 6;
  if (passes * outputs * (std::ssize(parts) - 1) / stride > saved)
    return decline("the sums would cost more than the Concat");

  patch.consume(*joined);
  // The others come last, since a convolution can take the sum so far as its residual.
  std::ranges::stable_partition(parts, &Part::is_upsampled);
  Value* sum = nullptr;
  for (const Part& part : parts) {
    Value* own_weights = patch.constant(sliced(*weights, 1, part.begin, part.end));
    Value* bias = &part == &parts.back() ? root.input(2) : nullptr;
    Value* term = patch.add_like(root, {part.image, own_weights, bias}).output();
    sum = sum != nullptr ? patch.add(op::Add, {sum, term}) : term;
  }
  return patch.replace(root, sum);
}

// DepthToSpace<CRD>(Conv(x, w))  =>  DepthToSpace<DCR>(Conv(x, w with its filters in that order))
Outcome sort_filters_for_shuffle(const Node& root, Patch& patch) {
  const Node* conv = root.input(0)->produced_by(op::Conv);
  if (conv == nullptr || dense_weights(*conv) == nullptr || root.get(attr::kMode) != "CRD") return no_match();
  const int64_t filters = dense_weights(*conv)->shape()[0];
  const int64_t side = root.get(attr::kBlocksize);
  if (side < 1 || side > filters || filters % (side * side) != 0) return no_match();
  Values inputs = conv->inputs();
  for (Value*& parameter : std::span(inputs).subspan(1)) {
    if (parameter == nullptr) continue;
    const Tensor* tensor = parameter->constant();
    if (tensor == nullptr || tensor->rank() == 0 || tensor->shape()[0] != filters)
      return decline("the bias is not a constant for each filter");
    const Tensor by_channel = tensor->reshaped({filters / (side * side), side * side, tensor->count() / filters});
    parameter = patch.constant(transposed(by_channel, {1, 0, 2}).reshaped(tensor->shape()));
  }
  patch.consume(*conv);
  Value* sorted = patch.add_like(*conv, inputs).output();
  return patch.replace(root, patch.add(op::DepthToSpace, {sorted}, root.attributes().with({{attr::kMode, "DCR"}})));
}

}  // namespace

const Tensor* dense_weights(const Node& conv) {
  const Tensor* weights = conv.input(1)->constant();
  const bool is_dense = weights != nullptr && weights->dtype() == DType::kF32 && weights->rank() >= 3 &&
                        weights->count() > 0 && conv.get(attr::kGroup) == 1;
  return is_dense ? weights : nullptr;
}

Rules hoisting_rules() {
  return {{"convolve-before-upsampling",
           "a 1x1 convolution runs on the smaller image, before a Resize",
           {&op::Conv},
           convolve_before_upsampling},
          {"convolve-before-concat",
           "a convolution adds up its products with each part of a Concat, which is then never written",
           {&op::Conv},
           convolve_before_concat},
          {"sort-filters-for-shuffle",
           "a convolution before a pixel shuffle gives each new pixel's channels together",
           {&op::DepthToSpace},
           sort_filters_for_shuffle}};
}

}  // namespace cleave

// The operators that make an image larger by spreading channels over pixels join a channels-last region.
#include <algorithm>
#include <cstring>
#include <ranges>

#include "operators/convolution/rules.h"
#include "operators/pixel_shuffle/pixel_shuffle.h"
#include "ops/stored/images.h"
#include "targets/cpu/regions.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// One axis of a ConvTranspose, as a convolution. Before the padding is cut off, the output at q * stride + phase reads
// the inputs q, q - 1, ... through the taps at phase, phase + stride, ... So each phase is a convolution of its own.
struct PhasedAxis {
  PhasedAxis(const Node& node, size_t axis)
      : taps(node.get(attr::kKernelShape)[axis]),
        stride(node.get(attr::kStrides)[axis]),
        dilation(node.get(attr::kDilations)[axis]) {
    const Ints& pads = node.get(attr::kPads);
    // One pixel has no next to be a stride away. With a phase for each tap, none of them then reads padding.
    const Value& image = *node.input(0);
    if (image.has_shape() && image.dim(static_cast<int64_t>(axis) + 2) == 1 && dilation == 1)
      stride = std::max(stride, taps);
    const int64_t reach = (taps - 1) * dilation;
    window = (taps - 1) / stride + 1;
    const int64_t extra = node.has(attr::kOutputPadding) ? node.get(attr::kOutputPadding)[axis] : 0;
    // How far the output goes past the first phase of the last input.
    const int64_t overhang = reach + extra - pads[pads.size() / 2 + axis];
    // A short phase gives up a pixel of padding with its first place.
    pad_before = std::max<int64_t>(reach / stride - pads[axis] / stride, has_short_phases() ? 1 : 0);
    pad_after = std::max<int64_t>(overhang, 0) / stride;
    crop_before = pads[axis] - (reach / stride - pad_before) * stride;
    crop_after = (pad_after + 1) * stride - 1 - overhang;
  }

  // The source's tap that a place in a phase's window stands for, or -1 if there is none.
  int64_t tap_at(int64_t phase, int64_t place) const {
    const int64_t tap = (window - 1 - place) * stride + phase;
    return tap < taps ? tap : -1;
  }

  // A short phase has no tap for its first place. A zero cannot stand in, since it would make NaN of an infinity.
  bool is_short(int64_t phase) const { return tap_at(phase, 0) < 0; }
  bool has_short_phases() const { return is_short(stride - 1); }
  // Whether a phase has no tap at all, or lacks some in the middle of its window.
  bool has_gaps() const { return taps < stride || (stride > 1 && dilation > 1); }

  // If the crops add up to a stride, each phase loses one output. The early phases lose their first, and the
  // others their last.
  bool has_spare_output() const {
    if (crop_before + crop_after != stride || std::min({crop_before, crop_after, pad_after}) <= 0) return false;
    return pad_before > (is_short(crop_before - 1) ? 1 : 0);
  }

  int64_t taps = 1;
  int64_t stride = 1;
  int64_t dilation = 1;
  int64_t window = 1;
  int64_t pad_before = 0;
  int64_t pad_after = 0;
  int64_t crop_before = 0;
  int64_t crop_after = 0;
};

using PhasedAxes = std::vector<PhasedAxis>;

// The first member of each axis, then the next, as an attribute lists them.
Ints list(const PhasedAxes& axes, std::initializer_list<int64_t PhasedAxis::*> members) {
  Ints entries;
  for (const auto member : members) std::ranges::transform(axes, std::back_inserter(entries), member);
  return entries;
}

// The source's tap that a place in a phase's window stands for, or -1. All three are numbered through the axes.
int64_t source_tap(const PhasedAxes& axes, int64_t phase, int64_t place) {
  int64_t tap = 0;
  int64_t taps_after = 1;
  for (const PhasedAxis& axis : std::views::reverse(axes)) {
    const int64_t along = axis.tap_at(phase % axis.stride, place % axis.window);
    if (along < 0) return -1;
    tap += along * taps_after;
    taps_after *= axis.taps;
    phase /= axis.stride;
    place /= axis.window;
  }
  return tap;
}

// [inputs, outputs, taps...] to [phases * outputs, inputs, window...]
Tensor filters_by_phase(const Tensor& filters, const PhasedAxes& axes) {
  const int64_t inputs = filters.shape()[0];
  const int64_t outputs = filters.shape()[1];
  const int64_t taps = filters.count() / inputs / outputs;
  Ints shape{outputs, inputs};
  std::string name = "phases";
  for (const PhasedAxis& axis : axes) {
    shape.front() *= axis.stride;
    shape.push_back(axis.window);
    name += format(" {}", axis.stride);
  }
  return Tensor::recipe(name, DType::kF32, shape, {filters}, [=](auto sources, auto out) {
    const Bytes source = sources[0].bytes();
    std::ranges::fill(out, std::byte{0});
    const int64_t places = product(std::span(shape).subspan(2));
    for (int64_t phase = 0; phase < shape.front() / outputs; ++phase) {
      for (int64_t place = 0; place < places; ++place) {
        const int64_t tap = source_tap(axes, phase, place);
        for (int64_t pair = 0; tap >= 0 && pair < outputs * inputs; ++pair) {
          const int64_t from = (pair % inputs * outputs + pair / inputs) * taps + tap;
          const int64_t to = (phase * outputs * inputs + pair) * places + place;
          std::memcpy(out.data() + to * sizeof(float), source.data() + from * sizeof(float), sizeof(float));
        }
      }
    }
  });
}

// [groups * inputs, outputs, taps...] to [inputs, groups * outputs, taps...]
Tensor groups_among_outputs(const Tensor& filters, int64_t groups) {
  if (groups == 1) return filters;
  Ints shape = filters.shape();
  shape[0] /= groups;
  shape[1] *= groups;
  return transposed(filters.reshaped({groups, shape[0], filters.count() / groups / shape[0]}), {1, 0, 2})
      .reshaped(shape);
}

// Whether so much of the work would be cropped that the phases should each have their own padding.
bool has_large_border(const Value& image, const PhasedAxes& axes) {
  constexpr double kLargestGrowth = 1.2;
  double growth = 1;
  for (size_t axis = 0; image.has_shape() && axis < axes.size(); ++axis) {
    const int64_t size = image.dim(static_cast<int64_t>(axis) + 2).constant().value_or(0);
    if (size > 0 && axes[axis].has_spare_output()) growth *= 1 + 1 / static_cast<double>(size);
  }
  return growth > kLargestGrowth;
}

// The channels of all phases, from a convolution for each. These leave out spare outputs.
Value* add_each_phase(Builder& builder, const ConvolutionSpec& whole, const PhasedAxes& axes) {
  const int64_t phases = product(list(axes, {&PhasedAxis::stride}));
  const int64_t outputs = whole.filters.shape()[0] / phases;
  Values results;
  for (int64_t place = 0; place < phases; ++place) {
    Ints pads = whole.window.get(attr::kPads);
    Ints kernel = whole.window.get(attr::kKernelShape);
    int64_t phase = 0;
    int64_t phases_after = phases;
    for (size_t index = 0; index < axes.size(); ++index) {
      const PhasedAxis& axis = axes[index];
      phases_after /= axis.stride;
      int64_t along = place / phases_after % axis.stride;
      if (axis.has_spare_output()) {
        along = (along + axis.crop_before) % axis.stride;
        --pads[along < axis.crop_before ? index : axes.size() + index];
      }
      if (axis.is_short(along)) {
        --kernel[index];
        --pads[index];
      }
      phase += along * phases_after;
    }
    ConvolutionSpec spec = whole;
    spec.filters = sliced(whole.filters, 0, phase * outputs, (phase + 1) * outputs);
    for (int64_t index = 0; index < std::ssize(axes); ++index) {
      const int64_t window = axes[index].window;
      if (kernel[index] < window) spec.filters = sliced(spec.filters, index + 2, 1, window);
    }
    spec.window = whole.window.with({{attr::kKernelShape, kernel}, {attr::kPads, pads}});
    results.push_back(add_convolution(builder, spec));
  }
  return builder.add(op::Concat, results, {{attr::kAxis, -1}});
}

// What is left to crop after `add_each_phase`.
Ints crops_without_spare_outputs(PhasedAxes axes) {
  for (PhasedAxis& axis : axes) {
    if (axis.has_spare_output()) axis.crop_before = axis.crop_after = 0;
  }
  return list(axes, {&PhasedAxis::crop_before, &PhasedAxis::crop_after});
}

std::string why_not_convolution(const Node& node) {
  const Tensor* filters = node.input(1)->constant();
  if (filters == nullptr) return "the weights are not constant";
  if (filters->dtype() != DType::kF32) return format("there is no kernel for {}", filters->dtype());
  if (filters->count() == 0) return "the weights are empty";
  if (filters->rank() > 5) return "the window slides along more than three axes";
  const int64_t groups = node.get(attr::kGroup);
  if (groups < 1 || filters->shape()[0] % groups != 0) return format("its inputs do not make {} groups", groups);
  if (groups > 1 && !has_kernel_for_group(filters->shape()[0] / groups, filters->shape()[1]))
    return "its groups have many inputs and few outputs";
  if (node.has(attr::kOutputShape) || !node.has(attr::kPads)) return "runtimes disagree on this automatic padding";
  constexpr int64_t kLargestSetting = 1 << 12;
  for (const Attr<Ints> key : {attr::kStrides, attr::kDilations, attr::kPads, attr::kOutputPadding}) {
    const auto fits = [](int64_t entry) { return entry >= 0 && entry <= kLargestSetting; };
    if (!std::ranges::all_of(node.get_or(key, {}), fits)) return format("{} is out of range", key.name);
  }
  return "";
}

// ConvTranspose(x, constant)  =>  Transpose(PixelShuffle(Convolution(Transpose(x), the filters of all phases)))
Outcome lower_conv_transpose(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_convolution(root); !reason.empty()) return decline("{}", reason);
  const Tensor& filters = *root.input(1)->constant();
  const int64_t rank = filters.rank();
  PhasedAxes axes;
  for (int64_t axis = 0; axis < rank - 2; ++axis) axes.emplace_back(root, axis);
  const Ints factors = list(axes, {&PhasedAxis::stride});
  const int64_t phases = product(factors);
  if (std::ranges::any_of(axes, &PhasedAxis::has_gaps))
    return decline("its taps leave gaps in the phases of its stride");
  // In one convolution, the outputs of a group would lie apart, and all phases would have one window.
  constexpr int64_t kMostSeparatePhases = 64;
  const int64_t groups = root.get(attr::kGroup);
  const bool must_separate = groups > 1 || std::ranges::any_of(axes, &PhasedAxis::has_short_phases);
  if (must_separate && phases > kMostSeparatePhases)
    return decline("it would be more than {} convolutions", kMostSeparatePhases);

  const bool separates_phases =
      phases > 1 && phases <= kMostSeparatePhases && (must_separate || has_large_border(*root.input(0), axes));
  const Ints crops = separates_phases ? crops_without_spare_outputs(axes)
                                      : list(axes, {&PhasedAxis::crop_before, &PhasedAxis::crop_after});
  const bool needs_shuffle = phases > 1 || !all_equal_to(crops, 0);
  Value* bias = root.input(2);
  const ConvolutionSpec spec{.image = region_input(patch, root),
                             .filters = filters_by_phase(groups_among_outputs(filters, groups), axes),
                             .bias = needs_shuffle ? nullptr : bias,
                             .groups = groups,
                             .window = {{attr::kKernelShape, list(axes, {&PhasedAxis::window})},
                                        {attr::kStrides, Ints(axes.size(), 1)},
                                        {attr::kDilations, list(axes, {&PhasedAxis::dilation})},
                                        {attr::kPads, list(axes, {&PhasedAxis::pad_before, &PhasedAxis::pad_after})}}};
  Value* result = separates_phases ? add_each_phase(patch, spec, axes) : add_convolution(patch, spec);
  if (needs_shuffle) {
    result = patch.add(op::PixelShuffle, {result, nullptr, bias},
                       {{abi::pixel_shuffle::kFactors, factors}, {abi::pixel_shuffle::kCrops, crops}});
  }
  return patch.replace(root, add_channels_first(patch, result, rank));
}

// DepthToSpace(x)  =>  Transpose(PixelShuffle(Transpose(x)))
Outcome lower_depth_to_space(const Node& root, Patch& patch) {
  if (const std::string reason = why_not_join_region(root); !reason.empty()) return decline("{}", reason);
  const int64_t side = root.get(attr::kBlocksize);
  const Attributes factors{{abi::pixel_shuffle::kFactors, Ints{side, side}}};
  if (root.get(attr::kMode) == "DCR" || root.output()->dim(1) == 1)
    return replace_in_region(root, patch, op::PixelShuffle, {}, factors);

  // In the mode CRD each pixel's channels lie apart, so a Gather first brings them together.
  const auto channels = root.output()->dim(1).constant();
  if (!channels || *channels == 0) return decline("the number of channels is not fixed");
  Ints order = iota(0, *channels * side * side);
  for (int64_t& index : order) index = index % *channels * side * side + index / *channels;
  Value* sorted = patch.add(op::Gather, {region_input(patch, root), patch.ints(order)}, {{attr::kAxis, 3}});
  return patch.replace(root, add_channels_first(patch, patch.add(op::PixelShuffle, {sorted}, factors), 4));
}

}  // namespace

Rules pixel_shuffle_rules() {
  return {{"lower-conv-transpose",
           "a ConvTranspose runs as a convolution for the phases of its stride",
           {&op::ConvTranspose},
           lower_conv_transpose,
           RuleKind::kLowering,
           /*may_grow_file=*/true},
          {"lower-depth-to-space",
           "a DepthToSpace joins a channels-last region",
           {&op::DepthToSpace},
           lower_depth_to_space,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

}  // namespace cleave

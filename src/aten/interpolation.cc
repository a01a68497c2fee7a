// torch.nn.functional.interpolate. Resize serves where it provably samples the same places; the rest is spelled out.
#include <algorithm>
#include <cmath>

#include "aten/families.h"

namespace cleave::aten {
namespace {

enum class Mode : uint8_t { kNearest, kNearestExact, kLinear, kCubic };

struct ResizedAxis {
  int64_t axis;
  Expr from;
  Expr to;
  // As the caller gave it. It then sets the sampling, even where the size was rounded.
  std::optional<double> factor;
  bool aligns_corners;

  // to / from, where that is fixed and is also what the sampling uses.
  std::optional<double> exact_ratio() const {
    if (factor && *factor == std::floor(*factor)) return factor;
    if (!from.is_literal() || !to.is_literal()) return std::nullopt;
    const double ratio = *to.known() / *from.known();
    return !factor || *factor == ratio ? std::optional(ratio) : std::nullopt;
  }

  // Input pixels for each output pixel, rounded as PyTorch rounds it.
  Expr step(DType type) const {
    if (aligns_corners) return (from - 1).to(type) / maximum(to - 1, 1).to(type) * (to > 1).to(type);
    return factor ? Expr(1 / *factor).to(type) : from.to(type) / to.to(type);
  }
};

std::vector<ResizedAxis> resized_axes(const Call& c, int64_t rank, bool aligns_corners) {
  const Expr x = c.self();
  if (x.rank() != rank + 2) fail("{} does not have {} spatial axes", x.value()->type(), rank);
  const Exprs per_axis{c["scales_d"], c["scales_h"], c["scales_w"]};
  const Exprs factors =
      c.has("scale_factors") ? c.numbers("scale_factors", rank) : Exprs(per_axis.end() - rank, per_axis.end());
  std::vector<ResizedAxis> axes;
  for (int64_t i = 0; i < rank; ++i) {
    ResizedAxis& resized = axes.emplace_back(ResizedAxis{i + 2, x.size(i + 2), {}, {}, aligns_corners});
    const std::optional<double> factor = factors[i] ? factors[i].known() : std::nullopt;
    if (factors[i] && !factor) fail("its scale factors must be fixed");
    if (factor > 0.0 && !aligns_corners) resized.factor = factor;
    if (c.has("output_size")) {
      resized.to = c.numbers("output_size", rank)[i];
    } else {
      if (!(factor > 0.0)) fail("it has neither a size nor a positive scale factor");
      resized.to =
          *factor == std::floor(*factor) ? resized.from * to_integer(*factor) : to_integer(resized.from * *factor);
    }
  }
  return axes;
}

DType coordinate_type(Expr x) { return x.dtype() == DType::kF64 ? DType::kF64 : DType::kF32; }

// Null unless each axis grows by a fixed, whole factor.
Expr whole_factors(const std::vector<ResizedAxis>& axes) {
  std::vector<double> factors{1, 1};
  for (const ResizedAxis& resized : axes) {
    const auto ratio = resized.exact_ratio();
    if (!ratio || *ratio < 1 || *ratio != std::floor(*ratio)) return {};
    if (resized.to.symbolic() != (resized.from * to_integer(*ratio)).symbolic()) return {};
    factors.push_back(*ratio);
  }
  return constant(Tensor::of_doubles(DType::kF32, {std::ssize(factors)}, factors));
}

// For small images PyTorch has another kernel, which ignores the factor of an axis that stays or doubles in size.
Expr nearest_step(const ResizedAxis& resized, const std::vector<ResizedAxis>& axes) {
  constexpr int64_t kLargestSmallImage = 128;
  const Expr step = resized.step(DType::kF32);
  if (!resized.factor || axes.size() != 2) return step;
  const Expr is_small = axes[0].to + axes[1].to <= kLargestSmallImage;
  const Expr doubles = is_small & equal(resized.to, resized.from * 2);
  return where(is_small & equal(resized.to, resized.from), 1, where(doubles, 0.5, step));
}

// At other ratios, Resize's division and PyTorch's multiplication round to different pixels.
Expr nearest(Expr x, const std::vector<ResizedAxis>& axes, bool is_exact) {
  if (const Expr factors = whole_factors(axes); factors && is_float(x.dtype()) && x.dtype() != DType::kF64) {
    return emit(op::Resize, {x, Expr(), factors},
                {{attr::kCoordinateTransformationMode, "asymmetric"}, {attr::kNearestMode, "floor"}});
  }
  for (const ResizedAxis& resized : axes) {
    const Expr target = arange(resized.to).to(DType::kF32);
    const Expr step = is_exact ? resized.step(DType::kF32) : nearest_step(resized, axes);
    const Expr source = floor((is_exact ? target + 0.5 : target) * step);
    x = take(x, resized.axis, minimum(source.to(DType::kI64), resized.from - 1));
  }
  return x;
}

// The weight of a pixel at this distance.
Expr filter(Mode mode, Expr distance, double cubic_slope) {
  const Expr d = abs(distance);
  if (mode == Mode::kLinear) return maximum(1 - d, 0);
  const Expr near = ((cubic_slope + 2) * d - (cubic_slope + 3)) * d * d + 1;
  const Expr far = (((d - 5) * d + 8) * d - 4) * cubic_slope;
  return where(d < 1, near, where(d < 2, far, 0));
}

Expr interpolate_axis(Expr x, const ResizedAxis& resized, Mode mode) {
  const DType type = coordinate_type(x);
  const Expr target = arange(resized.to).to(type);
  Expr source = resized.aligns_corners ? target * resized.step(type) : (target + 0.5) * resized.step(type) - 0.5;
  // PyTorch copies an axis whose size stays, whatever the factor.
  if (mode == Mode::kLinear) source = where(equal(resized.from, resized.to), target, maximum(source, 0));
  const int reach = mode == Mode::kLinear ? 1 : 2;
  Expr y;
  for (int tap = 1 - reach; tap <= reach; ++tap) {
    const Expr pixel = floor(source) + tap;
    const Expr weight = along(filter(mode, source - pixel, -0.75).to(x.dtype()), resized.axis, x.rank());
    const Expr term = take(x, resized.axis, clamp(pixel.to(DType::kI64), 0, resized.from - 1)) * weight;
    y = y ? y + term : term;
  }
  return y;
}

// When shrinking, the filter widens by the step. Weights outside the image are left out.
Expr antialias_axis(Expr x, const ResizedAxis& resized, Mode mode) {
  const DType type = coordinate_type(x);
  const Expr step = resized.step(type);
  const Expr centre = (arange(resized.to).to(type) + 0.5) * step;
  const Expr pixel = unsqueeze(arange(resized.from).to(type) + 0.5, 1);
  const Expr weights = filter(mode, (pixel - centre) / maximum(step, 1), -0.5);
  const Expr matrix = weights / sum(weights, {0}, true);
  const Expr copy = equal(pixel, arange(resized.to).to(type) + 0.5).to(type);
  return mix_axis(x, resized.axis, where(equal(resized.from, resized.to), copy, matrix));
}

Expr smooth(Expr x, const std::vector<ResizedAxis>& axes, Mode mode) {
  const auto samples_by_sizes = [](const ResizedAxis& resized) { return !resized.factor || resized.exact_ratio(); };
  if (x.dtype() == DType::kF64 || !std::ranges::all_of(axes, samples_by_sizes)) {
    for (const ResizedAxis& resized : axes) x = interpolate_axis(x, resized, mode);
    return x;
  }
  const Attributes attributes{
      {attr::kMode, mode == Mode::kLinear ? "linear" : "cubic"},
      {attr::kCoordinateTransformationMode, axes.front().aligns_corners ? "align_corners" : "half_pixel"}};
  if (const Expr factors = whole_factors(axes)) return emit(op::Resize, {x, Expr(), factors}, attributes);
  Exprs sizes = x.sizes(0, 2);
  for (const ResizedAxis& resized : axes) sizes.push_back(resized.to);
  return emit(op::Resize, {x, Expr(), Expr(), pack(sizes)}, attributes);
}

template <int64_t kRank, Mode kMode, bool kAntialiases = false>
Expr upsample(const Call& c) {
  Expr x = c.self();
  if (kMode == Mode::kNearest || kMode == Mode::kNearestExact) {
    return nearest(x, resized_axes(c, kRank, false), kMode == Mode::kNearestExact);
  }
  if (!is_float(x.dtype())) fail("only floats can be interpolated smoothly");
  const std::vector<ResizedAxis> axes = resized_axes(c, kRank, c.flag("align_corners"));
  if (!kAntialiases) return smooth(x, axes, kMode);
  for (const ResizedAxis& resized : axes) x = antialias_axis(x, resized, kMode);
  return x;
}

}  // namespace

#define SCALES "scale_factors?, scales_d?, scales_h?, scales_w|scales?)"
#define NEAREST "(self, output_size?, " SCALES
#define SMOOTH "(self, output_size?, align_corners, " SCALES

Lowerings interpolation_lowerings() {
  return {
      {"upsample_nearest1d" NEAREST, upsample<1, Mode::kNearest>},
      {"upsample_nearest2d" NEAREST, upsample<2, Mode::kNearest>},
      {"upsample_nearest3d" NEAREST, upsample<3, Mode::kNearest>},
      {"_upsample_nearest_exact1d" NEAREST, upsample<1, Mode::kNearestExact>},
      {"_upsample_nearest_exact2d" NEAREST, upsample<2, Mode::kNearestExact>},
      {"_upsample_nearest_exact3d" NEAREST, upsample<3, Mode::kNearestExact>},
      {"upsample_linear1d" SMOOTH, upsample<1, Mode::kLinear>},
      {"upsample_bilinear2d" SMOOTH, upsample<2, Mode::kLinear>},
      {"upsample_trilinear3d" SMOOTH, upsample<3, Mode::kLinear>},
      {"upsample_bicubic2d" SMOOTH, upsample<2, Mode::kCubic>},
      {"_upsample_bilinear2d_aa" SMOOTH, upsample<2, Mode::kLinear, true>},
      {"_upsample_bicubic2d_aa" SMOOTH, upsample<2, Mode::kCubic, true>},
  };
}

}  // namespace cleave::aten

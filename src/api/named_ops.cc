// The operations that have names of their own, with the meaning that NumPy or PyTorch gives them.
#include <algorithm>
#include <cmath>

#include "api/arrays.h"
#include "base/error.h"
#include "cleave/ops.h"

namespace cleave::ops {
namespace {

Array list(Ints values) {
  const int64_t count = std::ssize(values);
  return Array::of(std::move(values), {count});
}

Array scalar(int64_t value) { return Array::of(Ints{value}, {}); }

Array reshaped(Array array, Ints shape) {
  array.shape = std::move(shape);
  return array;
}

Array with_last_axis_of_one(Array array) {
  array.shape.push_back(1);
  return array;
}

// From [..., 2] of real and imaginary parts.
Array as_complex(Array parts) {
  parts.type = parts.type == ElementType::kFloat64 ? ElementType::kComplex128 : ElementType::kComplex64;
  parts.shape.pop_back();
  return parts;
}

void require_real_signal(const Array& signal) {
  if (signal.type != ElementType::kFloat32 && signal.type != ElementType::kFloat64)
    fail("the signal is of type {}, expected f32 or f64", as_tensor(signal).dtype());
}

// Along the last axis.
Array padded(const Array& array, int64_t before, int64_t after, const char* mode) {
  return op("Pad", {array, list({before, after}), std::nullopt, list({-1})}, {{"mode", mode}}).front();
}

std::map<std::string, Attribute> resize_attributes(const Interpolation& how) {
  if (how.mode == "nearest") {
    if (how.align_corners || how.antialias) fail_usage("the nearest mode has neither align_corners nor antialias");
    return {{"coordinate_transformation_mode", "asymmetric"}, {"nearest_mode", "floor"}};
  }
  const bool is_cubic = how.mode == "bicubic";
  if (!is_cubic && how.mode != "linear" && how.mode != "bilinear" && how.mode != "trilinear")
    fail_usage("the mode is \"{}\", expected nearest, bilinear or bicubic", how.mode);
  if (how.align_corners && how.antialias) fail_usage("antialias cannot go with align_corners");
  // With antialiasing PyTorch follows Pillow, which has another cubic and drops what lies outside.
  return {{"mode", is_cubic ? "cubic" : "linear"},
          {"coordinate_transformation_mode", how.align_corners ? "align_corners" : "half_pixel"},
          {"cubic_coeff_a", how.antialias ? -0.5 : -0.75},
          {"antialias", int64_t{how.antialias ? 1 : 0}},
          {"exclude_outside", int64_t{how.antialias ? 1 : 0}}};
}

}  // namespace

Array interpolate(const Array& images, const Interpolation& how) {
  if (how.size.empty() == how.scale_factor.empty()) fail_usage("give either a size or a scale factor");
  const size_t axes = how.size.size() + how.scale_factor.size();
  if (images.shape.size() != axes + 2)
    fail("the images are {}, expected a batch, channels and {} more axes", to_string(images.shape), axes);
  Ints sizes{images.shape[0], images.shape[1]};
  std::vector<float> scales{1, 1};
  for (size_t axis = 0; axis < axes; ++axis) {
    const auto before = static_cast<double>(images.shape[axis + 2]);
    const double after =
        how.size.empty() ? std::floor(before * how.scale_factor[axis]) : static_cast<double>(how.size[axis]);
    const bool is_a_size = after >= 1 && after <= INT32_MAX;
    if (!is_a_size) fail_usage("a side of the result would be {}", after);
    sizes.push_back(static_cast<int64_t>(after));
    if (!how.size.empty()) continue;
    // The runtime multiplies in float32, which may land on the other side of a whole number.
    auto scale = static_cast<float>(how.scale_factor[axis]);
    const auto side = [&] { return std::floor(scale * static_cast<float>(before)); };
    if (side() != after) scale = std::nextafter(scale, side() < after ? HUGE_VALF : 0);
    scales.push_back(scale);
  }
  const auto attributes = resize_attributes(how);
  if (!how.size.empty() || how.align_corners)
    return op("Resize", {images, std::nullopt, std::nullopt, list(sizes)}, attributes).front();
  return op("Resize", {images, std::nullopt, Array::of(scales, {std::ssize(scales)})}, attributes).front();
}

Array matmul(const Array& left, const Array& right) { return op("MatMul", {left, right}).front(); }

Array rfft(const Array& signal, std::optional<int64_t> length, int64_t axis) {
  require_real_signal(signal);
  axis = normalise_axis(axis, std::ssize(signal.shape));
  const int64_t points = length.value_or(signal.shape[axis]);
  if (points < 1 || signal.shape[axis] == 0) fail_usage("the transform needs at least one point");
  const auto sizes = std::span(signal.shape);
  const Array lines = reshaped(signal, {product(sizes.first(axis)), sizes[axis], product(sizes.subspan(axis + 1)), 1});
  Ints shape = signal.shape;
  shape[axis] = points / 2 + 1;
  const Array parts = op("DFT", {lines, scalar(points), scalar(1)}, {{"onesided", int64_t{1}}}).front();
  return reshaped(as_complex(parts), shape);
}

Array stft(const Array& signal, const Framing& framing) {
  require_real_signal(signal);
  if (signal.shape.size() != 1 && signal.shape.size() != 2)
    fail("the signal is {}, expected [samples] or [batch, samples]", to_string(signal.shape));
  const int64_t length = framing.n_fft;
  const int64_t hop = framing.hop_length.value_or(length / 4);
  if (length < 1 || hop < 1) fail_usage("n_fft and hop_length must be at least 1");
  const int64_t samples = signal.shape.back();
  if (framing.center ? samples <= length / 2 : samples < length)
    fail("{} samples are too few for frames of {}", samples, length);

  std::optional<Array> window = framing.window;
  if (window) {
    if (window->shape.size() != 1 || window->shape[0] > length || window->type != signal.type)
      fail("the window must be of the signal's type, with one axis of at most {}", length);
    const int64_t spare = length - window->shape[0];
    if (spare > 0) window = padded(*window, spare / 2, spare - spare / 2, "constant");
  }
  Array rows = signal.shape.size() == 1 ? reshaped(signal, {1, samples}) : signal;
  if (framing.center) rows = padded(rows, length / 2, length / 2, "reflect");
  const Array frames = op("STFT", {with_last_axis_of_one(rows), scalar(hop), window, scalar(length)}).front();
  Array result = as_complex(op("Transpose", {frames}, {{"perm", Ints{0, 2, 1, 3}}}).front());
  if (signal.shape.size() == 1) result.shape.erase(result.shape.begin());
  return result;
}

TopK top_k(const Array& array, int64_t k, int64_t axis, bool largest) {
  const std::vector<Array> results =
      op("TopK", {array, list({k})}, {{"axis", axis}, {"largest", int64_t{largest ? 1 : 0}}});
  return {results[0], results[1]};
}

Array slice(const Array& array, const Ints& starts, const Ints& ends, const Ints& axes, const Ints& steps) {
  const auto unless_empty = [](const Ints& values) {
    return values.empty() ? std::nullopt : std::optional(list(values));
  };
  return op("Slice", {array, list(starts), list(ends), unless_empty(axes), unless_empty(steps)}).front();
}

}  // namespace cleave::ops

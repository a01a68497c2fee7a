// The ways of resizing that Resize lacks. Each axis is multiplied by a matrix of weights, [old size, new size].
#include <cmath>
#include <numbers>

#include "aten/tensors.h"
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

using aten::Expr;

// The new size along a spatial axis.
Expr new_size(NodeContext& c, int64_t axis) { return Expr::item(aten::take(c.input(1), 0, axis)); }

Operands resized(NodeContext& c, Expr (*weights)(NodeContext&, Expr old_size, int64_t axis)) {
  Expr image = Expr(c.input(0)).to(DType::kF32);
  for (const int64_t axis : {0, 1}) image = mix_axis(image, axis + 1, weights(c, image.size(axis + 1), axis));
  return {image.value()};
}

// Each pixel counts by how much of it the new one covers. What lies beyond the edge repeats the last.
Expr area_weights(NodeContext& c, Expr old_size, int64_t axis) {
  const Expr count = new_size(c, axis);
  const Expr shortening = c.node.flag("align_corners") ? minimum(count - 1, 1) : 0;
  const Expr step = (old_size - shortening).to(DType::kF32) / (count - shortening).to(DType::kF32);
  const Expr target = arange(count).to(DType::kF32);
  const Expr pixel = unsqueeze(arange(old_size), 1);
  const Expr pixel_end = where(equal(pixel, old_size - 1), HUGE_VAL, (pixel + 1).to(DType::kF32));
  const Expr covered = minimum(pixel_end, (target + 1) * step) - maximum(pixel.to(DType::kF32), target * step);
  // An image of one pixel with aligned corners has a step of 0.
  return where(step > 0, maximum(covered, 0) / step, 1);
}

Expr lanczos(Expr distance, int lobes) {
  const Expr angle = distance * std::numbers::pi;
  const Expr wave = aten::emit(op::Sin, {angle}) * aten::emit(op::Sin, {angle / lobes}) * lobes / (angle * angle);
  return where(distance > lobes, 0, where(distance <= 1e-3, 1, wave));
}

// Mitchell and Netravali's family of cubics, which has Keys' at b = 0 and c = 1/2.
Expr cubic(Expr d, double b, double c) {
  const Expr near = ((12 - 9 * b - 6 * c) * d + (12 * b + 6 * c - 18)) * d * d + (6 - 2 * b);
  const Expr far = (((-b - 6 * c) * d + (6 * b + 30 * c)) * d - (12 * b + 48 * c)) * d + (8 * b + 24 * c);
  return where(d < 1, near, where(d < 2, far, 0)) / 6;
}

Expr filter(const std::string& name, Expr distance) {
  if (is_among(name, "lanczos1 lanczos3 lanczos5")) return lanczos(distance, name.back() - '0');
  if (name == "gaussian") return where(distance < 1.5, exp(distance * distance * -2), 0);
  if (name == "box") return where(distance < 0.5, 1, equal(distance, 0.5).to(DType::kF32) * 0.5);
  if (name == "triangle") return maximum(1 - distance, 0);
  if (name == "keyscubic") return cubic(distance, 0, 0.5);
  if (name != "mitchellcubic") fail("the kernel \"{}\" is unknown", name);
  return cubic(distance, 1.0 / 3, 1.0 / 3);
}

// When shrinking with antialiasing, the filter widens by the step. A sample from outside the image is 0.
Expr filter_weights(NodeContext& c, Expr old_size, int64_t axis) {
  const Expr step = 1 / aten::take(c.input(2), 0, axis);
  const Expr centre = (arange(new_size(c, axis)).to(DType::kF32) + 0.5) * step - step * aten::take(c.input(3), 0, axis);
  const Expr gap = unsqueeze(arange(old_size).to(DType::kF32) + 0.5, 1) - centre;
  const Expr distance = abs(c.node.flag("antialias", true) ? gap * (1 / maximum(step, 1)) : gap);
  const Expr weights = filter(c.node.text("kernel_type", "lanczos3"), distance);
  const Expr total = sum(weights, {0}, true);
  return where((centre >= 0) & (centre <= old_size) & ~equal(total, 0), weights / total, 0);
}

}  // namespace

void add_filter_converters(Converters& table) {
  table.add({
      {"ResizeArea", [](NodeContext& c) { return resized(c, area_weights); }},
      {"ScaleAndTranslate", [](NodeContext& c) { return resized(c, filter_weights); }},
  });
}

}  // namespace cleave::tensorflow_format

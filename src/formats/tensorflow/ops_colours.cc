// The colour spaces and adjustments of tf.image. Channels come last.
#include "aten/tensors.h"
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

using aten::Expr;

// The hue is a share of the full circle. Each has a last axis of 1.
struct Hsv {
  Expr hue;
  Expr saturation;
  Expr value;
};

Expr channel(Expr image, int64_t index) { return slice(image, -1, index, index + 1); }
Expr fractional_part(Expr x) { return x - floor(x); }
Expr highest_channel(Expr rgb) { return maximum(maximum(channel(rgb, 0), channel(rgb, 1)), channel(rgb, 2)); }
Expr lowest_channel(Expr rgb) { return minimum(minimum(channel(rgb, 0), channel(rgb, 1)), channel(rgb, 2)); }

Hsv to_hsv(Expr rgb) {
  const Expr red = channel(rgb, 0);
  const Expr green = channel(rgb, 1);
  const Expr blue = channel(rgb, 2);
  const Expr value = highest_channel(rgb);
  const Expr chroma = value - lowest_channel(rgb);
  const Expr sixths = where(equal(red, value), (green - blue) / chroma,
                            where(equal(green, value), (blue - red) / chroma + 2, (red - green) / chroma + 4));
  const Expr hue = where(chroma > 0, where(sixths < 0, sixths + 6, sixths) / 6, 0);
  return {hue, where(value > 0, chroma / value, 0), value};
}

// The pure colour of each hue, with channels from 0 to 1.
Expr pure_colour(Expr hue) {
  const Expr sixths = hue * 6;
  return clamp(aten::concat({abs(sixths - 3) - 1, 2 - abs(sixths - 2), 2 - abs(sixths - 4)}, -1), 0, 1);
}

Expr to_rgb(const Hsv& hsv) { return (1 - hsv.saturation + hsv.saturation * pure_colour(hsv.hue)) * hsv.value; }

Operands rgb_to_hsv(NodeContext& c) {
  const Hsv hsv = to_hsv(c.input(0));
  return {aten::concat({hsv.hue, hsv.saturation, hsv.value}, -1).value()};
}

Operands hsv_to_rgb(NodeContext& c) {
  return {to_rgb({channel(c.input(0), 0), channel(c.input(0), 1), channel(c.input(0), 2)}).value()};
}

// A pixel keeps its highest and its lowest channel, even where those are negative.
Operands adjust_hue(NodeContext& c) {
  const Expr rgb = c.input(0);
  const Expr colour = pure_colour(fractional_part(to_hsv(rgb).hue + c.input(1)));
  return {(lowest_channel(rgb) + (highest_channel(rgb) - lowest_channel(rgb)) * colour).value()};
}

Operands adjust_saturation(NodeContext& c) {
  Hsv hsv = to_hsv(c.input(0));
  hsv.saturation = clamp(hsv.saturation * c.input(1), 0, 1);
  return {to_rgb(hsv).value()};
}

Operands adjust_contrast(NodeContext& c) {
  const Expr image = c.input(0);
  const Expr average = mean(image, {-3, -2}, true);
  return {((image - average) * c.input(1) + average).value()};
}

}  // namespace

void add_colour_converters(Converters& table) {
  table.add({
      {"RGBToHSV", rgb_to_hsv},
      {"HSVToRGB", hsv_to_rgb},
      {"AdjustHue", adjust_hue},
      {"AdjustSaturation", adjust_saturation},
      {"AdjustContrastv2", adjust_contrast},
  });
}

}  // namespace cleave::tensorflow_format

// Operators that resample images, or move their pixels into the batch or the channels.
#include <algorithm>
#include <cmath>

#include "formats/tensorflow/layout.h"

namespace cleave::tensorflow_format {
namespace {

bool aligns_corners(const Call& c) { return c.node.flag("align_corners"); }
bool has_half_pixels(const Call& c) { return c.node.flag("half_pixel_centers"); }

// Float scales for Resize, if both sizes are whole multiples of the image's. Null otherwise.
Value* whole_factors(Call& c, const Value& x) {
  const auto sizes = elements_or_unknowns(c.input(1));
  if (!sizes || sizes->size() != 2) fail("its size is {}, expected 2 integers", c.input(1)->type());
  std::vector<double> scales{1, 1};
  for (const int64_t axis : {0, 1}) {
    const int64_t factor = exact_div((*sizes)[axis], x.dim(axis + 2)).value_or(0).constant().value_or(0);
    // TensorFlow multiplies by the rounded inverse. Where that is too small, a multiple can fall short of its pixel.
    const bool is_exact =
        factor > 0 && (has_half_pixels(c) || (1.0F / static_cast<float>(factor)) * static_cast<double>(factor) >= 1);
    if (!is_exact) return nullptr;
    scales.push_back(static_cast<double>(factor));
  }
  return c.constant(Tensor::of_doubles(DType::kF32, {4}, scales));
}

Operands resize_bilinear(Call& c) {
  const Layout layout(c, 4);
  Value* x = layout.enter(c.cast(c.input(0), DType::kF32));
  const char* coordinates = aligns_corners(c) ? "align_corners" : has_half_pixels(c) ? "half_pixel" : "asymmetric";
  Value* scales = whole_factors(c, *x);
  Value* sizes = scales == nullptr ? c.list({c.sizes(x, 0, 2), c.input(1)}) : nullptr;
  return {layout.leave(c.add(op::Resize, {x, nullptr, scales, sizes},
                             {{attr::kMode, "linear"}, {attr::kCoordinateTransformationMode, coordinates}}))};
}

// Resize would round a coordinate that lies exactly between two pixels in its own way. These are TensorFlow's steps.
Value* nearest_pixels(Call& c, Value* length, Value* new_length) {
  const auto measure = [&](Value* size) {
    return c.cast(aligns_corners(c) ? c.apply(op::Max, c.minus(size, 1), 1) : size, DType::kF32);
  };
  Value* positions = c.range(new_length, DType::kF32);
  if (has_half_pixels(c)) positions = c.plus(positions, 0.5);
  positions = c.times(positions, c.over(measure(length), measure(new_length)));
  Value* pixels = c.add(op::Floor, {positions});
  if (aligns_corners(c)) {
    pixels = c.plus(pixels, c.cast(c.apply(op::GreaterOrEqual, c.minus(positions, pixels), 0.5), DType::kF32));
  }
  return c.apply(op::Min, c.as_i64(pixels), c.minus(length, 1));
}

Operands resize_nearest(Call& c) {
  const Layout layout(c, 4);
  Value* x = layout.enter(c.input(0));
  // Resize has no kernels for 64 bits.
  if (Value* scales = aligns_corners(c) || bit_width(x->dtype()) == 64 || x->dtype() == DType::kU32
                          ? nullptr
                          : whole_factors(c, *x)) {
    const Attributes attributes{{attr::kCoordinateTransformationMode, "asymmetric"}, {attr::kNearestMode, "floor"}};
    return {layout.leave(c.add(op::Resize, {x, nullptr, scales}, attributes))};
  }
  for (const int64_t axis : {2, 3})
    x = c.gather(x, axis, nearest_pixels(c, c.size(x, axis), c.element(c.input(1), axis - 2)));
  return {layout.leave(x)};
}

// [new length, length]. TensorFlow looks its cubic up in a table of 1024 steps, which no Resize does.
Tensor bicubic_weights(const Call& c, int64_t length, int64_t new_length) {
  constexpr float kSteps = 1024;
  const bool is_keys = has_half_pixels(c);
  const double a = is_keys ? -0.5 : -0.75;
  const auto cubic = [&](double d) {
    return d <= 1 ? ((a + 2) * d - (a + 3)) * d * d + 1 : ((a * d - 5 * a) * d + 8 * a) * d - 4 * a;
  };
  const int64_t shortening = aligns_corners(c) && new_length > 1 ? 1 : 0;
  const float scale = static_cast<float>(length - shortening) / static_cast<float>(new_length - shortening);
  std::vector<double> weights(new_length * length);
  for (int64_t row = 0; row < new_length; ++row) {
    const float position = is_keys ? (static_cast<float>(row) + 0.5F) * scale - 0.5F : static_cast<float>(row) * scale;
    const auto pixel = static_cast<int64_t>(std::floor(position));
    const double offset = std::nearbyint((position - std::floor(position)) * kSteps) / kSteps;
    const std::span<double> taps = std::span(weights).subspan(row * length, length);
    double sum = 0;
    for (int64_t tap = -1; tap <= 2; ++tap) {
      const int64_t inside = std::clamp<int64_t>(pixel + tap, 0, length - 1);
      const double weight = is_keys && inside != pixel + tap ? 0 : cubic(std::fabs(static_cast<double>(tap) - offset));
      taps[inside] += weight;
      sum += weight;
    }
    for (double& weight : taps) weight /= sum;
  }
  return Tensor::of_doubles(DType::kF32, {new_length, length}, weights);
}

Operands resize_bicubic(Call& c) {
  constexpr int64_t kLongest = 8192;
  const Layout layout(c, 4);
  Value* x = layout.enter(c.cast(c.input(0), DType::kF32));
  const Ints sizes = c.known(1);
  const auto weights = [&](int64_t axis) {
    const int64_t length = x->dim(axis + 2).constant().value_or(0);
    if (sizes.size() != 2 || std::min(length, sizes[axis]) < 1 || std::max(length, sizes[axis]) > kLongest) {
      fail("it needs fixed sizes of at most {}; give them with --input", kLongest);
    }
    return c.constant(bicubic_weights(c, length, sizes[axis]));
  };
  return {layout.leave(c.add(op::MatMul, {weights(0), c.add(op::MatMul, {x, c.transpose(weights(1), {1, 0})})}))};
}

template <const OpDef* kOp>
Operands move_blocks(Call& c) {
  const Layout layout(c, 4);
  return {layout.leave(c.add(*kOp, {layout.enter(c.input(0))}, {{attr::kBlocksize, c.node.integer("block_size")}}))};
}

Ints block_sizes(const Call& c) {
  Ints blocks = c.known(1);
  if (std::ssize(blocks) >= c.input(0)->rank() || std::ranges::any_of(blocks, [](int64_t size) { return size < 1; })) {
    fail("the blocks {} do not fit {}", to_string(blocks), c.input(0)->type());
  }
  return blocks;
}

// From [batch, rows, block, columns, block, rest...] to [block, block, batch, rows, columns, rest...].
Ints blocks_before_batch(int64_t count, int64_t rank) {
  Ints perm;
  for (int64_t i = 0; i < count; ++i) perm.push_back(2 + 2 * i);
  perm.push_back(0);
  for (int64_t i = 0; i < count; ++i) perm.push_back(1 + 2 * i);
  for (int64_t axis = 1 + 2 * count; axis < rank + count; ++axis) perm.push_back(axis);
  return perm;
}

Operands space_to_batch(Call& c) {
  const Ints blocks = block_sizes(c);
  const auto count = std::ssize(blocks);
  Value* pairs = c.as_i64(c.input(2));
  Value* untouched = c.ints(Ints(c.input(0)->rank() - count - 1, 0));
  Value* x =
      c.add(op::Pad, {c.input(0), c.list({0, c.take(pairs, 1, 0), untouched, 0, c.take(pairs, 1, 1), untouched})});
  Terms split{c.size(x, 0)};
  Terms joined{c.times(c.size(x, 0), product(blocks))};
  for (int64_t i = 0; i < count; ++i) {
    joined.emplace_back(c.over(c.size(x, i + 1), blocks[i]));
    split.insert(split.end(), {joined.back(), blocks[i]});
  }
  split.emplace_back(c.sizes(x, count + 1));
  joined.push_back(split.back());
  return {c.reshape(c.transpose(c.reshape(x, split), blocks_before_batch(count, x->rank())), joined)};
}

Operands batch_to_space(Call& c) {
  const Ints blocks = block_sizes(c);
  const auto count = std::ssize(blocks);
  Value* x = c.input(0);
  Value* batch = c.over(c.size(x, 0), product(blocks));
  Value* lengths = c.times(c.sizes(x, 1, count + 1), c.ints(blocks));
  Value* split = c.reshape(x, {c.ints(blocks), batch, c.sizes(x, 1)});
  Value* moved = c.transpose(split, inverse_permutation(blocks_before_batch(count, x->rank())));
  Value* whole = c.reshape(moved, {batch, lengths, c.sizes(x, count + 1)});
  Value* crops = c.as_i64(c.input(2));
  return {c.add(op::Slice,
                {whole, c.take(crops, 1, 0), c.minus(lengths, c.take(crops, 1, 1)), c.ints(iota(1, count + 1))})};
}

}  // namespace

void add_image_meanings(Meanings& table) {
  table.add({
      {"ResizeBilinear", resize_bilinear},
      {"ResizeNearestNeighbor", resize_nearest},
      {"ResizeBicubic", resize_bicubic},
      {"DepthToSpace", move_blocks<&op::DepthToSpace>},
      {"SpaceToDepth", move_blocks<&op::SpaceToDepth>},
      {"SpaceToBatchND", space_to_batch},
      {"BatchToSpaceND", batch_to_space},
  });
}

}  // namespace cleave::tensorflow_format

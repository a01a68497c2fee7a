// Operators that resample images, or move their pixels into the batch or the channels.
#include <algorithm>
#include <cmath>

#include "formats/tensorflow/data_format.h"

namespace cleave::tensorflow_format {
namespace {

bool aligns_corners(const NodeContext& c) { return c.node.flag("align_corners"); }
bool has_half_pixels(const NodeContext& c) { return c.node.flag("half_pixel_centers"); }

// Float scales for Resize, if both sizes are whole multiples of the image's. Null otherwise.
Expr whole_factors(NodeContext& c, const Value& x) {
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
  return constant(c, Tensor::of_doubles(DType::kF32, {4}, scales));
}

Operands resize_bilinear(NodeContext& c) {
  const DataFormat data_format(c, 4);
  const Expr x = data_format.enter(c.input(0).to(DType::kF32));
  const char* coordinates = aligns_corners(c) ? "align_corners" : has_half_pixels(c) ? "half_pixel" : "asymmetric";
  const Expr scales = whole_factors(c, *x);
  const Expr sizes = scales == nullptr ? pack(c, {x.sizes(0, 2), c.input(1)}) : nullptr;
  return {data_format.leave(emit(c, op::Resize, {x, nullptr, scales, sizes},
                                 {{attr::kMode, "linear"}, {attr::kCoordinateTransformationMode, coordinates}}))};
}

// Resize would round a coordinate that lies exactly between two pixels in its own way. These are TensorFlow's steps.
Expr nearest_pixels(NodeContext& c, Expr length, Expr new_length) {
  const auto measure = [&](Expr size) { return (aligns_corners(c) ? maximum(size - 1, 1) : size).to(DType::kF32); };
  Expr positions = arange(c, new_length, DType::kF32);
  if (has_half_pixels(c)) positions = positions + 0.5;
  positions = positions * (measure(length) / measure(new_length));
  Expr pixels = floor(positions);
  if (aligns_corners(c)) {
    pixels = pixels + (positions - pixels >= 0.5).to(DType::kF32);
  }
  return minimum(pixels.to(DType::kI64), length - 1);
}

Operands resize_nearest(NodeContext& c) {
  const DataFormat data_format(c, 4);
  Expr x = data_format.enter(c.input(0));
  // Resize has no kernels for 64 bits.
  if (Expr scales = aligns_corners(c) || bit_width(x->dtype()) == 64 || x->dtype() == DType::kU32
                        ? nullptr
                        : whole_factors(c, *x)) {
    const Attributes attributes{{attr::kCoordinateTransformationMode, "asymmetric"}, {attr::kNearestMode, "floor"}};
    return {data_format.leave(emit(c, op::Resize, {x, nullptr, scales}, attributes))};
  }
  for (const int64_t axis : {2, 3})
    x = gather(x, axis, nearest_pixels(c, x.size(axis), c.element(c.input(1), axis - 2)));
  return {data_format.leave(x)};
}

// [new length, length]. TensorFlow looks its cubic up in a table of 1024 steps, which no Resize does.
Tensor bicubic_weights(const NodeContext& c, int64_t length, int64_t new_length) {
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

Operands resize_bicubic(NodeContext& c) {
  constexpr int64_t kLongest = 8192;
  const DataFormat data_format(c, 4);
  const Expr x = data_format.enter(c.input(0).to(DType::kF32));
  const Ints sizes = c.known(1);
  const auto weights = [&](int64_t axis) {
    const int64_t length = x->dim(axis + 2).constant().value_or(0);
    if (sizes.size() != 2 || std::min(length, sizes[axis]) < 1 || std::max(length, sizes[axis]) > kLongest) {
      fail("it needs fixed sizes of at most {}; give them with --input", kLongest);
    }
    return constant(c, bicubic_weights(c, length, sizes[axis]));
  };
  return {data_format.leave(matmul(weights(0), matmul(x, transpose(weights(1), {1, 0}))))};
}

template <const OpDef* kOp>
Operands move_blocks(NodeContext& c) {
  const DataFormat data_format(c, 4);
  return {data_format.leave(
      emit(c, *kOp, {data_format.enter(c.input(0))}, {{attr::kBlocksize, c.node.integer("block_size")}}))};
}

Ints block_sizes(NodeContext& c) {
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

Operands space_to_batch(NodeContext& c) {
  const Ints blocks = block_sizes(c);
  const auto count = std::ssize(blocks);
  const Expr pairs = c.input(2).to(DType::kI64);
  const Expr untouched = pack(c, {Ints(c.input(0)->rank() - count - 1, 0)});
  const Expr x = pad(c.input(0), {0, gather(pairs, 1, 0), untouched, 0, gather(pairs, 1, 1), untouched});
  ExprLikes split{x.size(0)};
  ExprLikes joined{x.size(0) * product(blocks)};
  for (int64_t i = 0; i < count; ++i) {
    joined.emplace_back(x.size(i + 1) / blocks[i]);
    split.insert(split.end(), {joined.back(), blocks[i]});
  }
  split.emplace_back(x.sizes(count + 1));
  joined.push_back(split.back());
  return {reshape(transpose(reshape(x, split), blocks_before_batch(count, x->rank())), joined)};
}

Operands batch_to_space(NodeContext& c) {
  const Ints blocks = block_sizes(c);
  const auto count = std::ssize(blocks);
  const Expr x = c.input(0);
  const Expr batch = x.size(0) / product(blocks);
  const Expr lengths = x.sizes(1, count + 1) * pack(c, {blocks});
  const Expr split = reshape(x, {blocks, batch, x.sizes(1)});
  const Expr moved = transpose(split, inverse_permutation(blocks_before_batch(count, x->rank())));
  const Expr whole = reshape(moved, {batch, lengths, x.sizes(count + 1)});
  const Expr crops = c.input(2).to(DType::kI64);
  return {apply(op::Slice, whole, gather(crops, 1, 0), lengths - gather(crops, 1, 1), iota(1, count + 1))};
}

}  // namespace

void add_image_converters(Converters& table) {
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

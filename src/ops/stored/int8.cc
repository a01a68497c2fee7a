#include "ops/stored/int8.h"

#include <algorithm>

#include "base/error.h"
#include "ops/expr/tensors.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"
#include "ops/stored/weights.h"

namespace cleave {
namespace {

namespace stored = abi::int8;

int64_t last_size(Expr x) {
  const std::optional<int64_t> size = x->dim(-1).constant();
  if (!size || *size == 0) fail("the input is {}, expected a fixed number of channels", x->type());
  return *size;
}

void check_rotation(int64_t rotation) {
  if (std::ranges::count(stored::kRotations, rotation) == 0) fail("rotation is {}", rotation);
}

Expr largest_in_rows(Expr rows) { return reduce(op::ReduceMax, abs(rows), {-1}, true); }

// The Hadamard transform of each block of the last axis. One product by its matrix would add in another order than the
// kernels do. So each stage is a product, with the blocks side by side to keep its rows long.
Expr hadamard(Expr x, int64_t block) {
  Builder& builder = x.builder();
  const Expr butterfly = constant(builder, Tensor::of_doubles(DType::kF32, {2, 2}, std::vector<double>{1, 1, 1, -1}));
  const auto regrouped = [&](Expr tensor, const Ints& shape) { return emit(builder, op::Reshape, {tensor, shape}); };
  Expr blocks = transpose(regrouped(x, {-1, block}), {1, 0});
  for (int64_t distance = 1; distance < block; distance *= 2)
    blocks = matmul(butterfly, regrouped(blocks, {block / 2 / distance, 2, -1}));
  const Expr rows = transpose(regrouped(blocks, {block, -1}), {1, 0});
  return emit(builder, op::Reshape, {rows, apply(op::Shape, x)}, {{attr::kAllowzero, true}});
}

Expr rotated(const Node& node, Expr x) {
  const int64_t rotation = node.get(stored::kRotation);
  if (const int64_t missing = stored::rotated_length(rotation, last_size(x), 1) - last_size(x); missing > 0) {
    Ints pads(2 * x->rank());
    pads.back() = missing;
    x = pad(x, {pads});
  }
  const Expr centred = x - needed_input(x.builder(), node, stored::kCentre);
  return hadamard(centred * needed_input(x.builder(), node, stored::kSmoothing), rotation);
}

QuantisedRows quantise_rotated(const Node& node, Expr x, const TapReader& taps_of) {
  const int64_t rotation = node.get(stored::kRotation);
  check_rotation(rotation);
  Exprs parts;
  Exprs magnitudes;
  if (last_size(x) % rotation == 0) {
    const Expr pixels = rotated(node, x);
    parts = taps_of(pixels);
    magnitudes = taps_of(largest_in_rows(pixels));
  } else {
    parts = {rotated(node, concat(taps_of(x), -1))};
    magnitudes = {largest_in_rows(parts.front())};
  }
  Expr unit = scalar(x.builder(), DType::kF32, stored::kLeastMagnitude);
  for (const Expr magnitude : magnitudes) unit = maximum(magnitude, unit);
  const Expr factor = 127.0 / unit;
  for (Expr& part : parts) part = apply(op::Round, part * factor);
  return {parts, unit * (1.0F / 127)};
}

}  // namespace

RoundedPixels round_pixels(Expr centred, Expr smoothing, int64_t rotation) {
  check_rotation(rotation);
  const Expr pixels = hadamard(centred * smoothing, rotation);
  const Expr unit = maximum(largest_in_rows(pixels), stored::kLeastMagnitude);
  // ReduceMax may pass over a NaN, and bytes cannot hold one.
  const Expr nan_unless_finite = reduce(op::ReduceSum, pixels * 0, {-1}, true);
  return {apply(op::Round, pixels * (127.0 / unit)), unit * (1.0F / 127) + nan_unless_finite};
}

QuantisedRows rescale_patches(const RoundedPixels& padded, const TapReader& taps_of) {
  Exprs parts = taps_of(padded.integers);
  const Exprs scales = taps_of(padded.scales);
  if (parts.size() == 1) return {parts, scales.front()};
  const Expr largest = emit(scales.front().builder(), op::Max, scales);
  const Expr inverse = stored::kRescalingUnit / largest;
  for (size_t tap = 0; tap < parts.size(); ++tap) {
    const Expr factor = apply(op::Round, minimum(scales[tap] * inverse, INT16_MAX));
    parts[tap] = floor(parts[tap] * (factor * (1 / stored::kRescalingUnit)) + 0.5);
  }
  return {parts, largest};
}

QuantisedRows quantise_rows(const Node& node, Expr x, const TapReader& taps_of) {
  const std::string& quantiser = node.get(stored::kQuantiser);
  if (quantiser == stored::kRotatedRows) return quantise_rotated(node, x, taps_of);
  if (quantiser == stored::kRotatedPixels) {
    const Expr centred = x - needed_input(x.builder(), node, stored::kCentre);
    const Expr smoothing = needed_input(x.builder(), node, stored::kSmoothing);
    return rescale_patches(round_pixels(centred, smoothing, node.get(stored::kRotation)), taps_of);
  }
  if (quantiser == stored::kStatic) {
    const Expr scale = scalar(x.builder(), DType::kF32, node.get(stored::kInputScale));
    const int64_t zero_point = node.get(stored::kInputZeroPoint);
    return {taps_of(clip(apply(op::Round, x / scale), -zero_point, 255 - zero_point)), scale};
  }
  if (quantiser != stored::kDynamic) fail("quantiser is \"{}\"", quantiser);
  const Exprs results = emit_all(x.builder(), op::DynamicQuantizeLinear, {x}, {}, 3);
  return {taps_of(results[0].to(DType::kF32) - results[2].to(DType::kF32)), results[1]};
}

Expr multiply_by_matrix(const Node& node, const QuantisedRows& rows, Expr padded, const abi::Port& scales) {
  const int64_t channels = node.get(abi::kChannels);
  const Expr matrix = without_padding(padded, 1, channels);
  Expr sum;
  int64_t first = 0;
  for (const Expr part : rows.parts) {
    const int64_t length = last_size(part);
    const Expr product = matmul(part, slice(matrix, 0, first, first + length).to(DType::kF32));
    sum = first == 0 ? product : sum + product;
    first += length;
  }
  return sum * without_padding(reshape(needed_input(padded.builder(), node, scales), {-1}), 0, channels) * rows.scale;
}

Expr multiply_quantised(const Node& node, const QuantisedRows& rows, const abi::Int8Weights& ports) {
  const Ints sizes = fixed_sizes(*node.input(ports.values), 4);
  const Expr by_row = transpose({rows.scale.builder(), node.input(ports.values)}, {1, 3, 0, 2});
  return multiply_by_matrix(node, rows, reshape(by_row, {sizes[1] * sizes[3], sizes[0] * sizes[2]}), ports.scales);
}

Expr convolve_in_bytes(const Node& node, Expr image) {
  const auto taps_of = [&](Expr padded) { return pixels_under_taps(node, padded); };
  const QuantisedRows patches = quantise_rows(node, with_padding(node, image), taps_of);
  return apply_epilogue(node, multiply_quantised(node, patches, stored::kWeights));
}

}  // namespace cleave

// The operators of detection heads.
#include <cmath>

#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

// [count, 3]: the batch, class and box of each survivor. Boxes are [batch, boxes, 4], and scores [batch, 1, boxes].
Expr survivors(NodeContext& c, Expr boxes, Expr scores, Expr most, Expr overlap, Expr least_score) {
  const auto real = [&](Expr value) { return value != nullptr ? value.to(DType::kF32) : nullptr; };
  return apply(op::NonMaxSuppression, real(boxes), real(scores), pack(c, {most}), real(overlap), real(least_score));
}

Operands suppress(NodeContext& c) {
  const bool has_scores = c.node.op == "NonMaxSuppressionV5";
  if (has_scores && c.known_number(5) != 0) fail("soft suppression is not supported");
  const Expr overlap = c.input_count() > 3 ? c.input(3) : scalar(c, DType::kF32, c.node.real("iou_threshold", 0.5F));
  const Expr found = survivors(c, unsqueeze(c.input(0), {0}), unsqueeze(c.input(1), {0, 1}), c.input(2), overlap,
                               c.input_count() > 4 ? c.input(4) : nullptr);
  const Expr indices = gather(found, 1, 2).to(DType::kI32);
  const Expr count = as_scalar(indices.size(0)).to(DType::kI32);
  const auto padded = [&](Expr x) { return c.node.flag("pad_to_max_output_size") ? pad_to(x, 0, c.input(2), 0) : x; };
  if (!has_scores) return {padded(indices), count};
  return {padded(indices), padded(gather(c.input(1), 0, indices)), count};
}

// Suppresses each class of each image on its own, and then takes each image's best.
Operands suppress_by_class(NodeContext& c) {
  const Expr scores = transpose(c.input(1), {0, 2, 1});
  const Expr batch = scores.size(0);
  const Expr classes = scores.size(1);
  const Expr count = scores.size(2);
  const Expr boxes = expand(transpose(c.input(0), {0, 2, 1, 3}), {batch, classes, count, 4});
  const Expr rows = reshape(scores, {batch * classes, 1, count});
  const Expr found = survivors(c, reshape(boxes, {rows.size(0), count, 4}), rows, c.input(2), c.input(4), c.input(5));
  const Expr nothing = full(c, DType::kF32, {rows.sizes()}, -HUGE_VAL);
  Expr kept = apply(op::ScatterND, nothing, found, apply(op::GatherND, rows, found));

  const Expr candidates = classes * count;
  Expr most = pack(c, {c.input(3)});
  if (c.node.flag("pad_per_class")) most = minimum(most, pack(c, {c.input(2)}) * classes);
  kept = pad_to(reshape(kept, {batch, candidates}), 1, maximum(candidates, most), -HUGE_VAL);
  const Exprs best = emit_all(c, op::TopK, {kept, most}, {}, 2);
  const Expr is_valid = best[0] > -HUGE_VAL;
  const Expr chosen = where(is_valid, best[1], 0);
  Expr corners =
      emit(c, op::GatherND, {reshape(boxes, {batch, candidates, 4}), unsqueeze(chosen, {2})}, {{attr::kBatchDims, 1}});
  if (c.node.flag("clip_boxes", true)) corners = clip(corners, 0, 1);
  return {where(unsqueeze(is_valid, {2}), corners, 0), where(is_valid, best[0], 0), (chosen / count).to(DType::kF32),
          reduce(op::ReduceSum, is_valid.to(DType::kI32), {1}, false)};
}

// Where a crop's rows, or its columns, lie in the image. All are [boxes, rows, 1] or [boxes, 1, columns].
struct Samples {
  Expr is_inside;
  Expr first;
  Expr second;
  // The share of the second.
  Expr fraction;
};

Samples samples_along(NodeContext& c, int64_t axis) {
  const Expr last = (c.input(0).size(axis + 1) - 1).to(DType::kF32);
  const Expr count = c.element(c.input(3), axis);
  const Expr low = slice(c.input(1), 1, axis, axis + 1);
  const Expr high = slice(c.input(1), 1, axis + 2, axis + 3);
  const Expr step = (high - low) * last / maximum(count - 1, 1).to(DType::kF32);
  // A single sample is taken from the middle.
  const Expr start = where(count > 1, low, (low + high) * 0.5);
  Expr positions = start * last + arange(c, count, DType::kF32) * step;
  positions = unsqueeze(positions, {2 - axis});
  Expr inside = minimum(maximum(positions, 0), last);
  const Expr is_inside = equal(inside, positions);
  if (c.node.text("method", "bilinear") == "nearest") inside = floor(inside + 0.5);
  const Expr first = floor(inside);
  return {is_inside, first.to(DType::kI64), ceil(inside).to(DType::kI64), inside - first};
}

Operands crop_and_resize(NodeContext& c) {
  const Expr image = c.input(0).to(DType::kF32);
  const Expr pixels = reshape(image, {-1, image.size(3)});
  const Expr first_row = unsqueeze(c.input(2).to(DType::kI64), {1, 2}) * image.size(1);
  const Samples rows = samples_along(c, 0);
  const Samples columns = samples_along(c, 1);
  const auto blend = [&](Expr first, Expr second, const Samples& samples) {
    return first + (second - first) * unsqueeze(samples.fraction, {3});
  };
  const auto along_row = [&](Expr row) {
    const Expr start = (first_row + row) * image.size(2);
    const Expr left = gather(pixels, 0, start + columns.first);
    return blend(left, gather(pixels, 0, start + columns.second), columns);
  };
  const Expr top = along_row(rows.first);
  const Expr crops = blend(top, along_row(rows.second), rows);
  const Expr is_inside = unsqueeze(rows.is_inside & columns.is_inside, {3});
  return {where(is_inside, crops, c.node.real("extrapolation_value", 0))};
}

}  // namespace

void add_detection_converters(Converters& table) {
  table.add({
      {"NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5", suppress},
      {"CombinedNonMaxSuppression", suppress_by_class},
      {"CropAndResize", crop_and_resize},
  });
}

}  // namespace cleave::tensorflow_format

// The operators of detection heads.
#include <cmath>

#include "formats/tensorflow/call.h"

namespace cleave::tensorflow_format {
namespace {

// [count, 3]: the batch, class and box of each survivor. Boxes are [batch, boxes, 4], and scores [batch, 1, boxes].
Value* survivors(Call& c, Value* boxes, Value* scores, Value* most, Value* overlap, Value* least_score) {
  const auto real = [&](Value* value) { return value != nullptr ? c.cast(value, DType::kF32) : nullptr; };
  return c.add(op::NonMaxSuppression, {real(boxes), real(scores), c.list({most}), real(overlap), real(least_score)});
}

Operands suppress(Call& c) {
  const bool has_scores = c.node.op == "NonMaxSuppressionV5";
  if (has_scores && c.known_number(5) != 0) fail("soft suppression is not supported");
  Value* overlap = c.input_count() > 3 ? c.input(3) : c.scalar(DType::kF32, c.node.real("iou_threshold", 0.5F));
  Value* found = survivors(c, c.unsqueeze(c.input(0), {0}), c.unsqueeze(c.input(1), {0, 1}), c.input(2), overlap,
                           c.input_count() > 4 ? c.input(4) : nullptr);
  Value* indices = c.cast(c.take(found, 1, 2), DType::kI32);
  Value* count = c.cast(c.as_scalar(c.size(indices, 0)), DType::kI32);
  const auto padded = [&](Value* x) {
    return c.node.flag("pad_to_max_output_size") ? c.pad_to(x, 0, c.input(2), 0) : x;
  };
  if (!has_scores) return {padded(indices), count};
  return {padded(indices), padded(c.gather(c.input(1), 0, indices)), count};
}

// Suppresses each class of each image on its own, and then takes each image's best.
Operands suppress_by_class(Call& c) {
  Value* scores = c.transpose(c.input(1), {0, 2, 1});
  Value* batch = c.size(scores, 0);
  Value* classes = c.size(scores, 1);
  Value* count = c.size(scores, 2);
  Value* boxes = c.add(op::Expand, {c.transpose(c.input(0), {0, 2, 1, 3}), c.list({batch, classes, count, 4})});
  Value* rows = c.reshape(scores, {c.times(batch, classes), 1, count});
  Value* found = survivors(c, c.reshape(boxes, {c.size(rows, 0), count, 4}), rows, c.input(2), c.input(4), c.input(5));
  Value* nothing = c.filled(DType::kF32, {c.sizes(rows)}, -HUGE_VAL);
  Value* kept = c.add(op::ScatterND, {nothing, found, c.add(op::GatherND, {rows, found})});

  Value* candidates = c.times(classes, count);
  Value* most = c.list({c.input(3)});
  if (c.node.flag("pad_per_class")) most = c.apply(op::Min, most, c.times(c.list({c.input(2)}), classes));
  kept = c.pad_to(c.reshape(kept, {batch, candidates}), 1, c.apply(op::Max, candidates, most), -HUGE_VAL);
  const Node& best = c.add_node({op::TopK, {kept, most}, {}, 2});
  Value* is_valid = c.apply(op::Greater, best.output(0), -HUGE_VAL);
  Value* chosen = c.where(is_valid, best.output(1), 0);
  Value* corners = c.add(op::GatherND, {c.reshape(boxes, {batch, candidates, 4}), c.unsqueeze(chosen, {2})},
                         {{attr::kBatchDims, 1}});
  if (c.node.flag("clip_boxes", true)) corners = c.clip(corners, 0, 1);
  return {c.where(c.unsqueeze(is_valid, {2}), corners, 0), c.where(is_valid, best.output(0), 0),
          c.cast(c.over(chosen, count), DType::kF32),
          c.reduce(op::ReduceSum, c.cast(is_valid, DType::kI32), {1}, false)};
}

// Where a crop's rows, or its columns, lie in the image. All are [boxes, rows, 1] or [boxes, 1, columns].
struct Samples {
  Value* is_inside;
  Value* first;
  Value* second;
  // The share of the second.
  Value* fraction;
};

Samples samples_along(Call& c, int64_t axis) {
  Value* last = c.cast(c.minus(c.size(c.input(0), axis + 1), 1), DType::kF32);
  Value* count = c.element(c.input(3), axis);
  Value* low = c.slice(c.input(1), 1, axis, axis + 1);
  Value* high = c.slice(c.input(1), 1, axis + 2, axis + 3);
  Value* step = c.over(c.times(c.minus(high, low), last), c.cast(c.apply(op::Max, c.minus(count, 1), 1), DType::kF32));
  // A single sample is taken from the middle.
  Value* start = c.where(c.apply(op::Greater, count, 1), low, c.times(c.plus(low, high), 0.5));
  Value* positions = c.plus(c.times(start, last), c.times(c.range(count, DType::kF32), step));
  positions = c.unsqueeze(positions, {2 - axis});
  Value* inside = c.apply(op::Min, c.apply(op::Max, positions, 0), last);
  Value* is_inside = c.apply(op::Equal, inside, positions);
  if (c.node.text("method", "bilinear") == "nearest") inside = c.add(op::Floor, {c.plus(inside, 0.5)});
  Value* first = c.add(op::Floor, {inside});
  return {is_inside, c.as_i64(first), c.as_i64(c.add(op::Ceil, {inside})), c.minus(inside, first)};
}

Operands crop_and_resize(Call& c) {
  Value* image = c.cast(c.input(0), DType::kF32);
  Value* pixels = c.reshape(image, {-1, c.size(image, 3)});
  Value* first_row = c.times(c.unsqueeze(c.as_i64(c.input(2)), {1, 2}), c.size(image, 1));
  const Samples rows = samples_along(c, 0);
  const Samples columns = samples_along(c, 1);
  const auto blend = [&](Value* first, Value* second, const Samples& samples) {
    return c.plus(first, c.times(c.minus(second, first), c.unsqueeze(samples.fraction, {3})));
  };
  const auto along_row = [&](Value* row) {
    Value* start = c.times(c.plus(first_row, row), c.size(image, 2));
    Value* left = c.gather(pixels, 0, c.plus(start, columns.first));
    return blend(left, c.gather(pixels, 0, c.plus(start, columns.second)), columns);
  };
  Value* top = along_row(rows.first);
  Value* crops = blend(top, along_row(rows.second), rows);
  Value* is_inside = c.unsqueeze(c.apply(op::And, rows.is_inside, columns.is_inside), {3});
  return {c.where(is_inside, crops, c.node.real("extrapolation_value", 0))};
}

}  // namespace

void add_detection_meanings(Meanings& table) {
  table.add({
      {"NonMaxSuppression NonMaxSuppressionV2 NonMaxSuppressionV3 NonMaxSuppressionV4 NonMaxSuppressionV5", suppress},
      {"CombinedNonMaxSuppression", suppress_by_class},
      {"CropAndResize", crop_and_resize},
  });
}

}  // namespace cleave::tensorflow_format

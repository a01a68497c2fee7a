// SSD's anchors and detections, suppression, and the pooling of regions.
#include <cmath>

#include "formats/mxnet/call.h"

namespace cleave::mxnet_format {
namespace {

std::vector<double> reals_or(const Call& c, const std::string& key, std::vector<double> fallback,
                             bool has_fixed_length) {
  std::vector<double> given = c.node.reals(key);
  if (given.empty()) return fallback;
  if (has_fixed_length && given.size() != fallback.size())
    fail("its {} has {} numbers, expected {}", key, given.size(), fallback.size());
  return given;
}

Value* floats(Call& c, const std::vector<double>& values, const Ints& shape) {
  return c.constant(Tensor::of_doubles(DType::kF32, shape, values));
}

// [1, pixels * anchors, 4]. Each size comes with the first ratio, and then each further ratio with the first size.
Values anchors(Call& c) {
  const std::vector<double> sizes = reals_or(c, "sizes", {1}, false);
  const std::vector<double> ratios = reals_or(c, "ratios", {1}, false);
  const std::vector<double> steps = reals_or(c, "steps", {-1, -1}, true);
  const std::vector<double> offsets = reals_or(c, "offsets", {0.5, 0.5}, true);
  std::vector<double> half_widths;
  std::vector<double> half_heights;
  for (size_t i = 0; i + 1 < sizes.size() + ratios.size(); ++i) {
    const double size = sizes[i < sizes.size() ? i : 0];
    const double stretch = std::sqrt(ratios[i < sizes.size() ? 0 : i + 1 - sizes.size()]);
    half_widths.insert(half_widths.end(), {-size * stretch / 2, 0, size * stretch / 2, 0});
    half_heights.insert(half_heights.end(), {0, -size / stretch / 2, 0, size / stretch / 2});
  }
  const auto length = [&](int64_t axis) { return c.cast(c.size(c.input(0), axis + 2), DType::kF32); };
  const auto centres = [&](int64_t axis, const std::vector<double>& corners) {
    Value* positions = c.plus(c.range(c.size(c.input(0), axis + 2), DType::kF32), offsets[axis]);
    positions = steps[0] > 0 && steps[1] > 0 ? c.times(positions, steps[axis]) : c.over(positions, length(axis));
    return c.times(c.unsqueeze(positions, iota(1, 4 - axis)), floats(c, corners, {4}));
  };
  const Ints shape{std::ssize(half_widths) / 4, 4};
  Value* extents =
      c.plus(c.times(floats(c, half_widths, shape), c.over(length(0), length(1))), floats(c, half_heights, shape));
  Value* boxes = c.reshape(c.plus(c.plus(centres(0, {0, 1, 0, 1}), centres(1, {1, 0, 1, 0})), extents), {1, -1, 4});
  return {c.cast(c.node.flag("clip") ? c.clip(boxes, 0, 1) : boxes, c.input(0)->dtype())};
}

// Tables are [batch, rows, columns], and their keys and flags [batch, rows].
Value* column(Call& c, Value* table, int64_t index) { return c.take(table, 2, index); }

// The rows by falling key. Equal keys keep their order.
Value* sorted_rows(Call& c, Value* table, Value* keys) {
  Value* order = c.add_node({op::TopK, {keys, c.size(table, 1)}, {}, 2}).output(1);
  return c.add(op::GatherND, {table, c.unsqueeze(order, {2})}, {{attr::kBatchDims, 1}});
}

Value* rows_before(Call& c, Value* table, Term count) { return c.apply(op::Less, c.range(c.size(table, 1)), count); }

// Which candidates no earlier survivor of their class overlaps by more than `overlap`. `classes` may be null.
Value* survivors(Call& c, Value* corners, Value* classes, Value* is_candidate, double overlap) {
  Value* count = c.size(corners, 1);
  Value* priorities = c.where(is_candidate, c.minus(c.cast(count, DType::kF32), c.range(count, DType::kF32)), 0);
  Value* scores = c.unsqueeze(priorities, {1});
  if (classes != nullptr) {
    Value* ids = c.minus(c.as_i64(classes), c.add(op::ReduceMin, {c.as_i64(classes)}, {{attr::kKeepdims, false}}));
    Value* class_count = c.plus(c.add(op::ReduceMax, {ids}, {{attr::kKeepdims, false}}), 1);
    scores = c.one_hot(ids, class_count, 1, scores, c.scalar(DType::kF32, 0));
  }
  Value* found = c.add(op::NonMaxSuppression, {c.cast(corners, DType::kF32), scores, count,
                                               c.scalar(DType::kF32, overlap), c.scalar(DType::kF32, 0.5)});
  Value* places = c.gather(found, 1, c.ints({0, 2}));
  Value* marks = c.add(op::ScatterND, {c.filled(DType::kF32, {c.sizes(priorities)}, 0), places,
                                       c.filled(DType::kF32, {c.size(found, 0)}, 1)});
  return c.apply(op::Greater, marks, 0);
}

Value* corners_from_centres(Call& c, Value* centres, Value* sides) {
  Value* half = c.times(sides, 0.5);
  return c.concat({c.minus(centres, half), c.plus(centres, half)}, 2);
}

Value* decoded_boxes(Call& c) {
  const std::vector<double> variances = reals_or(c, "variances", {0.1, 0.1, 0.2, 0.2}, true);
  const Values anchor = c.split_evenly(c.input(2), 2, 2);
  Value* scaled = c.times(c.reshape(c.input(1), {c.size(c.input(1), 0), -1, 4}),
                          c.cast(floats(c, variances, {4}), c.input(1)->dtype()));
  const Values moves = c.split_evenly(scaled, 2, 2);
  Value* sides = c.minus(anchor[1], anchor[0]);
  Value* centres = c.plus(c.times(moves[0], sides), c.times(c.plus(anchor[0], anchor[1]), 0.5));
  Value* boxes = corners_from_centres(c, centres, c.times(c.add(op::Exp, {moves[1]}), sides));
  return c.node.flag("clip", true) ? c.clip(boxes, 0, 1) : boxes;
}

// A row for each anchor: class, score and corners. A suppressed row has the class -1, and an unused one is all -1.
Values detections(Call& c) {
  Value* probabilities = c.slice(c.input(0), 1, 1, INT64_MAX);
  const DType dtype = probabilities->dtype();
  Value* scores = c.reduce(op::ReduceMax, probabilities, {1}, false);
  Value* classes = c.cast(c.add(op::ArgMax, {probabilities}, {{attr::kAxis, 1}, {attr::kKeepdims, false}}), dtype);
  Value* is_found = c.apply(op::GreaterOrEqual, scores, c.node.real("threshold", 0.01));
  Value* table = c.concat({c.stack({classes, scores}, 2), decoded_boxes(c)}, 2);
  table = sorted_rows(c, c.where(c.unsqueeze(is_found, {2}), table, -1), c.cast(is_found, DType::kF32));
  const auto overlap = static_cast<float>(c.node.real("nms_threshold", 0.5));
  if (overlap <= 0 || overlap > 1) return {table};

  // Only the best rows are sorted. The others keep their places, and are marked as suppressed.
  const int64_t most = c.node.integer("nms_topk", -1);
  Value* is_best = rows_before(c, table, most > 0 ? most : INT32_MAX);
  table = c.where(c.unsqueeze(is_best, {1}), sorted_rows(c, table, column(c, table, 1)), table);
  classes = column(c, table, 0);
  Value* is_candidate = c.apply(op::And, is_best, c.apply(op::GreaterOrEqual, classes, 0));
  // An overlap that equals the threshold suppresses too.
  Value* survives = survivors(c, c.slice(table, 2, 2, 6), c.node.flag("force_suppress") ? nullptr : classes,
                              is_candidate, std::nextafter(overlap, 0.0F));
  return {c.concat({c.unsqueeze(c.where(survives, classes, -1), {2}), c.slice(table, 2, 1, 6)}, 2)};
}

// The surviving rows by falling score, and then rows of -1.
Values suppress_boxes(Call& c) {
  const std::string layout = c.node.text("in_format", "corner");
  if (layout != c.node.text("out_format", "corner")) fail("it cannot change the boxes' format");
  Value* table = c.reshape(c.input(0), {-1, c.sizes(c.input(0), -2)});
  const int64_t score_column = c.node.integer("score_index", 1);
  const int64_t class_column = c.node.integer("id_index", -1);
  const auto valid_rows = [&](Value* rows) {
    Value* is_valid = c.apply(op::Greater, column(c, rows, score_column), c.node.real("valid_thresh", 0));
    if (class_column < 0) return is_valid;
    Value* is_background =
        c.apply(op::Equal, c.as_i64(column(c, rows, class_column)), c.node.integer("background_id", -1));
    return c.apply(op::And, is_valid, c.add(op::Not, {is_background}));
  };
  table = sorted_rows(c, table, c.where(valid_rows(table), column(c, table, score_column), -HUGE_VAL));
  const int64_t most = c.node.integer("topk", -1);
  Value* is_candidate = c.apply(op::And, valid_rows(table), rows_before(c, table, most > 0 ? most : INT32_MAX));
  const int64_t start = c.node.integer("coord_start", 2);
  Value* corners = layout == "corner" ? c.slice(table, 2, start, start + 4)
                                      : corners_from_centres(c, c.slice(table, 2, start, start + 2),
                                                             c.slice(table, 2, start + 2, start + 4));
  const bool by_class = class_column >= 0 && !c.node.flag("force_suppress");
  Value* survives = survivors(c, corners, by_class ? column(c, table, class_column) : nullptr, is_candidate,
                              c.node.real("overlap_thresh", 0.5));
  table = sorted_rows(c, c.where(c.unsqueeze(survives, {2}), table, -1), c.cast(survives, DType::kF32));
  return {c.reshape(table, {c.sizes(c.input(0))})};
}

Values pool_regions(Call& c) {
  const Ints size = c.node.integers("pooled_size");
  if (size.size() != 2 || c.node.flag("position_sensitive"))
    fail("it needs two sizes, and cannot be position-sensitive");
  const Attribute scale{attr::kSpatialScale, c.node.real("spatial_scale")};
  if (c.node.op == "ROIPooling")
    return {c.add(standard_op("MaxRoiPool"), {c.input(0), c.input(1)}, {{attr::kPooledShape, size}, scale})};
  const Attributes attributes{
      scale,
      {attr::kOutputHeight, size[0]},
      {attr::kOutputWidth, size[1]},
      {attr::kSamplingRatio, std::max<int64_t>(c.node.integer("sample_ratio", -1), 0)},
      {attr::kCoordinateTransformationMode, c.node.flag("aligned") ? "half_pixel" : "output_half_pixel"}};
  return {
      c.add(op::RoiAlign, {c.input(0), c.slice(c.input(1), 1, 1, 5), c.as_i64(c.take(c.input(1), 1, 0))}, attributes)};
}

}  // namespace

void add_detection_meanings(Meanings& table) {
  table.add({
      {"_contrib_MultiBoxPrior MultiBoxPrior", anchors},
      {"_contrib_MultiBoxDetection MultiBoxDetection", detections},
      {"_contrib_box_nms _contrib_box_non_maximum_suppression", suppress_boxes},
      {"ROIPooling _contrib_ROIAlign", pool_regions},
  });
}

}  // namespace cleave::mxnet_format

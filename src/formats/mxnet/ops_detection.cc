// SSD's anchors and detections, suppression, and the pooling of regions.
#include <cmath>

#include "formats/mxnet/node_context.h"

namespace cleave::mxnet_format {
namespace {

std::vector<double> reals_or(const NodeContext& c, const std::string& key, std::vector<double> fallback,
                             bool has_fixed_length) {
  std::vector<double> given = c.node.reals(key);
  if (given.empty()) return fallback;
  if (has_fixed_length && given.size() != fallback.size())
    fail("its {} has {} numbers, expected {}", key, given.size(), fallback.size());
  return given;
}

Expr floats(NodeContext& c, const std::vector<double>& values, const Ints& shape) {
  return constant(c, Tensor::of_doubles(DType::kF32, shape, values));
}

// [1, pixels * anchors, 4]. Each size comes with the first ratio, and then each further ratio with the first size.
Exprs anchors(NodeContext& c) {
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
  const auto length = [&](int64_t axis) { return c.input(0).size(axis + 2).to(DType::kF32); };
  const auto centres = [&](int64_t axis, const std::vector<double>& corners) {
    Expr positions = arange(c, c.input(0).size(axis + 2), DType::kF32) + offsets[axis];
    positions = steps[0] > 0 && steps[1] > 0 ? positions * steps[axis] : positions / length(axis);
    return unsqueeze(positions, iota(1, 4 - axis)) * floats(c, corners, {4});
  };
  const Ints shape{std::ssize(half_widths) / 4, 4};
  const Expr extents = floats(c, half_widths, shape) * (length(0) / length(1)) + floats(c, half_heights, shape);
  const Expr boxes = reshape(centres(0, {0, 1, 0, 1}) + centres(1, {1, 0, 1, 0}) + extents, {1, -1, 4});
  return {(c.node.flag("clip") ? clip(boxes, 0, 1) : boxes).to(c.input(0)->dtype())};
}

// Tables are [batch, rows, columns], and their keys and flags [batch, rows].
Expr column(Expr table, int64_t index) { return gather(table, 2, index); }

// The rows by falling key. Equal keys keep their order.
Expr sorted_rows(NodeContext& c, Expr table, Expr keys) {
  const Expr order = emit_all(c, op::TopK, {keys, table.size(1)}, {}, 2)[1];
  return emit(c, op::GatherND, {table, unsqueeze(order, {2})}, {{attr::kBatchDims, 1}});
}

Expr rows_before(NodeContext& c, Expr table, const ExprLike& count) { return arange(c, table.size(1)) < count; }

// Which candidates no earlier survivor of their class overlaps by more than `overlap`. `classes` may be null.
Expr survivors(NodeContext& c, Expr corners, Expr classes, Expr is_candidate, double overlap) {
  const Expr count = corners.size(1);
  const Expr priorities = where(is_candidate, count.to(DType::kF32) - arange(c, count, DType::kF32), 0);
  Expr scores = unsqueeze(priorities, {1});
  if (classes != nullptr) {
    const Expr ids =
        classes.to(DType::kI64) - emit(c, op::ReduceMin, {classes.to(DType::kI64)}, {{attr::kKeepdims, false}});
    const Expr class_count = emit(c, op::ReduceMax, {ids}, {{attr::kKeepdims, false}}) + 1;
    scores = one_hot(ids, class_count, 1, scores, scalar(c, DType::kF32, 0));
  }
  const Expr found = apply(op::NonMaxSuppression, corners.to(DType::kF32), scores, count,
                           scalar(c, DType::kF32, overlap), scalar(c, DType::kF32, 0.5));
  const Expr places = gather(found, 1, pack(c, {0, 2}));
  const Expr marks = apply(op::ScatterND, full(c, DType::kF32, {priorities.sizes()}, 0), places,
                           full(c, DType::kF32, {found.size(0)}, 1));
  return marks > 0;
}

Expr corners_from_centres(Expr centres, Expr sides) {
  const Expr half = sides * 0.5;
  return concat({centres - half, centres + half}, 2);
}

Expr decoded_boxes(NodeContext& c) {
  const std::vector<double> variances = reals_or(c, "variances", {0.1, 0.1, 0.2, 0.2}, true);
  const Exprs anchor = split_evenly(c.input(2), 2, 2);
  const Expr scaled =
      reshape(c.input(1), {c.input(1).size(0), -1, 4}) * floats(c, variances, {4}).to(c.input(1)->dtype());
  const Exprs moves = split_evenly(scaled, 2, 2);
  const Expr sides = anchor[1] - anchor[0];
  const Expr centres = moves[0] * sides + (anchor[0] + anchor[1]) * 0.5;
  const Expr boxes = corners_from_centres(centres, exp(moves[1]) * sides);
  return c.node.flag("clip", true) ? clip(boxes, 0, 1) : boxes;
}

// A row for each anchor: class, score and corners. A suppressed row has the class -1, and an unused one is all -1.
Exprs detections(NodeContext& c) {
  const Expr probabilities = slice(c.input(0), 1, 1, INT64_MAX);
  const DType dtype = probabilities->dtype();
  const Expr scores = reduce(op::ReduceMax, probabilities, {1}, false);
  Expr classes = emit(c, op::ArgMax, {probabilities}, {{attr::kAxis, 1}, {attr::kKeepdims, false}}).to(dtype);
  const Expr is_found = scores >= c.node.real("threshold", 0.01);
  Expr table = concat({stack({classes, scores}, 2), decoded_boxes(c)}, 2);
  table = sorted_rows(c, where(unsqueeze(is_found, {2}), table, -1), is_found.to(DType::kF32));
  const auto overlap = static_cast<float>(c.node.real("nms_threshold", 0.5));
  if (overlap <= 0 || overlap > 1) return {table};

  // Only the best rows are sorted. The others keep their places, and are marked as suppressed.
  const int64_t most = c.node.integer("nms_topk", -1);
  const Expr is_best = rows_before(c, table, most > 0 ? most : INT32_MAX);
  table = where(unsqueeze(is_best, {1}), sorted_rows(c, table, column(table, 1)), table);
  classes = column(table, 0);
  const Expr is_candidate = is_best & (classes >= 0);
  // An overlap that equals the threshold suppresses too.
  const Expr survives = survivors(c, slice(table, 2, 2, 6), c.node.flag("force_suppress") ? nullptr : classes,
                                  is_candidate, std::nextafter(overlap, 0.0F));
  return {concat({unsqueeze(where(survives, classes, -1), {2}), slice(table, 2, 1, 6)}, 2)};
}

// The surviving rows by falling score, and then rows of -1.
Exprs suppress_boxes(NodeContext& c) {
  const std::string layout = c.node.text("in_format", "corner");
  if (layout != c.node.text("out_format", "corner")) fail("it cannot change the boxes' format");
  Expr table = reshape(c.input(0), {-1, c.input(0).sizes(-2)});
  const int64_t score_column = c.node.integer("score_index", 1);
  const int64_t class_column = c.node.integer("id_index", -1);
  const auto valid_rows = [&](Expr rows) {
    const Expr is_valid = column(rows, score_column) > c.node.real("valid_thresh", 0);
    if (class_column < 0) return is_valid;
    const Expr is_background = equal(column(rows, class_column).to(DType::kI64), c.node.integer("background_id", -1));
    return is_valid & ~is_background;
  };
  table = sorted_rows(c, table, where(valid_rows(table), column(table, score_column), -HUGE_VAL));
  const int64_t most = c.node.integer("topk", -1);
  const Expr is_candidate = valid_rows(table) & rows_before(c, table, most > 0 ? most : INT32_MAX);
  const int64_t start = c.node.integer("coord_start", 2);
  const Expr corners = layout == "corner" ? slice(table, 2, start, start + 4)
                                          : corners_from_centres(slice(table, 2, start, start + 2),
                                                                 slice(table, 2, start + 2, start + 4));
  const bool by_class = class_column >= 0 && !c.node.flag("force_suppress");
  const Expr survives = survivors(c, corners, by_class ? column(table, class_column) : nullptr, is_candidate,
                                  c.node.real("overlap_thresh", 0.5));
  table = sorted_rows(c, where(unsqueeze(survives, {2}), table, -1), survives.to(DType::kF32));
  return {reshape(table, {c.input(0).sizes()})};
}

Exprs pool_regions(NodeContext& c) {
  const Ints size = c.node.integers("pooled_size");
  if (size.size() != 2 || c.node.flag("position_sensitive"))
    fail("it needs two sizes, and cannot be position-sensitive");
  const Attribute scale{attr::kSpatialScale, c.node.real("spatial_scale")};
  if (c.node.op == "ROIPooling")
    return {emit(c, standard_op("MaxRoiPool"), {c.input(0), c.input(1)}, {{attr::kPooledShape, size}, scale})};
  const Attributes attributes{
      scale,
      {attr::kOutputHeight, size[0]},
      {attr::kOutputWidth, size[1]},
      {attr::kSamplingRatio, std::max<int64_t>(c.node.integer("sample_ratio", -1), 0)},
      {attr::kCoordinateTransformationMode, c.node.flag("aligned") ? "half_pixel" : "output_half_pixel"}};
  return {emit(c, op::RoiAlign, {c.input(0), slice(c.input(1), 1, 1, 5), gather(c.input(1), 1, 0).to(DType::kI64)},
               attributes)};
}

}  // namespace

void add_detection_converters(Converters& table) {
  table.add({
      {"_contrib_MultiBoxPrior MultiBoxPrior", anchors},
      {"_contrib_MultiBoxDetection MultiBoxDetection", detections},
      {"_contrib_box_nms _contrib_box_non_maximum_suppression", suppress_boxes},
      {"ROIPooling _contrib_ROIAlign", pool_regions},
  });
}

}  // namespace cleave::mxnet_format

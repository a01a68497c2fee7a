// Operators that put elements in place, in a tensor or a variable, and those that reduce segments of rows.
//
// A write to a variable gives its new value; see effects.h.
#include <cmath>
#include <limits>

#include "aten/tensors.h"
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

using aten::Expr;
using aten::Exprs;

// into[places] = updates, or combined as the operator's name ends. `places` is integers of any shape.
Expr scatter_rows(std::string_view op, Expr into, Expr places, Expr updates) {
  const Exprs row = into.sizes(1, into.rank());
  Expr rows = reshape(expand(updates, places.sizes() + row), Exprs{places.count()} + row);
  if (op.ends_with("Sub")) rows = -rows;
  static const std::map<std::string_view, std::string_view> reductions{
      {"Add", "add"}, {"Sub", "add"}, {"Mul", "mul"}, {"Max", "max"}, {"Min", "min"}};
  const auto found = reductions.find(op.substr(op.size() - 3));
  return scatter_slices(into, 0, flatten(places), rows, found != reductions.end() ? found->second : "");
}

// Where indices repeat, ONNX Runtime's ScatterND loses updates between its threads. So the indexed axes are merged.
Expr scatter_at_paths(std::string_view op, Expr into, Expr paths, Expr updates) {
  paths = paths.to(DType::kI64);
  if (op.ends_with("Update")) return aten::emit(op::ScatterND, {into, paths, updates});
  const int64_t depth = paths.fixed_size(-1);
  Expr places = full(paths.sizes(0, paths.rank() - 1), 0, DType::kI64);
  for (int64_t axis = 0; axis < depth; ++axis) places = places * into.size(axis) + take(paths, -1, axis);
  const Expr rows = reshape(into, Exprs{product_of(into.sizes(0, depth))} + into.sizes(depth, into.rank()));
  return reshape_like(scatter_rows(op, rows, places, updates), into);
}

Operands scatter_into_zeros(NodeContext& c) {
  Value* zeros = full(c, c.input(1)->dtype(), {c.input(2)}, 0);
  return {scatter_at_paths("Add", zeros, c.input(0), c.input(1)).value()};
}

enum class Reduction : uint8_t { kSum, kMean, kSqrtN, kProd, kMax, kMin };

Reduction reduction_of(const NodeContext& c) {
  const auto names = [&](std::string_view word) { return c.node.op.find(word) != std::string::npos; };
  if (names("Mean")) return Reduction::kMean;
  if (names("SqrtN")) return Reduction::kSqrtN;
  if (names("Prod")) return Reduction::kProd;
  return names("Max") ? Reduction::kMax : names("Min") ? Reduction::kMin : Reduction::kSum;
}

// The type's largest finite number, or its lowest.
Expr extreme_of(DType type, bool is_lowest) {
  if (is_float(type)) {
    static const std::map<DType, double> largest{{DType::kF16, 65504},
                                                 {DType::kBF16, 0x1.FEp127},
                                                 {DType::kF32, std::numeric_limits<float>::max()},
                                                 {DType::kF64, std::numeric_limits<double>::max()}};
    return largest.at(type) * (is_lowest ? -1 : 1);
  }
  if (!is_signed_integer(type)) return is_lowest ? 0 : -1;
  const int64_t highest = INT64_MAX >> (64 - bit_width(type));
  return is_lowest ? -highest - 1 : highest;
}

// Rows with a negative segment are dropped, here into an extra last one.
Expr reduce_segments(Reduction reduction, Expr x, Expr segments, Expr count, bool zeros_if_empty) {
  if (!is_float(x.dtype()) && !is_integer(x.dtype())) fail("it reduces elements of type {}", x.dtype());
  segments = maximum(segments.to(DType::kI64), -1);
  const auto combined = [&](std::string_view op, Expr start, Expr rows) {
    const Expr into = full(Exprs{count + 1} + rows.sizes(segments.rank(), rows.rank()), start, rows.dtype());
    return slice(scatter_rows(op, into, segments, rows), 0, 0, count);
  };
  if (reduction == Reduction::kSum) return combined("Add", 0, x);
  if (reduction == Reduction::kProd) return combined("Mul", 1, x);
  const Expr sizes = along(combined("Add", 0, full_like(segments, 1)), 0, x.rank() - segments.rank() + 1);
  if (reduction == Reduction::kMax || reduction == Reduction::kMin) {
    const bool is_max = reduction == Reduction::kMax;
    const Expr extremes = combined(is_max ? "Max" : "Min", extreme_of(x.dtype(), is_max), x);
    return zeros_if_empty ? where(equal(sizes, 0), 0, extremes) : extremes;
  }
  const Expr divisor = maximum(sizes, 1).to(x.dtype());
  return aten::emit(op::Div, {combined("Add", 0, x), reduction == Reduction::kMean ? divisor : sqrt(divisor)});
}

// One more than the last of the sorted segments, or 0 if there are none.
Expr count_of_segments(Expr segments) { return Expr::item(take(pad(segments, {1}, {0}, -1), 0, -1)) + 1; }

Operands dense_segments(NodeContext& c) {
  const bool has_count = c.input_count() > 2;
  const Expr count = has_count ? Expr::item(c.input(2)) : count_of_segments(c.input(1));
  return {reduce_segments(reduction_of(c), c.input(0), c.input(1), count, !has_count).value()};
}

Operands sparse_segments(NodeContext& c) {
  const Expr count = c.input_count() > 3 ? Expr::item(c.input(3)) : count_of_segments(c.input(2));
  return {reduce_segments(reduction_of(c), aten::take(c.input(0), 0, c.input(1)), c.input(2), count, true).value()};
}

}  // namespace

void add_scattering_converters(Converters& table) {
  table.add({
      {"Assign AssignVariableOp", [](NodeContext& c) -> Operands { return {c.input(1)}; }},
      {"AssignAdd AssignAddVariableOp", [](NodeContext& c) -> Operands { return {c.input(0) + c.input(1)}; }},
      {"AssignSub AssignSubVariableOp", [](NodeContext& c) -> Operands { return {c.input(0) - c.input(1)}; }},
      {"ScatterUpdate ScatterAdd ScatterSub ScatterMul ScatterMax ScatterMin ResourceScatterUpdate ResourceScatterAdd "
       "ResourceScatterSub ResourceScatterMul ResourceScatterMax ResourceScatterMin",
       [](NodeContext& c) -> Operands {
         return {scatter_rows(c.node.op, c.input(0), c.input(1), c.input(2)).value()};
       }},
      {"TensorScatterUpdate TensorScatterAdd TensorScatterSub TensorScatterMax TensorScatterMin ScatterNdUpdate "
       "ScatterNdAdd ScatterNdSub ResourceScatterNdUpdate ResourceScatterNdAdd ResourceScatterNdSub "
       "ResourceScatterNdMax ResourceScatterNdMin",
       [](NodeContext& c) -> Operands {
         return {scatter_at_paths(c.node.op, c.input(0), c.input(1), c.input(2)).value()};
       }},
      {"ScatterNd", scatter_into_zeros},
      {"UnsortedSegmentSum UnsortedSegmentProd UnsortedSegmentMax UnsortedSegmentMin SegmentSum SegmentMean "
       "SegmentProd "
       "SegmentMax SegmentMin SegmentSumV2 SegmentProdV2 SegmentMaxV2 SegmentMinV2",
       dense_segments},
      {"SparseSegmentSum SparseSegmentMean SparseSegmentSqrtN SparseSegmentSumWithNumSegments "
       "SparseSegmentMeanWithNumSegments SparseSegmentSqrtNWithNumSegments",
       sparse_segments},
  });
}

}  // namespace cleave::tensorflow_format

// Operators that pick elements.
#include <algorithm>

#include "aten/families.h"
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

// x[1, 2:8:2, ..., None], which has one entry of begin, end and strides, and one bit of each mask, for each comma.
class StridedSlice {
 public:
  explicit StridedSlice(NodeContext& context) : c_(context), strides_(context.known(3)) {
    constexpr size_t kMostEntries = 63;
    if (strides_.size() > kMostEntries) fail("it has {} entries", strides_.size());
    for (entry_ = 0; entry_ < std::ssize(strides_); ++entry_) read_entry();
  }

  // `x` has the shape of the first input.
  Expr taken_from(Expr x) const {
    if (!axes_.empty()) x = apply(op::Slice, x, pack(c_, starts_), pack(c_, ends_), axes_, steps_);
    for (const auto& [axis, index] : picks_) x = gather(x, axis, index);
    return unsqueeze(x, new_axes_);
  }

 private:
  bool is_set(const char* mask, int64_t entry) const { return ((c_.node.integer(mask) >> entry) & 1) != 0; }

  void read_entry() {
    if (is_set("ellipsis_mask", entry_)) {
      int64_t axes_after = 0;
      for (int64_t later = entry_ + 1; later < std::ssize(strides_); ++later)
        axes_after += is_set("new_axis_mask", later) ? 0 : 1;
      const int64_t skipped = c_.input(0)->rank() - axes_after - axis_;
      if (skipped < 0) fail("it has more entries than {} has axes", c_.input(0)->type());
      axis_ += skipped;
      result_axis_ += skipped;
    } else if (is_set("new_axis_mask", entry_)) {
      new_axes_.push_back(result_axis_++);
    } else if (is_set("shrink_axis_mask", entry_)) {
      picks_.emplace_back(axis_++ - std::ssize(picks_), as_scalar(c_.element(c_.input(1), entry_)));
    } else {
      read_range();
      ++axis_;
      ++result_axis_;
    }
  }

  void read_range() {
    const int64_t step = strides_[entry_];
    const bool from_start = is_set("begin_mask", entry_);
    const bool to_end = is_set("end_mask", entry_);
    if (from_start && to_end && step == 1) return;
    const Expr start = from_start ? pack(c_, {step > 0 ? 0 : -1}) : c_.element(c_.input(1), entry_);
    Expr end = to_end ? pack(c_, {step > 0 ? INT64_MAX : INT64_MIN}) : c_.element(c_.input(2), entry_);
    // ONNX Runtime reads the largest integer as "to the end" even backwards.
    if (step < 0 && !to_end) end = minimum(end, INT32_MAX - 1);
    if (step < 0 && !from_start) {
      // Backwards from before the first element, TensorFlow takes nothing, and ONNX takes that element.
      const Expr is_before = start + c_.input(0).size(axis_) < 0;
      end = where(is_before, 0, end);
    }
    starts_.emplace_back(start);
    ends_.emplace_back(end);
    axes_.push_back(axis_);
    steps_.push_back(step);
  }

  NodeContext& c_;
  Ints strides_;
  int64_t entry_ = 0;
  int64_t axis_ = 0;
  int64_t result_axis_ = 0;
  ExprLikes starts_;
  ExprLikes ends_;
  Ints axes_;
  Ints steps_;
  std::vector<std::pair<int64_t, Value*>> picks_;
  Ints new_axes_;
};

Operands update_slice(NodeContext& c) {
  const StridedSlice slice(c);
  const auto view = [&](aten::Expr x) { return aten::Expr(slice.taken_from(x.plain())); };
  return {aten::write_through(c.input(0), view, aten::expand_like(c.input(4), view(c.input(0)))).value()};
}

// A size of -1 takes the rest.
Operands slice(NodeContext& c) {
  const Expr starts = pack(c, {c.input(1)});
  const Expr lengths = pack(c, {c.input(2)});
  const Expr ends = where(lengths < 0, pack(c, {INT64_MAX}), starts + lengths);
  return {apply(op::Slice, c.input(0), starts, pack(c, {ends}))};
}

// Moves `count` axes from position `from` to position `to`.
Expr move_axes(Expr x, int64_t from, int64_t count, int64_t to) {
  if (from == to) return x;
  Ints perm = iota(0, x->rank());
  perm.erase(perm.begin() + from, perm.begin() + from + count);
  const Ints moved = iota(from, from + count);
  perm.insert(perm.begin() + to, moved.begin(), moved.end());
  return transpose(x, perm);
}

Operands gather(NodeContext& c) {
  const Expr x = c.input(0);
  const Expr indices = c.input(1);
  int64_t batches = c.node.integer("batch_dims");
  if (batches < 0) batches += indices->rank();
  const int64_t given_axis = c.input_count() > 2 ? c.known_one(2) : batches;
  if (batches == 0) return {gather(x, given_axis, indices)};
  const int64_t axis = normalise_axis(given_axis, x->rank());
  if (batches < 0 || batches > axis || batches > indices->rank()) fail("batch_dims is {} for axis {}", batches, axis);
  const Expr paths = unsqueeze(indices.to(DType::kI64), {-1});
  const Expr found = emit(c, op::GatherND, {move_axes(x, axis, 1, batches), paths}, {{attr::kBatchDims, batches}});
  return {move_axes(found, batches, indices->rank() - batches, axis)};
}

Operands positions_of_true(NodeContext& c) {
  return {transpose(apply(op::NonZero, c.input(0).to(DType::kBool)), {1, 0})};
}

Operands reverse_sequences(NodeContext& c) {
  const Expr x = c.input(0);
  const int64_t time = normalise_axis(c.node.integer("seq_dim"), x->rank());
  const int64_t batch = normalise_axis(c.node.integer("batch_dim"), x->rank());
  if (time == batch) fail("seq_dim and batch_dim are the same");
  Ints perm = iota(0, x->rank());
  std::erase_if(perm, [&](int64_t axis) { return axis == time || axis == batch; });
  perm.insert(perm.begin(), {std::min(time, batch), std::max(time, batch)});
  const Expr reversed = emit(c, standard_op("ReverseSequence"), {transpose(x, perm), c.input(1).to(DType::kI64)},
                             {{attr::kTimeAxis, time > batch}, {attr::kBatchAxis, batch > time}});
  return {transpose(reversed, inverse_permutation(perm))};
}

Operands roll(NodeContext& c) {
  Expr x = c.input(0);
  const Ints axes = c.known(2);
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const Expr length = x.size(axes[i]);
    const Expr split = length - apply(op::Mod, c.element(pack(c, {c.input(1)}), i), maximum(length, 1));
    x = concat({slice(x, axes[i], split, INT64_MAX), slice(x, axes[i], 0, split)}, axes[i]);
  }
  return {x};
}

// A negative number of diagonals keeps that whole triangle.
Operands band_part(NodeContext& c) {
  Expr x = c.input(0);
  const int64_t lower = c.known_one(1);
  const int64_t upper = c.known_one(2);
  if (lower >= 0) x = emit(c, op::Trilu, {x, scalar(c, DType::kI64, -lower)}, {{attr::kUpper, true}});
  if (upper >= 0) x = emit(c, op::Trilu, {x, scalar(c, DType::kI64, upper)}, {{attr::kUpper, false}});
  return {x};
}

Operands one_hot(NodeContext& c) {
  return {one_hot(c.input(0), c.input(1), c.node.integer("axis", -1), c.input(2), c.input(3))};
}

}  // namespace

void add_indexing_converters(Converters& table) {
  table.add({
      {"StridedSlice", [](NodeContext& c) -> Operands { return {StridedSlice(c).taken_from(c.input(0))}; }},
      {"StridedSliceAssign ResourceStridedSliceAssign TensorStridedSliceUpdate", update_slice},
      {"Slice", slice},
      {"Gather GatherV2 ResourceGather", gather},
      {"GatherNd ResourceGatherNd",
       [](NodeContext& c) -> Operands { return {apply(op::GatherND, c.input(0), c.input(1).to(DType::kI64))}; }},
      {"Where", positions_of_true},
      {"ReverseV2", [](NodeContext& c) -> Operands { return {reverse(c.input(0), c.known(1))}; }},
      {"ReverseSequence", reverse_sequences},
      {"Roll", roll},
      {"MatrixBandPart", band_part},
      {"OneHot", one_hot},
  });
}

}  // namespace cleave::tensorflow_format

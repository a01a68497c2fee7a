// A program takes one pass for each of its reductions, and one for its output. A pass computes afresh the steps that it
// needs, so nothing of the whole size is stored between two. Where it can, a task takes a block of the first axis
// through all the passes, and the inputs are then read from memory once.
#include "operators/elementwise/kernel.h"

#include <algorithm>
#include <limits>

#include "kernels/machine.h"
#include "kernels/simd/interpreter.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kAxes = abi::elementwise::kMostAxes;
constexpr int64_t kColumnAxis = kAxes - 1;
constexpr int64_t kValues = abi::kFirstStep + abi::kMostSteps;
constexpr int64_t kTileFloats = 8 * Interpreter::kPieceFloats;

constexpr bool has_axis(AxisSet set, int64_t axis) { return (set >> axis & 1U) != 0; }

// A dense tensor that has `sizes` along some axes, and broadcasts along the others.
struct Layout {
  Layout() = default;
  Layout(const AxisSizes& sizes, AxisSet axes) {
    for (int64_t axis = kColumnAxis; axis >= 0; --axis) {
      strides[axis] = has_axis(axes, axis) ? count : 0;
      if (has_axis(axes, axis)) count *= sizes[axis];
    }
  }

  int64_t offset_of(const AxisSizes& place) const {
    int64_t offset = 0;
    for (int64_t axis = 0; axis < kAxes; ++axis) offset += place[axis] * strides[axis];
    return offset;
  }

  AxisSizes strides{};
  int64_t count = 1;
};

// Unlike x86's own instruction, it keeps a NaN in either argument.
HWY_INLINE Vector larger(Vector a, Vector b) { return hn::IfThenElse(hn::IsNaN(b), b, at_least(a, b)); }
float larger(float a, float b) { return a < b || b != b ? b : a; }

// Adds a piece to the sums, or to the maxima, that lie at `totals`.
template <bool kIsMax>
HWY_FLATTEN void accumulate(Rows values, int64_t rows, int64_t columns, bool reduces_columns, MutableRows totals) {
  const auto combine = [](Vector a, Vector b) { return kIsMax ? larger(a, b) : hn::Add(a, b); };
  const Vector neutral = splat(kIsMax ? -std::numeric_limits<float>::infinity() : 0);
  // In both directions, two chains hide some of the latency.
  if (!reduces_columns && totals.stride == 0) {
    return for_each_vector(columns, [&](int64_t i, auto lanes) {
      Vector even = lanes.load(totals.data + i);
      Vector odd = rows % 2 != 0 ? lanes.load(values.row(rows - 1) + i) : neutral;
      for (int64_t row = 0; row + 1 < rows; row += 2) {
        even = combine(even, lanes.load(values.row(row) + i));
        odd = combine(odd, lanes.load(values.row(row + 1) + i));
      }
      lanes.store(combine(even, odd), totals.data + i);
    });
  }
  for (int64_t row = 0; row < rows; ++row) {
    const float* from = values.row(row);
    float* to = totals.row(row);
    if (!reduces_columns) {
      for_each_vector(columns, [&](int64_t i, auto lanes) {
        lanes.store(combine(lanes.load(to + i), lanes.load(from + i)), to + i);
      });
      continue;
    }
    Vector even = neutral;
    Vector odd = neutral;
    int64_t i = 0;
    for (; i + 2 * kLanes <= columns; i += 2 * kLanes) {
      even = combine(even, load(from + i));
      odd = combine(odd, load(from + i + kLanes));
    }
    for (; i < columns; i += kLanes)
      even = combine(even, hn::LoadNOr(neutral, Floats(), from + i, static_cast<size_t>(columns - i)));
    const Vector all = combine(even, odd);
    if constexpr (kIsMax) {
      const bool has_nan = !hn::AllFalse(Floats(), hn::IsNaN(all));
      *to = larger(*to, has_nan ? std::numeric_limits<float>::quiet_NaN() : hn::ReduceMax(Floats(), all));
    } else {
      *to += hn::ReduceSum(Floats(), all);
    }
  }
}

// The sums or maxima that belong to one tile.
struct Totals {
  void fill(float value) const {
    for (int64_t row = 0; row < rows; ++row)
      for_each_vector(columns, [&](int64_t i, auto lanes) { lanes.store(splat(value), data.row(row) + i); });
  }

  void divide(float divisor) const {
    for (int64_t row = 0; row < rows; ++row) {
      float* to = data.row(row);
      for_each_vector(columns,
                      [&](int64_t i, auto lanes) { lanes.store(hn::Div(lanes.load(to + i), splat(divisor)), to + i); });
    }
  }

  MutableRows data;
  int64_t rows;
  int64_t columns;
};

// Computes one reduction, or the output, from the values that are stored.
class Pass {
 public:
  Pass(const ElementwiseProgram& work, const std::array<const float*, kValues>& stored, const Instruction& last)
      : work_(work), stored_(stored), last_(last) {
    collect_steps();
    const AxisSet axes = work.axes[last.reduces() ? last.first : last.value];
    reduced_ = last.reduces() ? axes & work.reduced : 0;
    for (int64_t axis = 0; axis < kAxes; ++axis) sizes_[axis] = has_axis(axes, axis) ? work.sizes[axis] : 1;
    result_ = Layout(sizes_, axes & ~reduced_);
    if (last.operation.function == Function::kReduceMean)
      divisor_ = static_cast<double>(std::max<int64_t>(Layout(sizes_, reduced_).count, 1));
    cut_into_tiles();
  }

  void run(float* result, const Threads& threads) const {
    if (!last_.reduces()) return compute_tiles(result, threads);
    // The tiles along the reduced axes each have totals of their own, so the threads do not change the result.
    const Layout parts(tile_counts_, reduced_);
    if (parts.count == 1) return compute_tiles(result, threads, divisor_);
    const Scratch totals(parts.count * result_.count);
    compute_tiles(totals.data(), threads);
    threads.for_ranges(result_.count, 2 * parts.count, [&](Range range) {
      for (int64_t i = range.begin; i < range.end; ++i) {
        double total = neutral();
        for (int64_t part = 0; part < parts.count; ++part) {
          const float next = totals.data()[part * result_.count + i];
          total = is_max() ? larger(static_cast<float>(total), next) : total + next;
        }
        result[i] = static_cast<float>(total / divisor_);
      }
    });
  }

 private:
  bool is_max() const { return last_.operation.function == Function::kReduceMax; }
  float neutral() const { return is_max() ? -std::numeric_limits<float>::infinity() : 0; }

  void collect_steps() {
    std::array<bool, kValues> is_needed{};
    is_needed[last_.reduces() ? last_.first : last_.value] = true;
    for (int64_t value = last_.value; value >= abi::kFirstStep; --value) {
      const Instruction& step = work_.instructions[value - abi::kFirstStep];
      if (!is_needed[value] || step.reduces()) continue;
      for (int64_t read = 0; read < value; ++read) is_needed[read] |= step.reads(read);
    }
    for (int64_t value = 0; value <= last_.value; ++value) {
      if (!is_needed[value]) continue;
      if (value >= abi::kFirstStep && !work_.instructions[value - abi::kFirstStep].reduces()) {
        steps_[step_count_++] = work_.instructions[value - abi::kFirstStep];
      } else {
        sources_[source_count_++] = {value, Layout(work_.sizes, work_.axes[value])};
      }
    }
  }

  // A tile is some rows and columns. The rows run along a reduced axis, unless the columns do.
  void cut_into_tiles() {
    const bool reduces_rows = reduced_ != 0 && !has_axis(reduced_, kColumnAxis);
    row_axis_ = reduces_rows ? std::bit_width(reduced_) - 1 : kColumnAxis - 1;
    // Such a tile is narrow, so that it has few totals, and not so tall that their sums lose precision.
    constexpr int64_t kSideOfAReducedTile = 256;
    tile_sizes_.fill(1);
    const int64_t rows = reduces_rows ? std::max<int64_t>(sizes_[row_axis_], 1) : 1;
    const int64_t width =
        std::clamp<int64_t>(sizes_[kColumnAxis], 1, std::max(kTileFloats / rows, kSideOfAReducedTile));
    tile_sizes_[kColumnAxis] = width;
    tile_sizes_[row_axis_] = std::min(kTileFloats / width, reduced_ != 0 ? kSideOfAReducedTile : kTileFloats);
    for (int64_t axis = 0; axis < kAxes; ++axis) tile_counts_[axis] = ceil_div(sizes_[axis], tile_sizes_[axis]);
  }

  // Each tile's totals are divided by `divisor`.
  void compute_tiles(float* to, const Threads& threads, double divisor = 1) const {
    const int64_t tiles = Layout(tile_counts_, ~0U).count;
    if (tiles == 0) return;
    const int64_t cycles_each = Layout(sizes_, ~0U).count / tiles * (4 * source_count_ + 3 * step_count_ + 4) / kLanes;
    const Layout parts(tile_counts_, reduced_);
    threads.for_ranges(tiles, cycles_each, [&](Range range) {
      Interpreter interpreter({steps_.begin(), steps_.begin() + step_count_}, /*is_rough=*/false);
      AxisSizes index{};
      for (int64_t axis = kColumnAxis, rest = range.begin; axis >= 0; rest /= tile_counts_[axis--])
        index[axis] = rest % tile_counts_[axis];
      for (int64_t tile = range.begin; tile < range.end; ++tile) {
        compute_tile(interpreter, index, to + parts.offset_of(index) * result_.count, divisor);
        for (int64_t axis = kColumnAxis; axis >= 0 && ++index[axis] == tile_counts_[axis]; --axis) index[axis] = 0;
      }
    });
  }

  void compute_tile(Interpreter& interpreter, const AxisSizes& index, float* to, double divisor) const {
    AxisSizes corner;
    for (int64_t axis = 0; axis < kAxes; ++axis) corner[axis] = index[axis] * tile_sizes_[axis];
    const auto end_along = [&](int64_t axis) { return std::min(corner[axis] + tile_sizes_[axis], sizes_[axis]); };
    const int64_t width = std::min(end_along(kColumnAxis) - corner[kColumnAxis], Interpreter::kPieceFloats);
    const int64_t height = Interpreter::kPieceFloats / width;
    const auto totals_along = [&](int64_t axis) {
      return has_axis(reduced_, axis) ? 1 : end_along(axis) - corner[axis];
    };
    const Totals totals{{to + result_.offset_of(corner), result_.strides[row_axis_]},
                        totals_along(row_axis_),
                        totals_along(kColumnAxis)};
    if (last_.reduces()) totals.fill(neutral());
    AxisSizes place = corner;
    for (; place[row_axis_] < end_along(row_axis_); place[row_axis_] += height) {
      for (place[kColumnAxis] = corner[kColumnAxis]; place[kColumnAxis] < end_along(kColumnAxis);
           place[kColumnAxis] += width) {
        compute_piece(interpreter, place, std::min(height, end_along(row_axis_) - place[row_axis_]),
                      std::min(width, end_along(kColumnAxis) - place[kColumnAxis]), to);
      }
    }
    if (divisor != 1) totals.divide(static_cast<float>(divisor));
  }

  void compute_piece(Interpreter& interpreter, const AxisSizes& place, int64_t rows, int64_t columns, float* to) const {
    for (const auto& [value, layout] : std::span(sources_).first(source_count_)) {
      interpreter.view(value) = {{stored_[value] + layout.offset_of(place), layout.strides[row_axis_]},
                                 /*is_splat=*/layout.strides[kColumnAxis] == 0 && columns > 1};
    }
    const MutableRows result{to + result_.offset_of(place), result_.strides[row_axis_]};
    if (!last_.reduces()) return interpreter.run(rows, columns, result);
    interpreter.run(rows, columns, {});
    const auto add = last_.operation.function == Function::kReduceMax ? accumulate<true> : accumulate<false>;
    add(interpreter.view(last_.first).rows, rows, columns, has_axis(reduced_, kColumnAxis), result);
  }

  struct Source {
    int64_t value;
    Layout layout;
  };

  const ElementwiseProgram& work_;
  const std::array<const float*, kValues>& stored_;
  const Instruction& last_;
  std::array<Instruction, abi::kMostSteps> steps_;
  int64_t step_count_ = 0;
  std::array<Source, kValues> sources_;
  int64_t source_count_ = 0;
  // Of what it passes over.
  AxisSizes sizes_{};
  AxisSet reduced_ = 0;
  // Of a mean.
  double divisor_ = 1;
  Layout result_;
  int64_t row_axis_ = 0;
  AxisSizes tile_sizes_{};
  AxisSizes tile_counts_{};
};

void run_passes(const ElementwiseProgram& work, const Threads& threads) {
  const auto earlier = work.instructions.first(work.instructions.size() - 1);
  const auto count_of = [&](const Instruction& step) { return Layout(work.sizes, work.axes[step.value]).count; };
  int64_t floats = 0;
  for (const Instruction& step : earlier) floats += step.reduces() ? count_of(step) : 0;
  const Scratch statistics(floats);

  std::array<const float*, kValues> stored{};
  std::ranges::copy(work.inputs, stored.begin());
  float* next = statistics.data();
  for (const Instruction& step : earlier) {
    if (!step.reduces()) continue;
    Pass(work, stored, step).run(next, threads);
    stored[step.value] = next;
    next += count_of(step);
  }
  Pass(work, stored, work.instructions.back()).run(work.output, threads);
}

// The same work for a range of one axis, before which all have size 1.
ElementwiseProgram block_of(ElementwiseProgram work, int64_t axis, Range range) {
  const auto offset = [&](int64_t value) { return range.begin * Layout(work.sizes, work.axes[value]).strides[axis]; };
  for (int64_t value = 0; value < abi::kFirstStep; ++value) work.inputs[value] += offset(value);
  work.output += offset(work.instructions.back().value);
  work.sizes[axis] = range.size();
  return work;
}

}  // namespace

void run_elementwise(const ElementwiseProgram& work, const Threads& threads) {
  const auto earlier = work.instructions.first(work.instructions.size() - 1);
  const int64_t axis = std::ranges::find_if(work.sizes, [](int64_t size) { return size != 1; }) - work.sizes.begin();
  const AxisSet output_axes = work.axes[work.instructions.back().value];
  const bool has_blocks = std::ranges::any_of(earlier, &Instruction::reduces) && axis < kColumnAxis &&
                          has_axis(output_axes & ~work.reduced, axis) && work.sizes[axis] >= threads.width();
  const int64_t floats_each = has_blocks ? Layout(work.sizes, ~0U).strides[axis] : 0;
  if (floats_each == 0 || floats_each > machine().level2_floats() / 2) return run_passes(work, threads);

  const int64_t block = std::max<int64_t>(4 * kTileFloats / floats_each, 1);
  threads.for_ranges(work.sizes[axis], floats_each * std::ssize(work.instructions) / 4, [&](Range range) {
    for (int64_t first = range.begin; first < range.end; first += block)
      run_passes(block_of(work, axis, {first, std::min(first + block, range.end)}), CallingThread());
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

// The output is written a row at a time. Each row is a row of the input between two margins, or is all fill.
#include "operators/pad/kernel.h"

#include <algorithm>
#include <ranges>

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

using Axis = Padding::Axis;
using Mode = Padding::Mode;

constexpr int64_t kFilled = -1;

int64_t modulo(int64_t index, int64_t period) { return (index % period + period) % period; }

// The place in the input that an output copies, or kFilled.
HWY_INLINE int64_t source_of(const Axis& axis, Mode mode, int64_t output) {
  const int64_t index = output - axis.before;
  const int64_t last = axis.inputs - 1;
  if (index >= 0 && index <= last) return index;
  if (mode == Mode::kConstant) return kFilled;
  if (mode == Mode::kEdge || last == 0) return std::clamp<int64_t>(index, 0, last);
  if (mode == Mode::kWrap) return modulo(index, axis.inputs);
  return last - std::abs(modulo(index, 2 * last) - last);
}

// The same for a plane, which is the last two axes.
int64_t source_of_plane(const Padding& work, int64_t plane) {
  int64_t source = 0;
  int64_t stride = 1;
  for (const Axis& axis : work.axes.first(work.axes.size() - 2) | std::views::reverse) {
    const int64_t index = source_of(axis, work.mode, plane % axis.outputs);
    if (index == kFilled) return kFilled;
    source += index * stride;
    stride *= axis.inputs;
    plane /= axis.outputs;
  }
  return source;
}

// `from` is the row of the input, which only the mode kConstant does not need.
HWY_INLINE void write_margin(const Padding& work, const float* from, Range columns, float* to) {
  if (work.mode == Mode::kConstant) {
    for_each_vector(columns.size(),
                    [&](int64_t i, auto lanes) { lanes.store(splat(work.fill), to + columns.begin + i); });
    return;
  }
  for (int64_t x = columns.begin; x < columns.end; ++x) to[x] = from[source_of(work.axes.back(), work.mode, x)];
}

// The input's rows from `from` on, for an output whose rows are no longer than a vector and have constant margins.
// Each store also spills into the next rows, and each load reads around its row, so the caller must leave room.
HWY_INLINE void write_short_rows(const Padding& work, const float* from, int64_t count, float* to) {
  const Axis across = work.axes.back();
  const auto until = [](int64_t column) { return hn::FirstN(Floats(), std::clamp<int64_t>(column, 0, kLanes)); };
  const auto is_copied = hn::AndNot(until(across.before), until(across.before + across.inputs));
  const Vector fill = splat(work.fill);
  from -= across.before;
  for (int64_t row = 0; row < count; ++row, from += across.inputs, to += across.outputs)
    store(hn::IfThenElse(is_copied, load(from), fill), to);
}

HWY_FLATTEN void write_rows(const Padding& work, int64_t plane, Range rows) {
  const Axis down = work.axes[work.axes.size() - 2];
  const Axis across = work.axes.back();
  const int64_t source_plane = source_of_plane(work, plane);
  const Range copied{std::clamp<int64_t>(across.before, 0, across.outputs),
                     std::clamp<int64_t>(across.before + across.inputs, 0, across.outputs)};
  const bool has_short_rows = work.mode == Mode::kConstant && across.outputs <= kLanes;
  for (int64_t y = rows.begin; y < rows.end; ++y) {
    float* to = work.output + (plane * down.outputs + y) * across.outputs;
    const int64_t source_row = source_of(down, work.mode, y);
    if (source_plane == kFilled || source_row == kFilled || copied.size() == 0) {
      write_margin(work, nullptr, {0, across.outputs}, to);
      continue;
    }
    const float* from = work.input + (source_plane * down.inputs + source_row) * across.inputs;
    // So many rows before and after hold all that write_short_rows touches.
    constexpr int64_t kRoom = kLanes;
    const int64_t run = std::min(rows.end - y, down.inputs - (y - down.before)) - kRoom;
    if (has_short_rows && y - down.before >= kRoom && run > 0) {
      write_short_rows(work, from, run, to);
      y += run - 1;
      continue;
    }
    write_margin(work, from, {0, copied.begin}, to);
    copy_floats(from + (copied.begin - across.before), copied.size(), to + copied.begin);
    write_margin(work, from, {copied.end, across.outputs}, to);
  }
}

}  // namespace

void pad(const Padding& work, const Threads& threads) {
  int64_t rows = 1;
  for (const Axis& axis : work.axes.first(work.axes.size() - 1)) rows *= axis.outputs;
  const int64_t height = work.axes[work.axes.size() - 2].outputs;
  threads.for_ranges(rows, work.axes.back().outputs + 8, [&](Range range) {
    for (int64_t plane = range.begin / height; plane * height < range.end; ++plane) {
      const int64_t top = plane * height;
      write_rows(work, plane, {std::max(range.begin, top) - top, std::min(range.end - top, height)});
    }
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

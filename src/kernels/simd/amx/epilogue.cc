#include "kernels/simd/amx/epilogue.h"

#include <hwy/cache_control.h>

#include "kernels/machine.h"
#include "kernels/simd/activation.h"
#include "kernels/simd/program.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {
namespace {

constexpr int64_t kVectors = kStripColumns / kLanes;
using RowOfSums = std::array<Vector, kVectors>;

// Ways to reach a strip's columns of the output.
struct AllColumns {
  static HWY_INLINE Vector load(const float* row, int64_t i) { return AllLanes::load(row + i); }
  static HWY_INLINE void store(Vector value, float* row, int64_t i) { AllLanes::store(value, row + i); }
};

struct StreamedColumns : AllColumns {
  static HWY_INLINE void store(Vector value, float* row, int64_t i) { hn::Stream(value, Floats(), row + i); }
};

struct FirstColumns {
  HWY_INLINE Vector load(const float* row, int64_t i) const { return load_until(row, i, count); }
  HWY_INLINE void store(Vector value, float* row, int64_t i) const {
    if (i < count) hn::StoreN(value, Floats(), row + i, static_cast<size_t>(count - i));
  }

  int64_t count;
};

HWY_INLINE RowOfSums load_row(const float* from) {
  RowOfSums row;
  CLEAVE_UNROLL
  for (int64_t v = 0; v < kVectors; ++v) row[v] = load(from + v * kLanes);
  return row;
}

HWY_INLINE Vector from_integers(const std::byte* sums) {
  const auto plane = [](const std::byte* from) { return hn::ConvertTo(Floats(), load_as(Integers(), from)); };
  return mul_add(256, plane(sums), plane(sums + kPlaneBytes));
}

HWY_INLINE void fetch_strip(const float* row) {
  prefetch(row);
  prefetch(row + kLineFloats);
}

// An output that will have left the cores' caches before it is read is better not fetched first.
bool streams_output(const Linear& work) {
  const bool has_whole_lines =
      work.columns % kLineFloats == 0 && reinterpret_cast<uintptr_t>(work.output) % kLineBytes == 0;
  const bool outgrows_caches = work.rows * work.columns >= machine().level2_floats() * machine().processors;
  return kLanes == kLineFloats && has_whole_lines && outgrows_caches;
}

}  // namespace

BlockEpilogue::BlockEpilogue(const Linear& work, const LeftBlock& left, int64_t points, Range strips,
                             const PartialSums& partial)
    : work_(work),
      strips_(work),
      program_(as_exact_as(work.weights, work.epilogue.program)),
      left_(left),
      points_(points),
      partial_(partial),
      streams_(streams_output(work)),
      strip_(strips.begin),
      last_strip_(strips.end - 1) {
  enter_strip();
}

void BlockEpilogue::enter_strip() {
  for (int64_t index = 0; index < 2; ++index) {
    const Strips::Panel panel = strips_.panel(strip_, index);
    const bool has_bias = panel.bias != nullptr && partial_.is_first;
    for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
      store(has_bias ? load_until(panel.bias, lane, panel.columns) : zero(), bias_.data() + index * kPanel + lane);
      if (format_of(work_.weights) == Format::kBf16x3) continue;
      const Vector scale = hn::Div(load(panel.scales + lane), load(panel.headroom + lane));
      store(hn::Mul(scale, splat(256)), scales_.data() + index * kPanel + lane);
    }
  }
}

void BlockEpilogue::fetch_first_strip(int64_t pair) const {
  const int64_t rows = kBlockRows * outputs_per_row(points_);
  for (int64_t row = pair * rows; row < std::min((pair + 1) * rows, std::ssize(left_.output_rows)); ++row) {
    if (left_.output_rows[row] == LeftBlock::kNoRow) continue;
    const int64_t offset = left_.output_rows[row] * work_.columns + strip_ * strips_.width();
    if (!streams_) fetch_strip(work_.output + offset);
    if (work_.epilogue.residual != nullptr) fetch_strip(work_.epilogue.residual + offset);
  }
}

// Calls body(row, offset, values) for the rows that exist. `offset` is that of the strip in the row of the output, and
// `values` are the sums over all of K so far, with the bias.
template <Format kFormat, class Body>
HWY_INLINE void BlockEpilogue::for_each_row(const std::byte* sums, const Body& body) {
  const int64_t rows = std::min(kBlockRows, std::ssize(left_.output_rows) - top_);
  const int64_t* output_rows = left_.output_rows.data() + top_;
  const float* row_scales = kFormat == Format::kInt8x3 ? left_.scales.data() + top_ : nullptr;
  const int64_t stride = work_.columns;
  const int64_t column = strip_ * strips_.width();
  const float* earlier = partial_.is_first ? nullptr : partial_.data;
  const RowOfSums scales = load_row(scales_.data());
  const RowOfSums bias = load_row(bias_.data());
  Largest largest;
  for (int64_t row = 0; row < rows; ++row) {
    if (output_rows[row] == LeftBlock::kNoRow) continue;
    RowOfSums values = earlier != nullptr ? load_row(earlier + row * kStripColumns) : bias;
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const std::byte* place = sums + row * kStripColumns * kFloatBytes + v * kVectorBytes;
      if constexpr (kFormat == Format::kInt8x3) {
        values[v] = mul_add(row_scales[row], hn::Mul(from_integers(place), scales[v]), values[v]);
      } else {
        const Vector sum = load_as(Floats(), place);
        largest.take(sum);
        values[v] = hn::Add(sum, values[v]);
      }
    }
    body(row, output_rows[row] * stride + column, values);
  }
  largest_.take(largest);
}

template <Format kFormat, class Columns, bool kHasResidual>
HWY_FLATTEN HWY_NOINLINE void BlockEpilogue::write(const std::byte* sums, const Columns& columns) {
  const float* residual = work_.epilogue.residual;
  float* output = work_.output;
  const int64_t ahead = strip_ < last_strip_ ? strips_.width() : 0;
  const auto fetch_next_strip = [&](int64_t offset) {
    if constexpr (!std::is_same_v<Columns, StreamedColumns>) fetch_strip(output + offset + ahead);
    if constexpr (kHasResidual) fetch_strip(residual + offset + ahead);
  };
  const auto plus_residual = [&](Vector value, int64_t offset, int64_t i) {
    return kHasResidual ? hn::Add(value, columns.load(residual + offset, i)) : value;
  };

  const Bounds bounds = work_.epilogue.bounds;
  if (!strips_.is_gated() && program_.is_empty()) {
    return for_each_row<kFormat>(sums, [&](int64_t /*row*/, int64_t offset, const RowOfSums& values) {
      fetch_next_strip(offset);
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) {
        const Vector value = plus_residual(values[v], offset, v * kLanes);
        columns.store(clamp(value, bounds.low, bounds.high), output + offset, v * kLanes);
      }
    });
  }

  // What waits for the activation lies side by side, so that several vectors go through it abreast.
  alignas(kLineBytes) std::array<float, kPlaneSums> arguments;
  std::array<int64_t, kBlockRows> offsets;
  int64_t count = 0;
  if (strips_.is_gated()) {
    float* gated = arguments.data() + kPlaneSums / 2;
    for_each_row<kFormat>(sums, [&](int64_t /*row*/, int64_t offset, const RowOfSums& values) {
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors / 2; ++v) {
        store(values[v], gated + count * kPanel + v * kLanes);
        store(values[kVectors / 2 + v], arguments.data() + count * kPanel + v * kLanes);
      }
      offsets[count++] = offset;
    });
    activate(as_exact_as(work_.weights, work_.gate_activation), arguments.data(), count * kPanel, arguments.data());
    for (int64_t row = 0; row < count; ++row) {
      fetch_next_strip(offsets[row]);
      CLEAVE_UNROLL
      for (int64_t i = 0; i < kPanel; i += kLanes) {
        const Vector value = hn::Mul(load(gated + row * kPanel + i), load(arguments.data() + row * kPanel + i));
        columns.store(plus_residual(value, offsets[row], i), output + offsets[row], i);
      }
    }
    return;
  }

  std::array<int64_t, kBlockRows> output_rows;
  for_each_row<kFormat>(sums, [&](int64_t row, int64_t offset, const RowOfSums& values) {
    fetch_next_strip(offset);
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vector value = clamp(plus_residual(values[v], offset, v * kLanes), bounds.low, bounds.high);
      store(value, arguments.data() + count * kStripColumns + v * kLanes);
    }
    output_rows[count] = left_.output_rows[top_ + row];
    offsets[count++] = offset;
  });
  const Range strip{strip_ * kStripColumns, std::min((strip_ + 1) * kStripColumns, work_.columns)};
  run_program(program_, {{arguments.data(), kStripColumns}, {0, count}, strip, output_rows.data()});
  for (int64_t row = 0; row < count; ++row) {
    CLEAVE_UNROLL
    for (int64_t i = 0; i < kStripColumns; i += kLanes)
      columns.store(load(arguments.data() + row * kStripColumns + i), output + offsets[row], i);
  }
}

template <Format kFormat>
HWY_INLINE void BlockEpilogue::finish(std::byte* sums) {
  // The tiles have not written a missing panel.
  if (strips_.panels(strip_) == 1) {
    for (int64_t row = 0; row < kBlockRows; ++row)
      std::fill_n(sums + (2 * row + 1) * kLineBytes, kLineBytes, std::byte{0});
  }
  if (!partial_.is_last) {
    float* partial = partial_.data;
    return for_each_row<kFormat>(sums, [&](int64_t row, int64_t /*offset*/, const RowOfSums& values) {
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kVectors; ++v) store(values[v], partial + row * kStripColumns + v * kLanes);
    });
  }
  const auto write_with = [&]<class Columns>(const Columns& columns) {
    work_.epilogue.residual != nullptr ? write<kFormat, Columns, true>(sums, columns)
                                       : write<kFormat, Columns, false>(sums, columns);
  };
  const int64_t columns = work_.columns - strip_ * strips_.width();
  if (columns < strips_.width()) return write_with(FirstColumns{columns});
  streams_ ? write_with(StreamedColumns()) : write_with(AllColumns());
}

HWY_FLATTEN void BlockEpilogue::finish_next(std::byte* sums) {
  format_of(work_.weights) == Format::kBf16x3 ? finish<Format::kBf16x3>(sums) : finish<Format::kInt8x3>(sums);
  leave_block();
}

template <Format kFormat>
HWY_INLINE void BlockEpilogue::transform_points(const std::byte* sums) {
  constexpr bool kIsInteger = kFormat == Format::kInt8x3;
  const float* point_scales = left_.scales.data() + top_ / kBlockRows / Scheme::kTileSide * Scheme::kPoints;
  alignas(kLineBytes) std::array<std::array<float, kPlaneSums>, Scheme::kTileSide> outputs;
  for (int64_t place = 0; place < kPlaneSums; place += kLanes) {
    const std::byte* first = sums + place * kFloatBytes;
    Vectors<Scheme::kPoints> points;
    CLEAVE_UNROLL
    for (int64_t point = 0; point < Scheme::kPoints; ++point) {
      points[point] = kIsInteger ? hn::Mul(from_integers(first + 2 * point * kPlaneBytes), splat(point_scales[point]))
                                 : load_as(Floats(), first + point * kPlaneBytes);
    }
    const Vectors<Scheme::kTileSide> rows = Scheme::transform_output(points);
    const Vector scale = kIsInteger ? load(scales_.data() + place % kStripColumns) : splat(1);
    CLEAVE_UNROLL
    for (int64_t y = 0; y < Scheme::kTileSide; ++y) store(hn::Mul(rows[y], scale), outputs[y].data() + place);
  }
  for (auto& block : outputs) {
    finish<Format::kBf16x3>(reinterpret_cast<std::byte*>(block.data()));
    leave_block();
  }
}

HWY_FLATTEN void BlockEpilogue::finish_points(const std::byte* sums) {
  format_of(work_.weights) == Format::kBf16x3 ? transform_points<Format::kBf16x3>(sums)
                                              : transform_points<Format::kInt8x3>(sums);
}

void BlockEpilogue::leave_block() {
  if (!partial_.is_first || !partial_.is_last) partial_.data += kPlaneSums;
  top_ += kBlockRows;
  if (top_ < std::ssize(left_.output_rows)) return;
  top_ = 0;
  if (strip_++ < last_strip_) return enter_strip();
  if (streams_) hwy::FlushStream();
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();

// A transposition is a stack of matrices. Their columns follow the input's fastest axis and their rows the output's. If
// those are the same axis, rows are copied whole. Otherwise blocks that fit the level 1 cache are turned in squares of
// four.
#include "operators/transpose/kernel.h"

#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

using Axis = Transposition::Axis;

HWY_INLINE void turn_square(Rows from, MutableRows to) {
  const hn::Full128<float> four;
  const auto row = [&](int64_t index) { return hn::LoadU(four, from.row(index)); };
  const auto low01 = hn::InterleaveLower(four, row(0), row(1));
  const auto low23 = hn::InterleaveLower(four, row(2), row(3));
  const auto high01 = hn::InterleaveUpper(four, row(0), row(1));
  const auto high23 = hn::InterleaveUpper(four, row(2), row(3));
  hn::StoreU(hn::ConcatLowerLower(four, low23, low01), four, to.row(0));
  hn::StoreU(hn::ConcatUpperUpper(four, low23, low01), four, to.row(1));
  hn::StoreU(hn::ConcatLowerLower(four, high23, high01), four, to.row(2));
  hn::StoreU(hn::ConcatUpperUpper(four, high23, high01), four, to.row(3));
}

// Calls step(first) for runs of `length` that cover `count`, which is no less. The last may overlap the one before.
template <class Step>
HWY_INLINE void cover(int64_t count, int64_t length, const Step& step) {
  for (int64_t first = 0; first + length < count; first += length) step(first);
  step(count - length);
}

// The planes of a picture and the halves of a channel shuffle are too few for squares.
HWY_INLINE void interleave(Rows from, int64_t rows, int64_t columns, float* to) {
  cover(columns, kLanes, [&](int64_t i) {
    const Vector first = load(from.row(0) + i);
    const Vector second = load(from.row(1) + i);
    if (rows == 2) return hn::StoreInterleaved2(first, second, Floats(), to + 2 * i);
    hn::StoreInterleaved3(first, second, load(from.row(2) + i), Floats(), to + 3 * i);
  });
}

// `from` is [rows, columns], and `to` becomes [columns, rows].
HWY_FLATTEN void turn_block(Rows from, int64_t rows, int64_t columns, MutableRows to) {
  if (rows >= 4 && columns >= 4) {
    return cover(columns, 4, [&](int64_t column) {
      cover(rows, 4, [&](int64_t row) {
        turn_square({from.row(row) + column, from.stride}, {to.row(column) + row, to.stride});
      });
    });
  }
  if ((rows == 2 || rows == 3) && to.stride == rows && columns >= kLanes)
    return interleave(from, rows, columns, to.data);
  for (int64_t column = 0; column < columns; ++column) {
    for (int64_t row = 0; row < rows; ++row) to.row(column)[row] = from.row(row)[column];
  }
}

HWY_FLATTEN void copy_block(Rows from, int64_t rows, int64_t columns, MutableRows to) {
  for (int64_t row = 0; row < rows; ++row) copy_floats(from.row(row), columns, to.row(row));
}

}  // namespace

void transpose(const Transposition& work, const Threads& threads) {
  const Axis& last = work.axes.back();
  const Axis& across = *std::ranges::find(work.axes, 1, &Axis::input_stride);
  const bool copies_rows = &across == &last;
  const Axis only_row;
  const Axis& down = !copies_rows ? last : work.axes.size() > 1 ? work.axes[work.axes.size() - 2] : only_row;

  // A block has about as many elements whatever the matrix's shape.
  constexpr int64_t kSide = 32;
  const int64_t widest = copies_rows ? 4 * kSide * kSide : kSide * std::max<int64_t>(kSide / down.size, 1);
  const int64_t column_blocks = ceil_div(across.size, widest);
  const int64_t row_blocks = ceil_div(down.size, std::max(kSide * kSide / std::min(across.size, widest), int64_t{4}));
  // Small matrices are taken several at a time, since finding one costs a division for each axis.
  const Axis* stack = &only_row;
  int64_t matrices = 1;
  for (const Axis& axis : work.axes) {
    if (&axis == &across || &axis == &down) continue;
    stack = &axis;
    matrices *= axis.size;
  }
  const int64_t block_floats = ceil_div(across.size, column_blocks) * ceil_div(down.size, row_blocks);
  const int64_t stack_blocks = ceil_div(stack->size, std::max<int64_t>(kSide * kSide / block_floats, 1));
  const int64_t items = matrices / stack->size * stack_blocks * row_blocks * column_blocks;
  threads.for_ranges(items, block_floats * (stack->size / stack_blocks), [&](Range range) {
    for (int64_t item = range.begin; item < range.end; ++item) {
      const Range rows = part_of(down.size, row_blocks, item % row_blocks);
      const Range columns = part_of(across.size, column_blocks, item / row_blocks % column_blocks);
      const Range layers = part_of(stack->size, stack_blocks, item / row_blocks / column_blocks % stack_blocks);
      const float* from = work.input + rows.begin * down.input_stride + columns.begin;
      float* to = work.output + rows.begin * down.output_stride + columns.begin * across.output_stride;
      int64_t rest = item / row_blocks / column_blocks / stack_blocks;
      for (auto axis = work.axes.rbegin(); axis != work.axes.rend() && rest > 0; ++axis) {
        if (&*axis == &across || &*axis == &down || &*axis == stack) continue;
        from += rest % axis->size * axis->input_stride;
        to += rest % axis->size * axis->output_stride;
        rest /= axis->size;
      }
      for (int64_t layer = layers.begin; layer < layers.end; ++layer) {
        (copies_rows ? copy_block : turn_block)(
            {from + layer * stack->input_stride, down.input_stride}, rows.size(), columns.size(),
            {to + layer * stack->output_stride, (copies_rows ? down : across).output_stride});
      }
    }
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

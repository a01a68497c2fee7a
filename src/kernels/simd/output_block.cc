#include "kernels/simd/output_block.h"

#include "kernels/simd/activation.h"
#include "kernels/simd/byte_grid.h"
#include "kernels/simd/formats/int8.h"
#include "kernels/simd/nonzeros.h"
#include "kernels/simd/program.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

template <class Element>
const Element* from_column(const Element* vector, int64_t column) {
  return vector != nullptr ? vector + column : nullptr;
}

// With AVX-512, the tile that has the other columns takes the last few for less.
bool may_use_dot_products(const Linear& work) { return kLanes < kPanel || (work.columns <= kPanel && !work.is_slab); }

Range buffered_columns(const Linear& work, const ProductKernel& kernel, Range columns) {
  const int64_t stored = kernel.takes_ragged_columns ? work.columns : work.columns / kPanel * kPanel;
  const int64_t first = work.is_gated() || work.bytes.data != nullptr ? 0 : stored;
  return {std::clamp(first, columns.begin, columns.end), columns.end};
}

}  // namespace

OutputBlock::OutputBlock(const Linear& work, const ProductKernel& kernel, Range rows, Range columns, bool is_cut,
                         MutableRows output)
    : work_(work),
      kernel_(kernel),
      routine_(kernel.routine_for(rows.size())),
      rows_(rows),
      columns_(columns),
      output_(output),
      buffered_(buffered_columns(work, kernel, columns)),
      // Floats wait in the buffers between two parts of K. Otherwise the same few columns serve again and again.
      buffer_columns_(is_cut && !kernel.carries_sums ? buffered_.size() : std::min(buffered_.size(), kFinishedColumns)),
      buffer_stride_(buffer_columns_ > 0 ? spread_stride(buffer_columns_) : 0),
      values_(rows.size() * buffer_stride_),
      gates_(work.is_gated() ? rows.size() * buffer_stride_ : 0),
      carry_stride_(is_cut && kernel.carries_sums
                        ? spread_stride((work.is_gated() ? 2 : 1) * round_up(columns.size(), kPanel))
                        : 0),
      carry_(round_up(rows.size(), kernel.row_unit) * carry_stride_) {}

Rows OutputBlock::residual(int64_t column) const {
  return Rows{work_.epilogue.residual, work_.columns}.from(rows_.begin, column);
}

MutableRows OutputBlock::buffer(const Scratch& sums, int64_t column) const {
  return {sums.data() + (column - buffered_.begin) % buffer_columns_, buffer_stride_};
}

Lookahead OutputBlock::lookahead(const Weights& weights, int64_t column, Range k_range) const {
  const int64_t stride = kernel_.panel_bytes(work_.k);
  return {weights.panels + column / kPanel * stride + kernel_.panel_bytes(k_range.begin), kernel_.lines(k_range.size()),
          stride};
}

BlockProduct OutputBlock::product_with(const Weights& weights, const PackedBlock& left, Range columns,
                                       Range k_range) const {
  const Lookahead panels = lookahead(weights, columns.begin, k_range);
  BlockProduct product{.rows = rows_.size(),
                       .k = left.runs.count == 1 ? k_range.size() : k_range.size() / left.runs.count,
                       .panels = ceil_div(columns.size(), kPanel),
                       .may_use_dot_products = may_use_dot_products(work_),
                       .left = left.rows,
                       .runs = left.runs,
                       .right = {panels.data, panels.stride},
                       .row_scales = left.scales,
                       .column_scales = from_column(weights.scales, columns.begin),
                       .zero_point = kernel_.zero_point + zero_point_of(work_.quantiser),
                       .column_sums = from_column(weights.column_sums, columns.begin)};
  if (kernel_.k_per_block > 0) {
    const int64_t stride = kernel_.block_entries(work_.k);
    const int64_t first = kernel_.block_entries(k_range.begin);
    product.blocks = PackedRows{weights.blocks, stride}.from(columns.begin / kPanel, first);
    product.block_scales = Rows{weights.block_scales, stride}.from(columns.begin / kPanel, first);
  }
  if (carry_stride_ > 0) {
    const int64_t offset = &weights == &work_.gate ? round_up(columns_.size(), kPanel) : 0;
    const Strided<int32_t> carry{carry_.data() + offset + columns.begin - columns_.begin, carry_stride_};
    if (k_range.begin > 0) product.carry_in = carry;
    if (!is_last(k_range)) product.carry_out = carry;
  }
  return product;
}

void OutputBlock::multiply_into_output(BlockProduct& product, int64_t column, Range k_range) const {
  const bool has_earlier_floats = k_range.begin > 0 && !kernel_.carries_sums;
  product.last_columns = std::min(work_.columns - column - (product.panels - 1) * kPanel, kPanel);
  product.sums = output(column);
  product.addend = has_earlier_floats ? product.sums : residual(column);
  if (!has_earlier_floats) product.bias = from_column(work_.epilogue.bias, column);
  if (is_last(k_range)) product.bounds = work_.epilogue.bounds;
  kernel_.multiply(product);
}

void OutputBlock::multiply_into_buffer(BlockProduct& product, const Scratch& sums, int64_t column,
                                       Range k_range) const {
  product.sums = buffer(sums, column);
  if (k_range.begin > 0 && !kernel_.carries_sums) product.addend = product.sums;
  kernel_.multiply(product);
}

// output = clamp((values + bias) * gates + residual), of those that there are.
HWY_INLINE void OutputBlock::combine(Range columns) const {
  const float* bias = from_column(work_.epilogue.bias, columns.begin);
  const Bounds bounds = work_.epilogue.bounds;
  const Rows values = buffer(values_, columns.begin);
  const Rows gates = work_.is_gated() ? buffer(gates_, columns.begin) : MutableRows{};
  const Rows residuals = residual(columns.begin);
  const MutableRows results = output(columns.begin);
  for (int64_t row = 0; row < rows_.size(); ++row) {
    for_each_vector(columns.size(), [&](int64_t i, auto lanes) {
      prefetch(results.row(row) + i + kFinishedColumns);
      Vector value = load(values.row(row) + i);
      if (bias != nullptr) value = hn::Add(value, lanes.load(bias + i));
      if (gates.data != nullptr) value = hn::Mul(value, load(gates.row(row) + i));
      if (residuals.data != nullptr) value = hn::Add(value, lanes.load(residuals.row(row) + i));
      lanes.store(clamp(value, bounds.low, bounds.high), results.row(row) + i);
    });
  }
}

HWY_FLATTEN void OutputBlock::finish(Range columns) const {
  if (work_.bytes.data != nullptr) return store_as_bytes(work_, buffer(values_, columns.begin), rows_, columns);
  if (work_.is_gated()) {
    const MutableRows gates = buffer(gates_, columns.begin);
    const float* bias = from_column(work_.gate_bias, columns.begin);
    for (int64_t row = 0; bias != nullptr && row < rows_.size(); ++row) {
      for_each_vector(columns.size(), [&](int64_t i, auto lanes) {
        store(hn::Add(load(gates.row(row) + i), lanes.load(bias + i)), gates.row(row) + i);
      });
    }
    activate(work_.gate_activation, gates, rows_.size(), columns.size());
  }
  if (columns.begin >= buffered_.begin) combine(columns);
  run_program(work_.epilogue.program, {output(columns.begin), rows_, columns});
}

// Leaves `nonzeros` empty unless the zeros may be skipped, and that is faster.
void OutputBlock::find_few_nonzeros(const PackedBlock& left, Range k_range, std::optional<Nonzeros>& nonzeros) const {
  // The buffers of a gate are too narrow for such strips.
  if (work_.is_gated() || !could_skip_zeros(kernel_, work_.weights)) return;
  BlockProduct whole = product_with(work_.weights, left, columns_, k_range);
  if (kernel_.takes_ragged_columns) whole.last_columns = columns_.size() - (whole.panels - 1) * kPanel;
  if (!looks_sparse(kernel_, whole) || !are_finite(work_.weights)) return;
  if (!nonzeros.emplace(kernel_, whole).are_few()) nonzeros.reset();
}

// lookahead_after(strip) says what to fetch while that strip of columns is multiplied.
template <class LookaheadAfter>
void OutputBlock::multiply_strips(const PackedBlock& left, Range k_range, const LookaheadAfter& lookahead_after) const {
  std::optional<Nonzeros> nonzeros;
  find_few_nonzeros(left, k_range, nonzeros);
  const int64_t strip_columns = nonzeros ? nonzeros->strip_columns() : routine_.strip_columns();
  int64_t finished = columns_.begin;
  for (Range strip{columns_.begin, 0}; strip.begin < columns_.end; strip.begin = strip.end) {
    const bool is_buffered = strip.begin >= buffered_.begin;
    strip.end = std::min(strip.begin + strip_columns, is_buffered ? columns_.end : buffered_.begin);
    // Tiles of one panel would wait for their loads, so a wide strip leaves two.
    const bool leaves_one_panel = strip.end < buffered_.begin && buffered_.begin - strip.end <= kPanel;
    if (leaves_one_panel && strip_columns >= 4 * kPanel && rows_.size() > 1 && !nonzeros) strip.end -= kPanel;
    BlockProduct product = product_with(work_.weights, left, strip, k_range);
    if (nonzeros) product.nonzeros = &*nonzeros;
    product.lookahead = work_.is_gated() ? lookahead(work_.gate, strip.begin, k_range) : lookahead_after(strip);
    if (is_buffered) {
      multiply_into_buffer(product, values_, strip.begin, k_range);
    } else {
      multiply_into_output(product, strip.begin, k_range);
    }
    if (work_.is_gated()) {
      product = product_with(work_.gate, left, strip, k_range);
      product.lookahead = lookahead_after(strip);
      multiply_into_buffer(product, gates_, strip.begin, k_range);
    }
    const bool ends_a_run = strip.end == columns_.end || strip.end == buffered_.begin;
    if (is_last(k_range) && (ends_a_run || strip.end - finished >= kFinishedColumns)) {
      if (is_buffered || !work_.epilogue.program.is_empty()) finish({finished, strip.end});
      finished = strip.end;
    }
  }
}

void OutputBlock::accumulate(const PackedBlock& left, Range k_range, Range next_k_range) const {
  multiply_strips(left, k_range, [&](Range strip) {
    return strip.end == columns_.end ? lookahead(work_.weights, columns_.begin, next_k_range)
                                     : lookahead(work_.weights, strip.end, k_range);
  });
}

void OutputBlock::compute_and_fetch(const PackedBlock& left, std::span<const std::byte> wanted) const {
  multiply_strips(left, {0, kernel_.padded(work_.k)}, [&](Range strip) {
    const auto offset = [&](int64_t column) {
      return std::ssize(wanted) * (column - columns_.begin) / columns_.size();
    };
    return routine_.lookahead_over(wanted.data() + offset(strip.begin), offset(strip.end) - offset(strip.begin));
  });
}

void multiply_cached_rows(const Linear& work, const ProductKernel& kernel, Range rows, const PackedBlock& left) {
  const int64_t panels = ceil_div(work.columns, kPanel);
  const MutableRows output = MutableRows{work.output, work.columns}.from(rows.begin, 0);
  kernel.routine_for(rows.size())
      .multiply({.rows = rows.size(),
                 .k = left.runs.count == 1 ? work.k : work.k / left.runs.count,
                 .panels = panels,
                 .last_columns = work.columns - (panels - 1) * kPanel,
                 .may_use_dot_products = may_use_dot_products(work),
                 .left = left.rows,
                 .runs = left.runs,
                 .right = {work.weights.panels, work.k * kLineBytes},
                 .bias = work.epilogue.bias,
                 .addend = Rows{work.epilogue.residual, work.columns}.from(rows.begin, 0),
                 .bounds = work.epilogue.bounds,
                 .sums = output});
  if (!work.epilogue.program.is_empty()) run_program(work.epilogue.program, {output, rows, {0, work.columns}});
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

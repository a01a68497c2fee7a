#include "kernels/simd/gemm.h"

#include <numeric>
#include <utility>

#include "kernels/machine.h"
#include "kernels/scratch.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/finite_check.h"
#include "kernels/simd/int16.h"
#include "kernels/simd/micro_kernel.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Bounds the memory for the two sums of a gated product.
constexpr int64_t kWidestGatedBlock = 1024;
// Activations run on this many columns at once, while they are still in cache.
constexpr int64_t kFinishedColumns = 64;

struct Blocking {
  int64_t row_blocks = 1;
  int64_t column_blocks = 1;
  int64_t depth_blocks = 1;
};

// Some rows of the left operand, as the micro-kernel takes them.
struct LeftBlock {
  Rows rows;
  const float* scales = nullptr;
};

// The micro-kernel stores whole panels, and knows nothing of gates. From this column on it writes to a buffer.
int64_t first_buffered_column(const Linear& work) {
  return work.gate_weights != nullptr ? 0 : work.columns / kPanel * kPanel;
}

Blocking choose_blocking(const Linear& work, const Threads& threads) {
  // The level 2 cache holds a block of rows in one half, and this strip of weights and the next in an eighth each.
  // Few rows may go deeper, so that the weights stream through in the order in which they are stored.
  const int64_t left_floats = machine().level2_floats / 2;
  const int64_t deepest =
      std::max(machine().level2_floats / 8 / kTileColumns, work.rows <= kTileRows ? left_floats / kTileRows : 0);
  Blocking blocking;
  const int64_t whole_depth = room_for(work.depth, work.arithmetic);
  blocking.depth_blocks = std::max<int64_t>(ceil_div(whole_depth, deepest), 1);
  const int64_t depth = std::max(ceil_div(whole_depth, blocking.depth_blocks), 2 * kFinishedColumns);
  blocking.row_blocks = ceil_div(work.rows, std::max(left_floats / depth, kTileRows));
  if (work.gate_weights != nullptr) blocking.column_blocks = ceil_div(work.columns, kWidestGatedBlock);

  // With few rows the time goes to reading the weights.
  constexpr int64_t kRowsPerWeightLoad = 16;
  const double multiply_adds = static_cast<double>(std::max(work.rows, kRowsPerWeightLoad)) *
                               static_cast<double>(whole_depth * round_up(work.columns, kPanel));
  // A task waits for its first weights, which nobody has fetched ahead. So only long tasks are cut finer than one a
  // thread.
  constexpr double kCyclesOfALongTask = 500'000;
  const double cycles = multiply_adds / (2 * kLanes);
  const int64_t wanted = std::min(threads.task_count(cycles),
                                  std::max(threads.width(), static_cast<int64_t>(cycles / kCyclesOfALongTask)));
  const int64_t row_tiles = ceil_div(work.rows, kTileRows);
  const int64_t column_tiles = ceil_div(work.columns, kTileColumns);
  const auto is_enough = [&](int64_t tasks) {
    return tasks >= wanted && (tasks <= threads.width() || tasks % threads.width() == 0 || tasks >= 4 * wanted);
  };
  // Square blocks read the least, but a second read of the weights costs more than one of the rows.
  while (!is_enough(blocking.row_blocks * blocking.column_blocks)) {
    const bool can_split_rows = blocking.row_blocks < row_tiles;
    const bool can_split_columns = blocking.column_blocks < column_tiles;
    const bool is_tall = work.rows / blocking.row_blocks > 2 * work.columns / blocking.column_blocks;
    if (can_split_rows && (is_tall || !can_split_columns)) {
      ++blocking.row_blocks;
    } else if (can_split_columns) {
      ++blocking.column_blocks;
    } else {
      break;
    }
  }
  return blocking;
}

// One task: some rows and columns of the output, over the whole depth.
class OutputBlock {
 public:
  OutputBlock(const Linear& work, Range rows, Range columns)
      : work_(work),
        rows_(rows),
        columns_(columns),
        activation_(work.epilogue.activation),
        buffered_{std::clamp(first_buffered_column(work), columns.begin, columns.end), columns.end},
        buffer_stride_(buffered_.size() > 0 ? spread_stride(buffered_.size()) : 0),
        values_(rows.size() * buffer_stride_),
        gates_(work.gate_weights != nullptr ? rows.size() * buffer_stride_ : 0) {}

  // Adds one block of the depth. `next_depths` is empty for the last, which also applies the epilogue.
  void accumulate(LeftBlock left, Range depths, Range next_depths) const {
    int64_t finished = columns_.begin;
    for (int64_t column = columns_.begin, end = 0; column < columns_.end; column = end) {
      const bool is_buffered = column >= buffered_.begin;
      end = std::min(column + kTileColumns, is_buffered ? columns_.end : buffered_.begin);
      const bool is_last_strip = end == columns_.end;
      const Lookahead next_strip =
          is_last_strip ? lookahead(work_.weights, columns_.begin, next_depths) : lookahead(work_.weights, end, depths);
      BlockProduct product{.arithmetic = work_.arithmetic,
                           .rows = rows_.size(),
                           .depth = room(depths.size()),
                           .panels = ceil_div(end - column, kPanel),
                           .left = left.rows,
                           .right = panels(work_.weights, column, depths),
                           .row_scales = left.scales,
                           .column_scales = from_column(work_.scales, column),
                           .lookahead = next_strip};
      if (is_buffered) {
        multiply_into_buffers(product, column, depths);
      } else {
        multiply_into_output(product, column, depths);
      }
      if (depths.end == work_.depth &&
          (is_last_strip || end == buffered_.begin || end - finished >= kFinishedColumns)) {
        finish({finished, end});
        finished = end;
      }
    }
  }

 private:
  int64_t room(int64_t count) const { return room_for(count, work_.arithmetic); }
  static const float* from_column(const float* vector, int64_t column) {
    return vector != nullptr ? vector + column : nullptr;
  }

  Rows panels(const float* weights, int64_t column, Range depths) const {
    return {weights + column * room(work_.depth) + room(depths.begin) * kPanel, room(work_.depth) * kPanel};
  }

  Lookahead lookahead(const float* weights, int64_t column, Range depths) const {
    const Rows next = panels(weights, column, depths);
    return {next.data, room(depths.size()), next.stride};
  }

  MutableRows output(int64_t column) const {
    return MutableRows{work_.output, work_.columns}.from(rows_.begin, column);
  }
  Rows residual(int64_t column) const { return Rows{work_.epilogue.residual, work_.columns}.from(rows_.begin, column); }
  MutableRows buffer(const Scratch& sums, int64_t column) const {
    return {sums.data() + column - buffered_.begin, buffer_stride_};
  }

  void multiply_into_output(BlockProduct product, int64_t column, Range depths) const {
    const bool is_first = depths.begin == 0;
    product.sums = output(column);
    product.addend = is_first ? residual(column) : Rows{product.sums.data, product.sums.stride};
    if (is_first) product.bias = from_column(work_.epilogue.bias, column);
    if (depths.end == work_.depth) product.bounds = activation_.bounds;
    multiply_block(product);
  }

  void multiply_into_buffers(BlockProduct product, int64_t column, Range depths) const {
    const auto multiply_into = [&](const Scratch& sums) {
      product.sums = buffer(sums, column);
      if (depths.begin > 0) product.addend = {product.sums.data, product.sums.stride};
      multiply_block(product);
    };
    if (work_.gate_weights != nullptr) {
      const Lookahead next_strip = std::exchange(product.lookahead, lookahead(work_.gate_weights, column, depths));
      multiply_into(values_);
      product.right = panels(work_.gate_weights, column, depths);
      product.column_scales = from_column(work_.gate_scales, column);
      product.lookahead = next_strip;
    }
    multiply_into(work_.gate_weights != nullptr ? gates_ : values_);
  }

  void add_bias(const float* bias, const Scratch& sums, Range columns) const {
    if (bias == nullptr) return;
    for (int64_t row = 0; row < rows_.size(); ++row) {
      float* values = buffer(sums, columns.begin).row(row);
      for_each_vector(columns.size(), [&](int64_t i, auto lanes) {
        store(hn::Add(load(values + i), lanes.load(bias + columns.begin + i)), values + i);
      });
    }
  }

  // output = (values + bias) * gates + residual, of those that there are.
  void combine(Range columns) const {
    const float* bias = from_column(work_.epilogue.bias, columns.begin);
    const Rows values{buffer(values_, columns.begin).data, buffer_stride_};
    const Rows gates{work_.gate_weights != nullptr ? buffer(gates_, columns.begin).data : nullptr, buffer_stride_};
    const Rows residuals = residual(columns.begin);
    const MutableRows results = output(columns.begin);
    for (int64_t row = 0; row < rows_.size(); ++row) {
      for_each_vector(columns.size(), [&](int64_t i, auto lanes) {
        Vector value = load(values.row(row) + i);
        if (bias != nullptr) value = hn::Add(value, lanes.load(bias + i));
        if (gates.data != nullptr) value = hn::Mul(value, load(gates.row(row) + i));
        if (residuals.data != nullptr) value = hn::Add(value, lanes.load(residuals.row(row) + i));
        lanes.store(value, results.row(row) + i);
      });
    }
  }

  HWY_FLATTEN void finish(Range columns) const {
    if (work_.gate_weights != nullptr) {
      add_bias(work_.gate_bias, gates_, columns);
      activate(work_.epilogue.activation, buffer(gates_, columns.begin), rows_.size(), columns.size());
      combine(columns);
    } else if (columns.begin >= buffered_.begin) {
      combine(columns);
      activate(work_.epilogue.activation, output(columns.begin), rows_.size(), columns.size());
    } else {
      activate(activation_.rest, output(columns.begin), rows_.size(), columns.size());
    }
  }

  const Linear& work_;
  Range rows_;
  Range columns_;
  SplitActivation activation_;
  Range buffered_;
  int64_t buffer_stride_;
  Scratch values_;
  Scratch gates_;
};

// Some rows of the left operand as pairs, for one or more blocks of the depth.
class NarrowedRows {
 public:
  NarrowedRows(Range rows, int64_t blocks, int64_t deepest_block)
      : rows_(rows),
        stride_(spread_stride(ceil_div(deepest_block, 2))),
        pairs_(blocks * rows.size() * stride_),
        scales_(blocks * rows.size()) {}

  void fill(RowSource source, Range rows, int64_t block, Range depths, FiniteCheck& check) const {
    for_each_batch(source, rows, depths, [&](Range batch, Rows floats) {
      const int64_t index = index_of(block, batch.begin);
      narrow_rows(floats, batch.size(), depths.size(), {pairs_.data() + index * stride_, stride_},
                  {scales_.data() + index, 1});
    });
    check.note(FiniteCheck::add(zero(), scales_.data() + index_of(block, rows.begin), rows.size()));
  }

  LeftBlock from(int64_t block, int64_t first_row) const {
    const int64_t index = index_of(block, first_row);
    return {{pairs_.data() + index * stride_, stride_}, scales_.data() + index};
  }

 private:
  int64_t index_of(int64_t block, int64_t row) const { return block * rows_.size() + row - rows_.begin; }

  Range rows_;
  int64_t stride_;
  Scratch pairs_;
  Scratch scales_;
};

class Product {
 public:
  Product(const Linear& work, RowSource source, const Threads& threads)
      : work_(work), source_(source), threads_(threads), blocking_(choose_blocking(work, threads)) {}

  // Returns false if integers met a number that is not finite.
  bool run() {
    if (work_.arithmetic == Arithmetic::kFloat) {
      for_each_block([&](const OutputBlock& output, Range rows, int64_t block) {
        const int64_t stride = spread_stride(depths(block).size() + kLineFloats);
        const Scratch buffer(rows.size() * stride);
        output.accumulate({source_(rows, depths(block), {buffer.data(), stride})}, depths(block), depths(block + 1));
      });
    } else if (blocking_.column_blocks > 1 && work_.rows * work_.depth <= 8 * machine().level2_floats) {
      run_on_shared_rows();
    } else {
      for_each_block([&](const OutputBlock& output, Range rows, int64_t block) {
        const NarrowedRows left(rows, 1, depths(block).size());
        left.fill(source_, rows, 0, depths(block), check_);
        output.accumulate(left.from(0, rows.begin), depths(block), depths(block + 1));
      });
    }
    return check_.holds();
  }

 private:
  static constexpr int64_t kDepthUnit = 2 * kLineFloats;

  Range depths(int64_t block) const {
    return block < blocking_.depth_blocks ? part_of(work_.depth, blocking_.depth_blocks, block, kDepthUnit) : Range{};
  }

  template <class Accumulate>
  void for_each_block(const Accumulate& accumulate) const {
    const int64_t column_blocks = blocking_.column_blocks;
    threads_.parallel_for(blocking_.row_blocks * column_blocks, [&](int64_t task) {
      const Range rows = part_of(work_.rows, blocking_.row_blocks, task / column_blocks);
      const OutputBlock output(work_, rows, part_of(work_.columns, column_blocks, task % column_blocks, kTileColumns));
      for (int64_t block = 0; block < blocking_.depth_blocks; ++block) accumulate(output, rows, block);
    });
  }

  // Several tasks read each row, so the rows are narrowed once for all.
  void run_on_shared_rows() {
    const int64_t deepest = ceil_div(ceil_div(work_.depth, kDepthUnit), blocking_.depth_blocks) * kDepthUnit;
    const NarrowedRows left({0, work_.rows}, blocking_.depth_blocks, deepest);
    threads_.for_ranges(work_.rows, 4 * work_.depth / kLanes, [&](Range rows) {
      for (int64_t block = 0; block < blocking_.depth_blocks; ++block)
        left.fill(source_, rows, block, depths(block), check_);
    });
    for_each_block([&](const OutputBlock& output, Range rows, int64_t block) {
      output.accumulate(left.from(block, rows.begin), depths(block), depths(block + 1));
    });
  }

  const Linear& work_;
  RowSource source_;
  const Threads& threads_;
  Blocking blocking_;
  FiniteCheck check_;
};

// Whether rows this far apart would crowd into some of the caches' sets and leave the others empty.
bool crowds_the_cache(int64_t stride, int64_t length) {
  constexpr int64_t kPageFloats = 1024;
  return stride % kPageFloats == 0 || std::gcd(stride, kPageFloats) > length;
}

}  // namespace

void multiply(const Linear& work, RowSource source, const Threads& threads) {
  const Outcome outcome = amx::multiply_rows(work, source, threads);
  if (outcome == Outcome::kDone) return;
  if (outcome == Outcome::kDeclined && Product(work, source, threads).run()) return;
  multiply_in_floats(work, source, threads);
}

void multiply_in_floats(const Linear& work, RowSource source, const Threads& threads) {
  const bool is_narrow = work.arithmetic != Arithmetic::kFloat;
  const int64_t panels = ceil_div(work.columns, kPanel);
  const Scratch weights(is_narrow ? panels * work.depth * kPanel : 0);
  const Scratch gate_weights(is_narrow && work.gate_weights != nullptr ? panels * work.depth * kPanel : 0);
  const auto as_floats = [&](const float* stored, const float* scales, const Scratch& room) -> const float* {
    if (!is_narrow || stored == nullptr) return stored;
    widen_panels(stored, scales, panels, work.depth, room.data());
    return room.data();
  };
  Linear in_floats = work;
  in_floats.arithmetic = Arithmetic::kFloat;
  in_floats.weights = as_floats(work.weights, work.scales, weights);
  in_floats.gate_weights = as_floats(work.gate_weights, work.gate_scales, gate_weights);
  Product(in_floats, source, threads).run();
}

void linear(const Linear& work, const Threads& threads) {
  const bool is_read_once = work.columns <= kTileColumns || work.arithmetic != Arithmetic::kFloat || amx::suits(work);
  const auto source = [&](Range rows, Range depths, MutableRows buffer) -> Rows {
    const Rows block = Rows{work.input, work.depth}.from(rows.begin, depths.begin);
    if (is_read_once || !crowds_the_cache(work.depth, depths.size())) return block;
    for (int64_t row = 0; row < rows.size(); ++row) copy_floats(block.row(row), depths.size(), buffer.row(row));
    return {buffer.data, buffer.stride};
  };
  multiply(work, source, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

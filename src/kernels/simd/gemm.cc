// Cuts a product into blocks, shares them out, and decides where its rows are packed.
#include "kernels/simd/gemm.h"

#include <numeric>
#include <optional>

#include "kernels/machine.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/amx/micro_kernel.h"
#include "kernels/simd/finite_check.h"
#include "kernels/simd/formats/int8.h"
#include "kernels/simd/formats/narrow_layers.h"
#include "kernels/simd/nonzeros.h"
#include "kernels/simd/output_block.h"
#include "kernels/simd/pairing.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// Bounds the memory for the sums that wait in a buffer between two parts of K.
constexpr int64_t kWidestBufferedBlock = 1024;

struct Blocking {
  int64_t row_blocks = 1;
  int64_t column_blocks = 1;
  int64_t k_blocks = 1;
  // If the weights stay in the cache, a block's rows go past them this many at a time. Otherwise it is 0.
  int64_t rows_per_pass = 0;
};

int64_t weight_bytes(const Linear& work, const ProductKernel& kernel) {
  return (work.is_gated() ? 2 : 1) * ceil_div(work.columns, kPanel) * kernel.panel_bytes(work.k);
}

// Whether rows this far apart would crowd into some of the caches' sets and leave the others empty.
bool crowds_the_cache(int64_t stride, int64_t length) {
  constexpr int64_t kPageFloats = 1024;
  return stride % kPageFloats == 0 || std::gcd(stride, kPageFloats) > length;
}

// The level 2 cache holds a block of rows in one half, and this strip of weights and the next in an eighth each.
Blocking fit_to_cache(const Linear& work, const ProductKernel& kernel) {
  const int64_t left_bytes = machine().level2_bytes / 2;
  const int64_t line_of_a_row = kernel.k_per_line * kernel.left_element_bytes;
  int64_t most_lines = machine().level2_bytes / 8 / (kernel.block.strip_panels * kLineBytes);
  if (kernel.expand_panels != nullptr) most_lines = most_lines * kernel.expanded_k_per_line / kernel.k_per_line;
  // Few rows may go further, so that the weights stream through in the order in which they are stored.
  if (work.rows <= kernel.tile_rows && kernel.expand_panels == nullptr)
    most_lines = std::max(most_lines, left_bytes / kernel.tile_rows / line_of_a_row);

  Blocking blocking;
  blocking.k_blocks = std::max<int64_t>(ceil_div(kernel.lines(work.k), most_lines), 1);
  if (blocking.k_blocks == 1 && kernel.rows_past_cached_weights > 0 &&
      weight_bytes(work, kernel) <= machine().level2_bytes / 3) {
    blocking.rows_per_pass = kernel.rows_past_cached_weights;
    return blocking;
  }
  // A row also has its share of the strip of the output.
  const int64_t row_bytes = std::max(ceil_div(kernel.lines(work.k), blocking.k_blocks) * line_of_a_row,
                                     2 * OutputBlock::kFinishedColumns * kFloatBytes);
  blocking.row_blocks = ceil_div(work.rows, std::max(left_bytes / row_bytes, kernel.tile_rows));
  if (blocking.k_blocks > 1 && (work.is_gated() || kernel.carries_sums))
    blocking.column_blocks = ceil_div(work.columns, kWidestBufferedBlock);
  return blocking;
}

int64_t wanted_tasks(const Linear& work, const ProductKernel& kernel, const Threads& threads) {
  // With few rows the time goes to reading the weights.
  constexpr double kCyclesPerWeightByte = 0.125;
  const auto multiply_adds =
      static_cast<double>(work.rows) * static_cast<double>(work.k * round_up(work.columns, kPanel));
  const double cycles = std::max(multiply_adds / static_cast<double>(kernel.multiply_adds_per_cycle),
                                 static_cast<double>(weight_bytes(work, kernel)) * kCyclesPerWeightByte);
  // A task waits for its first weights, which nobody has fetched ahead. So only long tasks are cut finer than one a
  // thread.
  constexpr double kCyclesOfALongTask = 500'000;
  return std::min(threads.task_count(cycles),
                  std::max(threads.width(), static_cast<int64_t>(cycles / kCyclesOfALongTask)));
}

// Tasks that share out the rows find those in their own core's cache, where the last layer's tasks left them, and pack
// them there. This is how many of them can each read all the weights without waiting. With AVX2 it gains nothing.
int64_t affordable_row_blocks(const Linear& work, const ProductKernel& kernel) {
  if (kLanes < 16 || kernel.tiles != Tiles::kNone || kernel.expand_panels != nullptr) return 0;
  constexpr double kWeightBytesPerCycle = 2.5;
  const int64_t cycles_per_line = work.rows * kPanel * kernel.k_per_line / kernel.multiply_adds_per_cycle;
  return static_cast<int64_t>(static_cast<double>(cycles_per_line) * kWeightBytesPerCycle / kLineBytes);
}

Blocking choose_blocking(const Linear& work, const ProductKernel& kernel, const Threads& threads) {
  Blocking blocking = fit_to_cache(work, kernel);
  int64_t wanted = wanted_tasks(work, kernel, threads);
  const int64_t for_each_thread = std::min(wanted, threads.width());
  if (const int64_t affordable = affordable_row_blocks(work, kernel); affordable >= for_each_thread) {
    // More tasks than threads only guard against a slow thread, which is worth less.
    const int64_t blocks =
        std::max(blocking.row_blocks, std::min(wanted, affordable / 2) / for_each_thread * for_each_thread);
    blocking.row_blocks = round_up(blocks, for_each_thread);
    return blocking;
  }
  // Each share of the columns would copy the rows again.
  const bool copies_rows =
      !kernel.packs() && (work.input == nullptr || crowds_the_cache(work.k, work.k / blocking.k_blocks));
  if (copies_rows) wanted = std::min(wanted, threads.width());
  const int64_t row_tiles = ceil_div(work.rows, kernel.tile_rows);
  const int64_t strips = ceil_div(work.columns, kernel.routine_for(work.rows).strip_columns());
  const auto is_enough = [&](int64_t tasks) {
    return tasks >= wanted && (tasks <= threads.width() || tasks % threads.width() == 0 || tasks >= 4 * wanted);
  };
  // Tasks that share out the rows each read all the weights, and those that share out the columns all the rows. A
  // second read of the weights costs more.
  int64_t input_bytes = work.rows * work.k * kFloatBytes / (kernel.carries_sums ? 1 : kernel.k_per_line);
  // A row that is shared out must be read again to be rounded.
  if (work.rounded.bytes != nullptr) input_bytes += work.rows * work.columns * kFloatBytes;
  while (!is_enough(blocking.row_blocks * blocking.column_blocks)) {
    const bool can_split_rows = blocking.row_blocks < row_tiles;
    const bool can_split_columns = blocking.column_blocks < strips;
    const bool is_tall = input_bytes / blocking.row_blocks >
                         2 * work.columns * kernel.panel_bytes(work.k) / kPanel / blocking.column_blocks;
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

// Room for some rows of the left operand in one or more parts of K, each with its own scales.
class PackedOperand {
 public:
  PackedOperand(const ProductKernel& kernel, Range rows, int64_t parts, int64_t longest_part)
      : rows_(rows),
        stride_(spread_bytes(kernel.row_bytes(longest_part + (kernel.round_run != nullptr ? kernel.k_padding : 0)) +
                             kernel.row_trailer_bytes)),
        bytes_((parts * rows.size() + kernel.row_unit - 1) * stride_),
        scales_(parts * rows.size()) {}

  void fill(RowPacker packer, Range rows, int64_t part, Range k_range) const {
    const int64_t index = index_of(part, rows.begin);
    packer(rows, k_range, {bytes_.data() + index * stride_, stride_}, scales_.data() + index);
  }

  PackedBlock from(int64_t part, int64_t first_row, int64_t first_byte = 0) const {
    const int64_t index = index_of(part, first_row);
    return {{bytes_.data() + index * stride_ + first_byte, stride_}, scales_.data() + index};
  }

 private:
  int64_t index_of(int64_t part, int64_t row) const { return part * rows_.size() + row - rows_.begin; }

  Range rows_;
  int64_t stride_;
  ByteScratch bytes_;
  Scratch scales_;
};

class Product {
 public:
  Product(const Linear& work, const ProductKernel& kernel, const Threads& threads)
      : work_(work), kernel_(kernel), threads_(threads), blocking_(choose_blocking(work, kernel, threads)) {}

  void run_on_floats(RowSource source) const {
    for_each_block([&](Range rows, int64_t block, const auto& accumulate) {
      const int64_t stride = spread_stride(k_range(block).size() + kLineFloats);
      const Scratch buffer(rows.size() * stride);
      accumulate({as_packed(source(rows, k_range(block), {buffer.data(), stride}))});
    });
  }

  void run_in_place(PackedBlock left) const {
    for_each_block([&](Range rows, int64_t block, const auto& accumulate) {
      accumulate({left.rows.from(rows.begin, kernel_.row_bytes(k_range(block).begin)), left.scales + rows.begin});
    });
  }

  // With `needs_whole_rows`, the packer cannot start in the middle of one.
  void run(RowPacker packer, bool needs_whole_rows) const {
    constexpr int64_t kSharedCaches = 4;
    const bool is_shared = blocking_.column_blocks > 1 &&
                           work_.rows * kernel_.row_bytes(work_.k) <= kSharedCaches * machine().level2_bytes;
    if (is_shared || (needs_whole_rows && blocking_.k_blocks > 1)) return run_on_shared_rows(packer);
    for_each_block([&](Range rows, int64_t block, const auto& accumulate) {
      const PackedOperand left(kernel_, rows, 1, k_range(block).size());
      left.fill(packer, rows, 0, k_range(block));
      accumulate(left.from(0, rows.begin));
    });
  }

 private:
  Range k_range(int64_t block) const {
    if (block == blocking_.k_blocks) return {};
    return part_of(kernel_.padded(work_.k), blocking_.k_blocks, block, kernel_.k_unit);
  }

  // Calls provide(rows, part of K, accumulate), which is to call `accumulate` with that block of the left operand.
  template <class Provide>
  void for_each_block(const Provide& provide) const {
    const int64_t column_blocks = blocking_.column_blocks;
    // One row has only a task for each thread, so those must be as even as they can.
    const int64_t column_unit = work_.rows == 1 ? kPanel : kernel_.block.strip_columns();
    // A task that has whole rows rounds them while they are in its cache.
    const bool tasks_round = work_.rounded.bytes != nullptr && column_blocks == 1;
    const bool rounds_afterwards = work_.rounded.bytes != nullptr && column_blocks > 1;
    const Scratch unwanted(rounds_afterwards && work_.output == nullptr ? work_.rows * work_.columns : 0);
    const MutableRows all{rounds_afterwards && work_.output == nullptr ? unwanted.data() : work_.output, work_.columns};
    threads_.parallel_for(blocking_.row_blocks * column_blocks, [&](int64_t task) {
      const Range rows = part_of(work_.rows, blocking_.row_blocks, task / column_blocks, kernel_.row_unit);
      const Range columns = part_of(work_.columns, column_blocks, task % column_blocks, column_unit);
      std::optional<amx::TileScope> tiles;
      if (kernel_.tiles != Tiles::kNone) tiles.emplace(kernel_.tiles);
      const int64_t height = blocking_.rows_per_pass > 0 ? blocking_.rows_per_pass : rows.size();
      const bool has_own_floats = tasks_round && all.data == nullptr;
      const Scratch own(has_own_floats ? height * work_.columns : 0);
      for (int64_t top = rows.begin; top < rows.end; top += height) {
        const Range pass{top, std::min(top + height, rows.end)};
        const MutableRows floats = has_own_floats ? MutableRows{own.data(), work_.columns} : all.from(top, 0);
        const OutputBlock output(work_, kernel_, pass, columns, blocking_.k_blocks > 1, floats);
        for (int64_t block = 0; block < blocking_.k_blocks; ++block) {
          provide(pass, block, [&](PackedBlock left) {
            if (top == rows.begin) return output.accumulate(left, k_range(block), k_range(block + 1));
            output.compute_and_fetch(left, input_of({pass.end, std::min(pass.end + height, rows.end)}));
          });
        }
        if (tasks_round) round_rows(floats, pass, work_.columns, work_.rounded);
      }
    });
    if (!rounds_afterwards) return;
    threads_.for_ranges(work_.rows, 8 * work_.columns / kLanes,
                        [&](Range rows) { round_rows(all.from(rows.begin, 0), rows, work_.columns, work_.rounded); });
  }

  std::span<const std::byte> input_of(Range rows) const {
    if (work_.input == nullptr) return {};
    return std::as_bytes(std::span(work_.input + rows.begin * work_.k, rows.size() * work_.k));
  }

  // Several tasks read each row, so the rows are packed once for all.
  void run_on_shared_rows(RowPacker packer) const {
    const bool is_whole = kernel_.carries_sums;
    const Range whole{0, kernel_.padded(work_.k)};
    const int64_t parts = is_whole ? 1 : blocking_.k_blocks;
    const int64_t longest = ceil_div(ceil_div(whole.end, kernel_.k_unit), parts) * kernel_.k_unit;
    const PackedOperand left(kernel_, {0, work_.rows}, parts, longest);
    threads_.for_ranges(work_.rows, (is_whole ? 8 : 4) * work_.k / kLanes, [&](Range rows) {
      for (int64_t part = 0; part < parts; ++part) left.fill(packer, rows, part, is_whole ? whole : k_range(part));
    });
    for_each_block([&](Range rows, int64_t block, const auto& accumulate) {
      accumulate(is_whole ? left.from(0, rows.begin, kernel_.row_bytes(k_range(block).begin))
                          : left.from(block, rows.begin));
    });
  }

  const Linear& work_;
  const ProductKernel& kernel_;
  const Threads& threads_;
  Blocking blocking_;
};

// Returns false if it met a number that is not finite.
bool pack_and_multiply(const Linear& work, const ProductKernel& kernel, RowSource source, const Threads& threads) {
  FiniteCheck check;
  const auto packer = [&](Range rows, Range padded, MutablePackedRows to, float* scales) {
    const Range k_range{padded.begin, std::min(padded.end, work.k)};
    for_each_batch(source, rows, k_range, [&](Range batch, Rows floats) {
      const int64_t first = batch.begin - rows.begin;
      kernel.pack_rows(work.quantiser, floats, batch.size(), k_range.size(), to.from(first, 0), {scales + first, 1});
    });
    check.note(FiniteCheck::add(zero(), scales, rows.size()));
  };
  Product(work, kernel, threads).run(packer, /*needs_whole_rows=*/kernel.carries_sums);
  return check.holds();
}

// Whether planning the product would take much of its time. No such product is worth cutting, pairing or the tiles.
bool is_tiny(const Linear& work) {
  constexpr int64_t kMostMultiplyAdds = 8192 * kLanes;
  constexpr int64_t kMostWeights = 16 << 10;
  const int64_t weights = work.k * round_up(work.columns, kPanel);
  return work.weights.format == &kFloat && !work.is_gated() && work.k > 0 && weights <= kMostWeights &&
         work.rows * weights <= kMostMultiplyAdds && !work.extensions.tiles.at_any_size &&
         work.extensions.pairs != Pairs::kAtAnySize;
}

}  // namespace

void multiply(const Linear& work, RowSource source, const Threads& threads) {
  const Outcome outcome = amx::multiply_rows(work, source, threads);
  if (outcome == Outcome::kDone) return;
  const ProductKernel kernel = kernel_for_layer(work);
  if (outcome == Outcome::kDeclined && kernel.packs()) {
    const bool is_finite = pack_and_multiply(work, kernel, source, threads);
    if (is_finite || kernel.unpack_panels == nullptr) return;
  }
  if (!kernel.packs()) return Product(work, kernel, threads).run_on_floats(source);
  multiply_in_floats(work, source, threads);
}

void multiply_in_floats(const Linear& work, RowSource source, const Threads& threads) {
  const auto unpack = product_kernel(work.weights.format, work.extensions).unpack_panels;
  const int64_t panels = ceil_div(work.columns, kPanel);
  const int64_t floats = unpack != nullptr ? panels * work.k * kPanel : 0;
  const Scratch values(floats);
  const Scratch gate(work.is_gated() ? floats : 0);
  const auto as_floats = [&](const Weights& stored, const Scratch& room) -> Weights {
    if (unpack == nullptr || stored.panels == nullptr) return stored;
    unpack(stored, panels, work.k, room.data());
    return {.panels = reinterpret_cast<const std::byte*>(room.data())};
  };
  Linear in_floats = work;
  in_floats.weights = as_floats(work.weights, values);
  in_floats.gate = as_floats(work.gate, gate);
  Product(in_floats, float_kernel(), threads).run_on_floats(source);
}

void multiply_packed(const Linear& work, const ProductKernel& kernel, RowPacker packer, const Threads& threads) {
  Product(work, kernel, threads).run(packer, /*needs_whole_rows=*/false);
}

void multiply_in_place(const Linear& work, const ProductKernel& kernel, RoundedRows left, const Threads& threads) {
  Product(work, kernel, threads).run_in_place({{reinterpret_cast<const std::byte*>(left.bytes), work.k}, left.scales});
}

void linear(const Linear& given, const Threads& threads) {
  if (is_tiny(given))
    return multiply_cached_rows(given, kernel_for_layer(given), {0, given.rows},
                                {as_packed(Rows{given.input, given.k})});
  const Linear work =
      paired_if_faster(given, [&] { return sample_density({given.input, given.k}, given.rows, given.k); });
  const ProductKernel kernel = product_kernel(work.weights.format, work.extensions, work.rows);
  const bool is_read_once = work.columns <= kernel.block.strip_columns() || kernel.packs() || amx::suits(work);
  const auto source = [&](Range rows, Range k_range, MutableRows buffer) -> Rows {
    const Rows block = Rows{work.input, work.k}.from(rows.begin, k_range.begin);
    if (is_read_once || !crowds_the_cache(work.k, k_range.size())) return block;
    for (int64_t row = 0; row < rows.size(); ++row) copy_floats(block.row(row), k_range.size(), buffer.row(row));
    return buffer;
  };
  multiply(work, source, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

// The left operand of a Linear layer, or of a convolution whose patches are gathered.
#include "kernels/machine.h"
#include "kernels/scratch.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/amx/gemm.h"
#include "kernels/simd/amx/strips.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {
namespace {

// Each block of rows reads and splits all the weights. From this many rows on, that hides behind the products.
constexpr int64_t kRowsThatHideWeights = 256;
constexpr int64_t kMostRows = 512;
constexpr int64_t kRowsForSplitWeights = 96;

// Only the rows are cut by the number of threads, since how K is cut changes the rounding.
LeftOperand::Plan plan_rows(const Linear& work, const Threads& threads) {
  const int64_t steps = ceil_div(work.k, step_k(format_of(work.weights)));
  const int64_t tiles = ceil_div(work.rows, kAmxRows);
  const int64_t least_rows = std::min(std::max(tiles * kAmxRows, 4 * kAmxRows), kRowsThatHideWeights);
  LeftOperand::Plan plan;
  plan.k_blocks = ceil_div(steps, std::max<int64_t>(left_block_budget() / least_rows / kLeftStepBytes, 1));
  plan.most_steps = ceil_div(steps, plan.k_blocks);

  const int64_t fitting = std::clamp(left_block_budget() / (plan.most_steps * kLeftStepBytes), least_rows, kMostRows);
  plan.row_blocks = ceil_div(work.rows, weights_stay_split(work) ? std::min(fitting, kRowsForSplitWeights) : fitting);
  // Threads that share out the columns each read all the rows, and those that share out the rows all the weights.
  const int64_t weight_bytes = Strips(work).count() * steps * kRightStepBytes;
  const int64_t row_bytes = work.k * static_cast<int64_t>(sizeof(float));
  const auto is_tall = [&](int64_t blocks) { return 3 * work.rows / blocks * row_bytes >= weight_bytes; };
  const int64_t even_blocks = round_up(plan.row_blocks, threads.width());
  if (plan.row_blocks >= threads.width() || is_tall(even_blocks)) plan.row_blocks = even_blocks;
  plan.row_blocks = std::min(plan.row_blocks, tiles);

  plan.most_tiles = ceil_div(tiles, plan.row_blocks);
  plan.most_bytes = plan.most_tiles * kAmxRows * left_stride_for(plan.most_steps);
  return plan;
}

class RowOperand final : public LeftOperand {
 public:
  RowOperand(const Linear& work, RowSource source, RangeCheck& check, const Threads& threads)
      : work_(work),
        source_(source),
        check_(check),
        format_(format_of(work.weights)),
        plan_(plan_rows(work, threads)),
        stride_(left_stride_for(plan_.most_steps)),
        padded_rows_(round_up(work.rows, kAmxRows)),
        is_shared_(count_column_blocks(work, plan_, threads) > 1 &&
                   work.rows * work.k <= 8 * machine().level2_floats()),
        shared_rows_(is_shared_ ? plan_.k_blocks * padded_rows_ * stride_ : 0),
        shared_scales_(is_shared_ ? plan_.k_blocks * padded_rows_ : 0) {
    if (!is_shared_) return;
    plan_.most_bytes = 0;
    threads.for_ranges(work.rows, 8 * work.k / kLanes, [&](Range rows) {
      for (int64_t block = 0; block < plan_.k_blocks; ++block) {
        const int64_t first = block * padded_rows_ + rows.begin;
        split(rows, k_range_of(block), shared_rows_.data() + first * stride_, shared_scales_.data() + first);
      }
    });
  }

  Plan plan() const override { return plan_; }

  void pack(int64_t row_block, int64_t k_block, std::byte* room, LeftBlock& block) const override {
    const Range rows = rows_of(row_block);
    const Range k_range = k_range_of(k_block);
    const int64_t tiles = ceil_div(rows.size(), kAmxRows);
    block.scales.resize(tiles * kAmxRows);
    if (is_shared_) {
      const int64_t first = k_block * padded_rows_ + rows.begin;
      room = shared_rows_.data() + first * stride_;
      if (format_ == Format::kInt8x3) std::copy_n(shared_scales_.data() + first, rows.size(), block.scales.data());
    } else {
      split(rows, k_range, room, block.scales.data());
    }

    block.stride = stride_;
    block.tile_starts.resize(tiles);
    for (int64_t tile = 0; tile < tiles; ++tile) block.tile_starts[tile] = room + tile * kAmxRows * stride_;
    block.output_rows.resize(tiles * kAmxRows);
    for (int64_t row = 0; row < tiles * kAmxRows; ++row)
      block.output_rows[row] = row < rows.size() ? rows.begin + row : LeftBlock::kNoRow;

    const Range lines{lines_of(k_range.begin, format_), lines_of(k_range.end, format_)};
    block.step_offsets.clear();
    block.weight_lines.clear();
    block.add_steps(0, 0, lines);
  }

  Runs input_of(int64_t row_block, int64_t k_block) const override {
    if (is_shared_ || work_.input == nullptr) return {};
    const Range rows = rows_of(row_block);
    const Range k_range = k_range_of(k_block);
    return Runs::of_floats(Rows{work_.input, work_.k}.from(rows.begin, k_range.begin), rows.size(), k_range.size());
  }

 private:
  Range rows_of(int64_t block) const { return part_of(work_.rows, plan_.row_blocks, block, kAmxRows); }
  Range k_range_of(int64_t block) const { return part_of(work_.k, plan_.k_blocks, block, step_k(format_)); }

  HWY_FLATTEN void split(Range rows, Range k_range, std::byte* to, float* scales) const {
    Largest largest;
    for_each_batch(source_, rows, k_range, [&](Range batch, Rows floats) {
      std::byte* first = to + (batch.begin - rows.begin) * stride_;
      if (format_ == Format::kInt8x3) {
        return quantise(floats, batch.size(), k_range.size(), first, scales + batch.begin - rows.begin, largest);
      }
      for (int64_t row = 0; row < batch.size(); ++row)
        split_row(floats.row(row), k_range.size(), first + row * stride_, largest);
    });
    check_.note_operands(largest);
  }

  // All the scales come first, so that no row waits for its own.
  HWY_INLINE void quantise(Rows floats, int64_t rows, int64_t count, std::byte* to, float* scales,
                           Largest& largest) const {
    for (int64_t row = 0; row < rows; ++row) {
      Largest in_row;
      in_row.take(floats.row(row), count);
      scales[row] = quantisation_step(in_row.value());
      largest.take(in_row);
    }
    for (int64_t row = 0; row < rows; ++row)
      quantise_row(floats.row(row), count, splat(1 / scales[row]), to + row * stride_);
  }

  const Linear& work_;
  RowSource source_;
  RangeCheck& check_;
  Format format_;
  Plan plan_;
  int64_t stride_;
  int64_t padded_rows_;
  // Whether several tasks read each row, and it is split once for all.
  bool is_shared_;
  ByteScratch shared_rows_;
  Scratch shared_scales_;
};

}  // namespace

bool suits(const Linear& work) {
  constexpr int64_t kLeastK = 24;
  if (work.extensions.tiles.unit == Tiles::kNone || !is_split(work.weights) || work.k == 0) return false;
  const bool is_large = work.rows >= kAmxRows && work.k >= kLeastK && repays_tiles({work.rows, work.k, work.columns});
  return is_large || work.extensions.tiles.at_any_size;
}

Outcome multiply_rows(const Linear& work, RowSource source, const Threads& threads) {
  if (!suits(work)) return Outcome::kDeclined;
  RangeCheck check;
  multiply(work, RowOperand(work, source, check, threads), check, threads);
  return check.holds() ? Outcome::kDone : Outcome::kOutOfRange;
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();

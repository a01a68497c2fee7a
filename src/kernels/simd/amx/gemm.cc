#include "kernels/simd/amx/gemm.h"

#include <optional>

#include "kernels/machine.h"
#include "kernels/scratch.h"
#include "kernels/simd/amx/epilogue.h"
#include "kernels/simd/amx/pace.h"
#include "kernels/simd/amx/weight_stream.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {
namespace {

// The steps of a strip are split in chunks of at most this many, and each chunk meets all the rows of a block.
constexpr int64_t kChunkSteps = 24;
// Bounds the memory for the sums that wait between two parts of K.
constexpr int64_t kMostPartialStrips = 48;

int64_t kept_weight_budget() { return machine().level2_bytes * 3 / 10; }

double cycles_of(const Linear& work) {
  // With few rows the time goes to reading the weights.
  constexpr int64_t kRowsPerWeightLoad = 128;
  constexpr double kCyclesPerRowAndStep = 6;
  const int64_t steps = ceil_div(work.k, step_k(format_of(work.weights)));
  return kCyclesPerRowAndStep * static_cast<double>(std::max(work.rows, kRowsPerWeightLoad)) *
         static_cast<double>(steps * Strips(work).count());
}

// Some blocks of rows and a range of strips.
template <Format kFormat>
class Task {
 public:
  Task(const Linear& work, const LeftOperand& left, Range row_blocks, Range strips)
      : work_(work),
        left_(left),
        plan_(left.plan()),
        row_blocks_(row_blocks),
        strips_(strips),
        keeps_weights_(row_blocks.size() > 1 && plan_.k_blocks == 1 && plan_.shares_weights &&
                       strips.size() * plan_.most_steps * kRightStepBytes <= kept_weight_budget()),
        tiles_(work.extensions.tiles.unit),
        rows_(plan_.most_bytes),
        weights_((keeps_weights_ ? strips.size() * plan_.most_steps : 2 * kChunkSteps) * kRightStepBytes),
        sums_((plan_.points * ceil_div(plan_.most_tiles, 2) + 1) * kBlockBytes),
        partial_(plan_.k_blocks > 1
                     ? strips.size() * ceil_div(plan_.most_tiles, 2) * outputs_per_row(plan_.points) * kPlaneSums
                     : 0) {}

  void run(RangeCheck& check) {
    for (int64_t row_block = row_blocks_.begin; row_block < row_blocks_.end; ++row_block) {
      for (int64_t k_block = 0; k_block < plan_.k_blocks; ++k_block) multiply_block(row_block, k_block, check);
    }
  }

 private:
  static constexpr int64_t kBlockBytes = (kFormat == Format::kInt8x3 ? 2 : 1) * kPlaneBytes;

  Runs input_after(int64_t row_block, int64_t k_block) const {
    if (k_block + 1 < plan_.k_blocks) return left_.input_of(row_block, k_block + 1);
    return row_block + 1 < row_blocks_.end ? left_.input_of(row_block + 1, 0) : Runs{};
  }

  // Chunks are numbered through all the points of all the strips.
  Range steps_of(int64_t chunk) const {
    const int64_t chunks = chunks_ / plan_.points;
    const int64_t steps = block_.steps() / plan_.points;
    const int64_t first = point_of(chunk) * steps;
    const Range part = part_of(steps, chunks, chunk % chunks);
    return {first + part.begin, first + part.end};
  }
  int64_t point_of(int64_t chunk) const { return chunk % chunks_ / (chunks_ / plan_.points); }

  std::byte* weights_of(int64_t chunk) const {
    const int64_t step =
        keeps_weights_ ? chunk / chunks_ * block_.steps() + steps_of(chunk).begin : chunk % 2 * kChunkSteps;
    return weights_.data() + step * kRightStepBytes;
  }

  HWY_FLATTEN void multiply_block(int64_t row_block, int64_t k_block, RangeCheck& check) {
    left_.pack(row_block, k_block, rows_.data(), block_);
    chunks_ = plan_.points * ceil_div(block_.steps() / plan_.points, kChunkSteps);
    const int64_t all_chunks = strips_.size() * chunks_;
    const int64_t pairs = ceil_div(block_.tiles(), 2);
    const int64_t gaps_per_strip = block_.steps() * block_.tiles();
    // Sums wait between chunks, and take turns in a ring. With one chunk it is short, and stays in the level 1 cache.
    const int64_t ring = chunks_ == 1 ? 2 : pairs + 1;
    const PartialSums partial{partial_.data(), k_block == 0, k_block + 1 == plan_.k_blocks};
    BlockEpilogue epilogue(work_, block_, plan_.points, strips_, partial);
    std::byte* finished_sums = nullptr;
    const bool has_points = plan_.points > 1;
    RunPrefetcher next_rows(input_after(row_block, k_block), strips_.size() * gaps_per_strip);

    std::optional<WeightStream<kFormat>> stream;
    if (!keeps_weights_ || row_block == row_blocks_.begin) {
      stream.emplace(work_, block_, strips_);
      stream->start(weights_of(0), steps_of(0).size());
    }
    Pace split_pace;
    const auto meanwhile = [&]() HWY_FLATTEN {
      if (const int64_t rows = split_pace.due()) stream->advance(rows);
      next_rows.advance();
    };

    for (int64_t chunk = 0; chunk < all_chunks; ++chunk) {
      const Range steps = steps_of(chunk);
      if (stream) {
        stream->finish();
        const int64_t next_steps = chunk + 1 < all_chunks ? steps_of(chunk + 1).size() : 0;
        stream->start(weights_of(chunk + 1), next_steps);
        split_pace = Pace(next_steps * kAmxRows, steps.size() * block_.tiles());
      }
      const int64_t strip = chunk / chunks_;
      TileProduct product{.format = kFormat,
                          .panels = Strips(work_).panels(strips_.begin + strip),
                          .steps = steps.size(),
                          .left_stride = block_.stride,
                          .left_offsets = block_.step_offsets.data() + steps.begin,
                          .right = weights_of(chunk)};
      for (int64_t pair = 0; pair < pairs; ++pair) {
        if (chunk == 0 && partial.is_last) epilogue.fetch_first_strip(pair);
        product.row_tiles = std::min<int64_t>(block_.tiles() - 2 * pair, 2);
        product.left = {block_.tile_starts[2 * pair], block_.tile_starts[2 * pair + product.row_tiles - 1]};
        const int64_t slot = has_points ? pair * plan_.points + point_of(chunk) : (strip * pairs + pair) % ring;
        product.sums = {sums_.data() + slot * kBlockBytes, kStripColumns * kFloatBytes};
        product.addend = steps.begin % (block_.steps() / plan_.points) > 0 ? product.sums.data : nullptr;
        tiles_.multiply(product, meanwhile);
        if (has_points) {
          if (steps.end == block_.steps()) epilogue.finish_points(sums_.data() + pair * plan_.points * kBlockBytes);
          continue;
        }
        // One block behind, so that it does not wait for the tiles.
        if (finished_sums != nullptr) epilogue.finish_next(finished_sums);
        finished_sums = steps.end == block_.steps() ? product.sums.data : nullptr;
      }
    }
    if (finished_sums != nullptr) epilogue.finish_next(finished_sums);
    check.note_sums(epilogue.largest());
  }

  const Linear& work_;
  const LeftOperand& left_;
  LeftOperand::Plan plan_;
  Range row_blocks_;
  Range strips_;
  // Whether the weights that are split for the first block serve the others too.
  bool keeps_weights_;
  TileScope tiles_;
  ByteScratch rows_;
  ByteScratch weights_;
  ByteScratch sums_;
  Scratch partial_;
  LeftBlock block_;
  // Of each strip.
  int64_t chunks_ = 0;
};

}  // namespace

int64_t left_block_budget() { return machine().level2_bytes * 4 / 10; }

bool weights_stay_split(const Linear& work) {
  const int64_t steps = ceil_div(work.k, step_k(format_of(work.weights)));
  return Strips(work).count() * steps * kRightStepBytes <= kept_weight_budget();
}

int64_t count_column_blocks(const Linear& work, const LeftOperand::Plan& plan, const Threads& threads) {
  const int64_t strips = Strips(work).count();
  const int64_t wanted = std::min(threads.width(), threads.task_count(cycles_of(work)));
  const auto is_balanced = [&](int64_t tasks) { return tasks % wanted == 0 || tasks >= 4 * wanted; };
  int64_t blocks = plan.k_blocks > 1 ? ceil_div(strips, kMostPartialStrips) : 1;
  while (blocks < strips && !is_balanced(plan.row_blocks * blocks)) ++blocks;
  return blocks;
}

void multiply(const Linear& work, const LeftOperand& left, RangeCheck& check, const Threads& threads) {
  const LeftOperand::Plan plan = left.plan();
  const int64_t column_blocks = count_column_blocks(work, plan, threads);
  // Nobody fetches a task's first rows and weights ahead. So only long tasks are cut finer than one a thread.
  constexpr double kCyclesOfALongTask = 1'000'000;
  const double cycles = cycles_of(work);
  const int64_t long_tasks = static_cast<int64_t>(cycles / kCyclesOfALongTask) / threads.width() * threads.width();
  const int64_t wanted = std::min(threads.task_count(cycles), std::max(threads.width(), long_tasks));
  int64_t groups = std::min(ceil_div(wanted, column_blocks), plan.row_blocks);
  // A thread that gets one block more than the others would keep them waiting.
  while (groups < plan.row_blocks && plan.row_blocks % groups != 0 && plan.row_blocks < 8 * groups) ++groups;

  threads.parallel_for(groups * column_blocks, [&](int64_t task) {
    const Range row_blocks = part_of(plan.row_blocks, groups, task / column_blocks);
    const Range strips = part_of(Strips(work).count(), column_blocks, task % column_blocks);
    if (format_of(work.weights) == Format::kBf16x3)
      return Task<Format::kBf16x3>(work, left, row_blocks, strips).run(check);
    Task<Format::kInt8x3>(work, left, row_blocks, strips).run(check);
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();

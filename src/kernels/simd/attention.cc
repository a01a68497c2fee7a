// Attention in tiles with a running softmax, so that only a block of the scores ever exists.
//
// Keys and values are packed once for all their queries. For each block of queries and each block of keys, the scores
// and then the weighted values are one product each on a product kernel; between them lies one exponential for each
// score, which costs about as much as 16 of its multiply-adds. A few queries read the keys where they lie instead.
#include "kernels/scratch.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/attention_in_place.h"
#include "kernels/simd/finite_check.h"
#include "kernels/simd/packed_heads.h"
#include "kernels/simd/product_kernel.h"
#include "kernels/simd/running_softmax.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kMostQueries = 48;

// Nothing reads the scores after the last whole vector.
int64_t last_columns(const ProductKernel& kernel, int64_t keys) {
  return kernel.takes_ragged_columns ? round_up((keys - 1) % kPanel + 1, kLanes) : kPanel;
}

// Some queries, and the blocks of scores and sums that they pass through.
class QueryBlock {
 public:
  QueryBlock(const Head& head, Range queries, const AttentionKernels& kernels, const PackedHeads& packed)
      : head_(head),
        work_(head.work),
        queries_(queries),
        kernels_(kernels),
        packed_(packed),
        query_rows_(kernels.scores, queries.size(), work_.head_size),
        scores_(queries.size(), packed.block_keys()),
        weights_(kernels.values, kernels.values.packs() ? queries.size() : 0, packed.block_keys()),
        sums_(queries.size(), round_up(work_.value_size, kPanel)) {}

  HWY_FLATTEN void attend(FiniteCheck& check) {
    read_queries();
    const Range visible = visible_keys(head_, queries_);
    const int64_t block_keys = packed_.block_keys();
    const int64_t first_block = visible.begin / block_keys;
    for (int64_t block = first_block; block * block_keys < visible.end; ++block) {
      absorb(block, {block * block_keys, std::min((block + 1) * block_keys, visible.end)}, block == first_block);
    }
    Vector probe = zero();
    for (int64_t row = 0; row < queries_.size(); ++row) {
      softmaxes_[row].finish(head_, queries_.begin + row, sums_.rows.row(row));
      probe = FiniteCheck::add(probe, sums_.rows.row(row), work_.value_size);
    }
    check.note(probe);
  }

 private:
  struct Matrix {
    Matrix(int64_t count, int64_t width)
        : memory(count * spread_stride(width)), rows{memory.data(), spread_stride(width)} {}

    Scratch memory;
    MutableRows rows;
  };

  struct LeftOperand {
    LeftOperand(const ProductKernel& kernel, int64_t count, int64_t k)
        : memory(round_up(count, kernel.row_unit) * spread_bytes(kernel.row_bytes(k))),
          rows{memory.data(), spread_bytes(kernel.row_bytes(k))} {}

    ByteScratch memory;
    MutablePackedRows rows;
    std::array<float, kMostQueries> scales{};
  };

  void pack(const ProductKernel& kernel, Rows floats, int64_t k, LeftOperand& to) const {
    kernel.pack_rows({.kind = Quantiser::kPlainRows}, floats, queries_.size(), k, to.rows, {to.scales.data(), 1});
  }

  void read_queries() {
    const Rows given{work_.query.row(head_.batch, head_.index, queries_.begin), work_.query.token_stride};
    if (kernels_.scores.packs()) return pack(kernels_.scores, given, work_.head_size, query_rows_);
    for (int64_t row = 0; row < queries_.size(); ++row)
      copy_floats(given.row(row), work_.head_size, as_floats(query_rows_.rows).row(row));
  }

  void absorb(int64_t block, Range keys, bool is_first) {
    const int64_t rows = queries_.size();
    const int64_t padded_values = round_up(work_.value_size, kPanel);
    const PackedHeads::Block operands = packed_.block(head_.batch, head_.kv_index(), block);
    kernels_.scores.multiply({.rows = rows,
                              .k = work_.head_size,
                              .panels = ceil_div(keys.size(), kPanel),
                              .last_columns = last_columns(kernels_.scores, keys.size()),
                              .left = query_rows_.rows,
                              .right = operands.keys,
                              .row_scales = query_rows_.scales.data(),
                              .column_scales = operands.key_scales,
                              .zero_point = kernels_.scores.zero_point,
                              .column_sums = operands.key_sums,
                              .sums = scores_.rows});
    std::array<float, kMostQueries> shrinkages;
    for (int64_t row = 0; row < rows; ++row)
      shrinkages[row] = softmaxes_[row].find_largest(head_, queries_.begin + row, keys, scores_.rows.row(row));
    for (int64_t row = 0; row < rows; ++row) {
      softmaxes_[row].weigh(head_, keys, shrinkages[row], scores_.rows.row(row));
      if (!is_first && shrinkages[row] != 1) multiply_by(shrinkages[row], sums_.rows.row(row), padded_values);
    }
    if (kernels_.values.packs()) pack(kernels_.values, scores_.rows, keys.size(), weights_);
    kernels_.values.multiply({.rows = rows,
                              .k = keys.size(),
                              .panels = padded_values / kPanel,
                              .left = kernels_.values.packs() ? weights_.rows : as_packed(scores_.rows),
                              .right = operands.values,
                              .row_scales = weights_.scales.data(),
                              .column_scales = operands.value_scales,
                              .addend = is_first ? MutableRows{} : sums_.rows,
                              .sums = sums_.rows});
  }

  const Head& head_;
  const Attention& work_;
  Range queries_;
  const AttentionKernels& kernels_;
  const PackedHeads& packed_;
  LeftOperand query_rows_;
  Matrix scores_;
  // The softmax's weights, if the kernel packs them.
  LeftOperand weights_;
  Matrix sums_;
  std::array<RunningSoftmax, kMostQueries> softmaxes_;
};

Head head_at(const Attention& work, int64_t index) { return {work, index / work.heads, index % work.heads}; }

int64_t cycles_per_head(const Attention& work) {
  return work.queries * work.keys * (work.head_size + work.value_size) / kLanes / 2;
}

// Blocks have whole tiles of the kernel.
void attend_in_block(const Head& head, int64_t blocks, int64_t block, const AttentionKernels& kernels,
                     const PackedHeads& packed, FiniteCheck& check) {
  const Range queries = part_of(head.work.queries, blocks, block, kernels.values.tile_rows);
  QueryBlock(head, queries, kernels, packed).attend(check);
}

// A task packs one head of keys and values at a time, and uses it while it is in the cache.
void share_out_heads(const Attention& work, const AttentionKernels& kernels, FiniteCheck& check,
                     const Threads& threads) {
  const int64_t readers = work.heads / work.kv_heads;
  const int64_t blocks = ceil_div(work.queries, kMostQueries);
  threads.for_ranges(work.batch * work.kv_heads, readers * cycles_per_head(work), [&](Range kv_heads) {
    for (int64_t kv_head = kv_heads.begin; kv_head < kv_heads.end; ++kv_head) {
      const PackedHeads packed(work, kernels, {kv_head, kv_head + 1});
      packed.fill(CallingThread());
      for (int64_t item = 0; item < readers * blocks; ++item) {
        const Head head = head_at(work, kv_head * readers + item / blocks);
        attend_in_block(head, blocks, item % blocks, kernels, packed, check);
      }
    }
  });
}

// All keys and values are packed first, for any thread to read.
void share_out_blocks(const Attention& work, const AttentionKernels& kernels, FiniteCheck& check,
                      const Threads& threads) {
  const PackedHeads packed(work, kernels, {0, PackedHeads::count(work)});
  packed.fill(threads);
  // There are enough blocks to keep every thread busy.
  const int64_t heads = work.batch * work.heads;
  const int64_t most_blocks = ceil_div(work.queries, kernels.values.tile_rows);
  const int64_t blocks =
      std::clamp(ceil_div(threads.width(), heads), ceil_div(work.queries, kMostQueries), most_blocks);
  const auto run = [&](int64_t item) {
    attend_in_block(head_at(work, item / blocks), blocks, item % blocks, kernels, packed, check);
  };
  // Under a causal mask blocks differ in cost, so large ones are handed out one at a time.
  constexpr int64_t kCyclesOfALargeBlock = 20'000;
  const int64_t cycles_per_block = cycles_per_head(work) / blocks;
  if (cycles_per_block >= kCyclesOfALargeBlock) return threads.parallel_for(heads * blocks, run);
  threads.for_ranges(heads * blocks, cycles_per_block, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) run(item);
  });
}

void attend_on_vectors(const Attention& work, FiniteCheck& check, const Threads& threads) {
  // Up to so many queries of the heads that share a key, as in a beam search, do not repay packing it either.
  constexpr int64_t kMostReadersInPlace = 6;
  if (work.queries < kFewestTiledQueries || work.queries * work.heads / work.kv_heads <= kMostReadersInPlace)
    return attend_in_place(work, threads);
  const ProductKernel kernel = product_kernel(work.format, work.extensions);
  // Without an instruction for bytes they would be widened again.
  const bool multiplies_bytes =
      work.has_byte_scores && kernel.packs() && work.extensions.dot_products != DotProducts::kNone;
  const AttentionKernels kernels{multiplies_bytes ? product_kernel(&kInt8, work.extensions) : kernel, kernel};
  // With more queries the packing is a small part, and whole heads would be long tasks.
  constexpr int64_t kMostQueriesOfAWholeHead = 256;
  const int64_t kv_heads = work.batch * work.kv_heads;
  const bool divides_evenly = kv_heads % threads.width() == 0 || kv_heads >= 8 * threads.width();
  if (work.queries <= kMostQueriesOfAWholeHead && divides_evenly && PackedHeads::count(work) == kv_heads)
    return share_out_heads(work, kernels, check, threads);
  share_out_blocks(work, kernels, check, threads);
}

}  // namespace

void attend(const Attention& work, const Threads& threads) {
  const Outcome outcome = amx::attend(work, threads);
  if (outcome == Outcome::kDone) return;
  if (outcome == Outcome::kDeclined) {
    FiniteCheck check;
    attend_on_vectors(work, check, threads);
    // Integers turn an infinity into NaN.
    if (work.format == &kFloat || check.holds()) return;
  }
  Attention in_floats = work;
  in_floats.format = &kFloat;
  FiniteCheck unused;
  attend_on_vectors(in_floats, unused, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

// Attention in tiles with a running softmax, so that only a block of the scores ever exists.
//
// Keys and values are packed once for all queries. For each block of queries and each block of keys, the scores and
// then the weighted values are one product each on the micro-kernel; between them lies one exponential for each score,
// which costs about as much as 16 of its multiply-adds. A few queries read the keys where they lie instead.
#include "kernels/scratch.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/attention_head.h"
#include "kernels/simd/finite_check.h"
#include "kernels/simd/int16.h"
#include "kernels/simd/math.h"
#include "kernels/simd/micro_kernel.h"
#include "kernels/simd/packed_heads.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kMostQueries = 48;
// Below this, packing the keys costs more than it saves.
constexpr int64_t kFewestTiledQueries = 3;

// The softmax of one query's scores, which arrive a block at a time.
class RunningSoftmax {
 public:
  // Masks the scores of `keys`, and turns them into weights that are not yet divided by their total. `scores` has room
  // up to a whole vector. Returns the factor by which the earlier weights have shrunk.
  HWY_INLINE float absorb(const Head& head, int64_t query, Range keys, float* scores) {
    const int64_t padded = round_up(keys.size(), kLanes);
    apply_masks(head, query, keys, scores);
    std::fill(scores + keys.size(), scores + padded, -kInfinity);

    const float earlier = largest_;
    // Most blocks hold no new maximum. The branch lets the exponentials start without waiting to know that.
    const Vector largest = largest_score(scores, padded);
    if (!hn::AllFalse(Floats(), hn::Gt(largest, splat(earlier)))) largest_ = hn::ReduceMax(Floats(), largest);
    const Vector shift = splat(largest_ == -kInfinity ? 0 : largest_);
    const Vector sum = head.work.arithmetic == Arithmetic::kFloat ? exponentiate<false>(scores, padded, shift)
                                                                  : exponentiate<true>(scores, padded, shift);
    const float shrinkage = largest_ == earlier ? 1 : hn::GetLane(exponential(splat(earlier - largest_)));
    store(mul_add(shrinkage, load(totals_.data()), sum), totals_.data());
    return shrinkage;
  }

  HWY_INLINE void finish(const Attention& work, const float* sums, float* output) const {
    write_output(work, sums, hn::ReduceSum(Floats(), load(totals_.data())), output);
  }

 private:
  // In place. Returns the sums, lane by lane.
  template <bool kIsRough>
  static HWY_INLINE Vector exponentiate(float* scores, int64_t padded, Vector shift) {
    const auto step = [&](int64_t key) {
      const Vector weight = bounded_exponential<kIsRough>(hn::Sub(load(scores + key), shift));
      store(weight, scores + key);
      return weight;
    };
    Vector sum = zero();
    int64_t key = 0;
    for (; key + 2 * kLanes <= padded; key += 2 * kLanes) sum = hn::Add(sum, hn::Add(step(key), step(key + kLanes)));
    return key < padded ? hn::Add(sum, step(key)) : sum;
  }

  float largest_ = -kInfinity;
  std::array<float, kLanes> totals_{};
};

// Some queries, and the blocks of scores and sums that they pass through.
class QueryBlock {
 public:
  QueryBlock(const Head& head, Range queries, const PackedHeads& packed)
      : head_(head),
        work_(head.work),
        queries_(queries),
        packed_(packed),
        query_rows_(queries.size(), work_.head_size),
        scores_(queries.size(), packed.block_keys()),
        weights_(is_narrow() ? queries.size() : 0, packed.block_keys() / 2),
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
      softmaxes_[row].finish(work_, sums_.rows.row(row), head_.output(queries_.begin + row));
      probe = FiniteCheck::add(probe, sums_.rows.row(row), work_.value_size);
    }
    check.note(probe);
  }

 private:
  struct Matrix {
    Matrix(int64_t count, int64_t width)
        : memory(count * spread_stride(width)), rows{memory.data(), spread_stride(width)} {}
    Rows view() const { return {rows.data, rows.stride}; }

    Scratch memory;
    MutableRows rows;
  };

  bool is_narrow() const { return work_.arithmetic != Arithmetic::kFloat; }

  void read_queries() {
    const Rows given{work_.query.row(head_.batch, head_.index, queries_.begin), work_.query.token_stride};
    if (is_narrow()) {
      narrow_rows(given, queries_.size(), work_.head_size, query_rows_.rows, {query_scales_.data(), 1});
      return;
    }
    for (int64_t row = 0; row < queries_.size(); ++row)
      copy_floats(given.row(row), work_.head_size, query_rows_.rows.row(row));
  }

  void absorb(int64_t block, Range keys, bool is_first) {
    const int64_t rows = queries_.size();
    const int64_t padded_values = round_up(work_.value_size, kPanel);
    const PackedHeads::Block operands = packed_.block(head_.batch, head_.kv_index(), block);
    multiply_block({.arithmetic = work_.arithmetic,
                    .rows = rows,
                    .depth = room_for(work_.head_size, work_.arithmetic),
                    .panels = ceil_div(keys.size(), kPanel),
                    .left = query_rows_.view(),
                    .right = {operands.keys.data, operands.keys.stride},
                    .row_scales = query_scales_.data(),
                    .column_scales = operands.key_scales,
                    .sums = scores_.rows});
    for (int64_t row = 0; row < rows; ++row) {
      const float shrinkage = softmaxes_[row].absorb(head_, queries_.begin + row, keys, scores_.rows.row(row));
      if (!is_first && shrinkage != 1) multiply_by(shrinkage, sums_.rows.row(row), padded_values);
    }
    if (is_narrow()) narrow_rows(scores_.view(), rows, keys.size(), weights_.rows, {weight_scales_.data(), 1});
    multiply_block({.arithmetic = work_.arithmetic,
                    .rows = rows,
                    .depth = room_for(keys.size(), work_.arithmetic),
                    .panels = padded_values / kPanel,
                    .left = is_narrow() ? weights_.view() : scores_.view(),
                    .right = {operands.values.data, operands.values.stride},
                    .row_scales = weight_scales_.data(),
                    .column_scales = operands.value_scales,
                    .addend = is_first ? Rows{} : sums_.view(),
                    .sums = sums_.rows});
  }

  const Head& head_;
  const Attention& work_;
  Range queries_;
  const PackedHeads& packed_;
  Matrix query_rows_;
  Matrix scores_;
  // The softmax's weights as pairs.
  Matrix weights_;
  Matrix sums_;
  std::array<float, kMostQueries> query_scales_{};
  std::array<float, kMostQueries> weight_scales_{};
  std::array<RunningSoftmax, kMostQueries> softmaxes_;
};

// Limited by reading the keys and values, each once.
HWY_FLATTEN void attend_in_place(const Head& head, int64_t query) {
  const Attention& work = head.work;
  const Range keys = visible_keys(head, {query, query + 1});
  const Scratch scores(round_up(keys.size(), kLanes));
  const float* query_row = work.query.row(head.batch, head.index, query);
  const Rows key_rows{work.key.row(head.batch, head.kv_index(), keys.begin), work.key.token_stride};
  for (int64_t key = 0; key < keys.size(); ++key) {
    Vector sum = zero();
    for_each_vector(work.head_size, [&](int64_t i, auto lanes) {
      sum = hn::MulAdd(lanes.load(query_row + i), lanes.load(key_rows.row(key) + i), sum);
    });
    scores.data()[key] = work.scale * hn::ReduceSum(Floats(), sum);
  }
  RunningSoftmax softmax;
  softmax.absorb(head, query, keys, scores.data());

  const Scratch sums(round_up(work.value_size, kLanes));
  std::fill_n(sums.data(), round_up(work.value_size, kLanes), 0);
  const Rows value_rows{work.value.row(head.batch, head.kv_index(), keys.begin), work.value.token_stride};
  for (int64_t key = 0; key < keys.size(); ++key) {
    const float weight = scores.data()[key];
    for_each_vector(work.value_size, [&](int64_t i, auto lanes) {
      store(mul_add(weight, lanes.load(value_rows.row(key) + i), load(sums.data() + i)), sums.data() + i);
    });
  }
  softmax.finish(work, sums.data(), head.output(query));
}

void attend_on_vectors(const Attention& work, FiniteCheck& check, const Threads& threads) {
  const int64_t heads = work.batch * work.heads;
  const auto head_at = [&](int64_t index) { return Head{work, index / work.heads, index % work.heads}; };
  const int64_t cycles_per_query = work.keys * (work.head_size + work.value_size) / kLanes;
  if (work.queries < kFewestTiledQueries) {
    threads.for_ranges(heads * work.queries, cycles_per_query, [&](Range items) {
      for (int64_t item = items.begin; item < items.end; ++item)
        attend_in_place(head_at(item / work.queries), item % work.queries);
    });
    return;
  }

  const PackedHeads packed(work);
  packed.fill(threads);
  // Whole tiles of the micro-kernel, and enough blocks to keep every thread busy.
  const int64_t most_blocks = ceil_div(work.queries, kTileRows);
  const int64_t blocks =
      std::clamp(ceil_div(threads.width(), heads), ceil_div(work.queries, kMostQueries), most_blocks);
  const auto run = [&](int64_t item) {
    const Head head = head_at(item / blocks);
    QueryBlock(head, part_of(work.queries, blocks, item % blocks, kTileRows), packed).attend(check);
  };
  // Under a causal mask blocks differ in cost, so large ones are handed out one at a time.
  constexpr int64_t kCyclesOfALargeBlock = 20'000;
  const int64_t cycles_per_block = cycles_per_query * work.queries / blocks / 2;
  if (cycles_per_block >= kCyclesOfALargeBlock) {
    threads.parallel_for(heads * blocks, run);
    return;
  }
  threads.for_ranges(heads * blocks, cycles_per_block, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) run(item);
  });
}

}  // namespace

void attend(const Attention& work, const Threads& threads) {
  const Outcome outcome = amx::attend(work, threads);
  if (outcome == Outcome::kDone) return;
  if (outcome == Outcome::kDeclined) {
    FiniteCheck check;
    attend_on_vectors(work, check, threads);
    // Integers turn an infinity into NaN.
    if (work.arithmetic == Arithmetic::kFloat || check.holds()) return;
  }
  Attention in_floats = work;
  in_floats.arithmetic = Arithmetic::kFloat;
  FiniteCheck unused;
  attend_on_vectors(in_floats, unused, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

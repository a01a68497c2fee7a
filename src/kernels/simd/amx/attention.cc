// Attention on the tiles. A piece of work is 32 queries and one block of keys: scores, softmax, weighted values. The
// softmax of each piece runs on the vector units between the tile instructions of the piece before and the piece after.
//
// Both products are in bfloat16 parts, whatever the precision: bytes would need a scale for each score, which costs the
// vector units more than it saves the tiles. With `fast`, the softmax's weights have only a high part.
#include <span>
#include <utility>

#include "kernels/scratch.h"
#include "kernels/simd/amx/amx.h"
#include "kernels/simd/amx/gemm.h"
#include "kernels/simd/amx/pace.h"
#include "kernels/simd/attention_head.h"
#include "kernels/simd/math.h"
#include "kernels/simd/panels.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA::amx {
namespace {

// Two blocks of scores stay in the level 1 cache.
constexpr int64_t kBlockKeys = 128;
// A task reads each block of keys and values once for this many queries.
constexpr int64_t kMostQueries = 256;

// The keys and values of one head, as right operands for each block of keys.
class SplitHead {
 public:
  static int64_t bytes_for(const Attention& work) { return ceil_div(work.keys, kBlockKeys) * block_bytes(work); }

  SplitHead(const Attention& work, std::byte* data) : work_(work), data_(data), block_bytes_(block_bytes(work)) {}

  int64_t key_strip_bytes() const { return split_matrix_bytes(work_.head_size, 1); }
  static int64_t value_strip_bytes() { return split_matrix_bytes(kBlockKeys, 1); }
  std::byte* keys(int64_t block) const { return data_ + block * block_bytes_; }
  std::byte* values(int64_t block) const { return keys(block) + split_matrix_bytes(work_.head_size, kBlockKeys); }
  Runs runs(int64_t block) const { return {keys(block), 1, block_bytes_}; }

  void fill(int64_t batch, int64_t kv_head, Range blocks, RangeCheck& check) const {
    const Scratch panels(kBlockKeys * std::max(work_.head_size, round_up(work_.value_size, kPanel)));
    Largest largest;
    for (int64_t block = blocks.begin; block < blocks.end; ++block) {
      const int64_t first = block * kBlockKeys;
      const int64_t count = std::min(work_.keys - first, kBlockKeys);
      const int64_t key_stride = work_.head_size * kPanel;
      pack_columns({work_.key.row(batch, kv_head, first), work_.key.token_stride}, work_.head_size, count, work_.scale,
                   {panels.data(), key_stride});
      split_panels({panels.data(), key_stride}, work_.head_size, count, keys(block), key_strip_bytes(), largest);
      pack_rows({work_.value.row(batch, kv_head, first), work_.value.token_stride}, count, work_.value_size,
                {panels.data(), count * kPanel});
      split_panels({panels.data(), count * kPanel}, count, work_.value_size, values(block), value_strip_bytes(),
                   largest);
    }
    check.note_right_operands(largest);
  }

 private:
  static int64_t block_bytes(const Attention& work) {
    return split_matrix_bytes(work.head_size, kBlockKeys) + split_matrix_bytes(kBlockKeys, work.value_size);
  }

  const Attention& work_;
  std::byte* data_;
  int64_t block_bytes_;
};

// Some queries of one head.
template <Format kWeightFormat>
class QueryTask {
 public:
  QueryTask(const Head& head, Range queries, const SplitHead& operands)
      : head_(head),
        work_(head.work),
        queries_(queries),
        operands_(operands),
        tiles_(work_.extensions.tiles.unit),
        head_steps_(ceil_div(work_.head_size, kStepWords)),
        padded_rows_(round_up(queries.size(), kAmxRows)),
        query_rows_(padded_rows_ * left_stride_for(head_steps_)),
        scores_(2 * kBlockRows * kScoreStride),
        sum_memory_(padded_rows_ * spread_stride(work_.value_size)),
        sums_{sum_memory_.data(), spread_stride(work_.value_size)},
        totals_(queries.size() * kLanes),
        references_(queries.size()) {}

  HWY_FLATTEN void run(RangeCheck& check) {
    read_queries(check);
    const std::vector<Piece> pieces = list_pieces();
    const int64_t count = std::ssize(pieces);
    const auto meanwhile = [&]() HWY_FLATTEN {
      exponentiate(units_per_gap_);
      next_block_.advance();
    };
    score(pieces.front(), scores_of(0), meanwhile);
    for (int64_t i = 0; i < count; ++i) {
      start_softmax(pieces, i);
      if (i > 0) weigh(pieces[i - 1], scores_of(i - 1), meanwhile);
      if (i + 1 < count) score(pieces[i + 1], scores_of(i + 1), meanwhile);
      exponentiate(units_left_);
      shrink_sums();
    }
    weigh(pieces.back(), scores_of(count - 1), meanwhile);
    write_outputs(check);
  }

 private:
  static constexpr int64_t kScoreStride = spread_stride(kBlockKeys);

  struct Piece {
    // Counted within the task.
    Range rows;
    int64_t block;
    // They start at a whole step.
    Range keys;
    // Whether these rows have no sums yet.
    bool is_first;

    int64_t row_tiles() const { return ceil_div(rows.size(), kAmxRows); }
    int64_t steps() const { return ceil_div(keys.size(), kStepWords); }
    int64_t first_step() const { return keys.begin % kBlockKeys / kStepWords; }
  };

  // Block by block, so that each is read from the level 2 cache by all the rows.
  std::vector<Piece> list_pieces() const {
    std::vector<Piece> pieces;
    for (int64_t top = 0; top < queries_.size(); top += kBlockRows) {
      const Range rows{top, std::min(top + kBlockRows, queries_.size())};
      const Range visible = visible_keys(head_, {queries_.begin + rows.begin, queries_.begin + rows.end});
      const int64_t first = visible.begin / kStepWords * kStepWords;
      for (int64_t block = first / kBlockKeys; block * kBlockKeys < visible.end; ++block) {
        const Range keys{std::max(first, block * kBlockKeys), std::min(visible.end, (block + 1) * kBlockKeys)};
        pieces.push_back({rows, block, keys, keys.begin == first});
      }
    }
    std::ranges::stable_sort(pieces, {}, &Piece::block);
    return pieces;
  }

  void read_queries(RangeCheck& check) {
    Largest largest;
    for (int64_t row = 0; row < queries_.size(); ++row) {
      split_row(work_.query.row(head_.batch, head_.index, queries_.begin + row), work_.head_size,
                query_rows_.data() + row * left_stride_for(head_steps_), largest);
      store(zero(), totals_.data() + row * kLanes);
      // It must be finite, since a hidden score may be -inf, and -inf minus -inf is NaN.
      references_.data()[row] = std::numeric_limits<float>::lowest();
    }
    check.note_operands(largest);
  }

  MutableRows scores_of(int64_t piece) const {
    return {scores_.data() + piece % 2 * kBlockRows * kScoreStride, kScoreStride};
  }

  void score(const Piece& piece, MutableRows scores, FunctionRef<void()> meanwhile) const {
    const int64_t stride = left_stride_for(head_steps_);
    const std::byte* rows = query_rows_.data() + piece.rows.begin * stride;
    TileProduct product{.row_tiles = piece.row_tiles(),
                        .steps = head_steps_,
                        .left = {rows, rows + kAmxRows * stride},
                        .left_stride = stride};
    for (int64_t strip = 0; strip < piece.steps(); ++strip) {
      product.panels = strip * kStripColumns + kPanel < piece.keys.size() ? 2 : 1;
      product.right = operands_.keys(piece.block) + (piece.first_step() + strip) * operands_.key_strip_bytes();
      product.sums = as_packed(scores.from(0, strip * kStripColumns));
      tiles_.multiply(product, meanwhile);
    }
  }

  void weigh(const Piece& piece, MutableRows weights, FunctionRef<void()> meanwhile) const {
    const auto row = [&](int64_t index) { return reinterpret_cast<const std::byte*>(weights.row(index)); };
    TileProduct product{.format = kWeightFormat,
                        .row_tiles = piece.row_tiles(),
                        .steps = piece.steps(),
                        .left = {row(0), row(kAmxRows)},
                        .left_stride = row(1) - row(0),
                        .right = operands_.values(piece.block) + piece.first_step() * kRightStepBytes};
    for (int64_t column = 0; column < work_.value_size; column += kStripColumns) {
      product.panels = column + kPanel < work_.value_size ? 2 : 1;
      product.sums = as_packed(sums_.from(piece.rows.begin, column));
      product.addend = piece.is_first ? nullptr : product.sums.data;
      tiles_.multiply(product, meanwhile);
      product.right += SplitHead::value_strip_bytes();
    }
  }

  void start_softmax(const std::vector<Piece>& pieces, int64_t index) {
    const int64_t value_strips = ceil_div(work_.value_size, kStripColumns);
    const auto gaps_of = [&](int64_t i, int64_t products) {
      return i >= 0 && i < std::ssize(pieces) ? pieces[i].steps() * pieces[i].row_tiles() * products : 0;
    };
    const int64_t gaps = std::max<int64_t>(gaps_of(index - 1, value_strips) + gaps_of(index + 1, head_steps_), 1);
    const Piece& piece = pieces[index];
    find_references(piece, scores_of(index));
    units_left_ = piece.rows.size() * piece.steps();
    units_per_gap_ = ceil_div(units_left_, gaps);
    piece_rows_ = piece.rows;
    next_row_ = piece.rows.begin;
    next_scores_ = scores_of(index).data;
    const bool enters_block = index == 0 || pieces[index - 1].block != piece.block;
    if (enters_block && piece.block < pieces.back().block)
      next_block_ = RunPrefetcher(operands_.runs(piece.block + 1), gaps * ceil_div(queries_.size(), kBlockRows));
  }

  HWY_FLATTEN HWY_NOINLINE void find_references(const Piece& piece, MutableRows block) {
    const int64_t count = piece.keys.size();
    const int64_t padded = round_up(count, kStepWords);
    const bool is_plain = count == kBlockKeys && !head_.is_masked();
    for (int64_t row = piece.rows.begin; row < piece.rows.end; ++row) {
      float* scores = block.row(row - piece.rows.begin);
      if (is_plain) {
        update_reference(row, largest_score(scores, kBlockKeys), piece.is_first);
        continue;
      }
      apply_masks(head_, queries_.begin + row, piece.keys, scores);
      for (int64_t key = count / kLanes * kLanes; key < padded; key += kLanes) {
        const auto is_key = hn::FirstN(Floats(), static_cast<size_t>(std::max<int64_t>(count - key, 0)));
        store(hn::IfThenElse(is_key, load(scores + key), splat(-kInfinity)), scores + key);
      }
      update_reference(row, largest_score(scores, padded), piece.is_first);
    }
  }

  // Scores are measured from a reference. It follows their maximum only when that has grown by much, since each change
  // costs a pass over the sums, and a weight above 1 does no harm.
  HWY_INLINE void update_reference(int64_t row, Vector largest, bool is_first) {
    constexpr float kSlack = 8;
    float& reference = references_.data()[row];
    if (hn::AllFalse(Floats(), hn::Gt(largest, splat(reference + kSlack)))) return;
    const float earlier = std::exchange(reference, hn::ReduceMax(Floats(), largest));
    if (is_first) return;
    const float shrinkage = hn::GetLane(exponential(splat(earlier - reference)));
    multiply_by(shrinkage, totals_.data() + row * kLanes, kLanes);
    shrinkages_[shrunk_rows_++] = {row, shrinkage};
  }

  // A unit is one step of one row, and they go down the rows first. So they are all alike, and none waits for another.
  HWY_INLINE void exponentiate(int64_t units) {
    units = std::min(units, units_left_);
    units_left_ -= units;
    const float* references = references_.data();
    float* totals = totals_.data();
    const Range rows = piece_rows_;
    int64_t row = next_row_;
    float* scores = next_scores_;
    for (; units > 0; --units) {
      exponentiate_step(scores, splat(references[row]), totals + row * kLanes);
      scores += kScoreStride;
      if (++row < rows.end) continue;
      row = rows.begin;
      scores += kStepWords - rows.size() * kScoreStride;
    }
    next_row_ = row;
    next_scores_ = scores;
  }

  // Turns scores into the parts of their weights, in place, and adds those to the totals.
  static HWY_INLINE void exponentiate_step(float* step, Vector reference, float* totals) {
    constexpr bool kIsRough = kWeightFormat == Format::kBf16x2;
    Vector total = load(totals);
    CLEAVE_UNROLL
    for (int64_t lane = 0; lane < kHalfStep; lane += kLanes) {
      const Vector first = bounded_exponential<kIsRough>(hn::Sub(load(step + lane), reference));
      const Vector second = bounded_exponential<kIsRough>(hn::Sub(load(step + kHalfStep + lane), reference));
      if constexpr (kIsRough) {
        // The total is of the weights as they are cut, so that what they all lose cancels.
        const auto cut = [](Vector x) { return hn::And(x, hn::BitCast(Floats(), hn::Set(Words(), 0xFFFF0000U))); };
        total = hn::Add(total, hn::Add(cut(first), cut(second)));
        store_words(upper_halves(bits_of(first), bits_of(second)), reinterpret_cast<std::byte*>(step), lane);
      } else {
        total = hn::Add(total, hn::Add(first, second));
        store_left(split_floats(first, second), reinterpret_cast<std::byte*>(step), lane);
      }
    }
    store(total, totals);
  }

  // It waits until here because the piece before may add to the same sums.
  void shrink_sums() {
    for (const auto& [row, shrinkage] : std::span(shrinkages_).first(shrunk_rows_))
      multiply_by(shrinkage, sums_.row(row), round_up(work_.value_size, kLanes));
    shrunk_rows_ = 0;
  }

  void write_outputs(RangeCheck& check) const {
    Largest largest;
    for (int64_t row = 0; row < queries_.size(); ++row) {
      largest.take(sums_.row(row), work_.value_size);
      const float total = hn::ReduceSum(Floats(), load(totals_.data() + row * kLanes));
      largest.take(splat(0 * total));
      write_output(work_, sums_.row(row), total, head_.output(queries_.begin + row));
    }
    check.note_sums(largest);
  }

  const Head& head_;
  const Attention& work_;
  Range queries_;
  const SplitHead& operands_;
  TileScope tiles_;
  int64_t head_steps_;
  int64_t padded_rows_;
  ByteScratch query_rows_;
  Scratch scores_;
  Scratch sum_memory_;
  MutableRows sums_;
  // For each query, a vector whose lanes add up to the total of its weights.
  Scratch totals_;
  Scratch references_;
  RunPrefetcher next_block_;

  // The softmax that is under way.
  Range piece_rows_;
  int64_t next_row_ = 0;
  float* next_scores_ = nullptr;
  int64_t units_left_ = 0;
  int64_t units_per_gap_ = 0;
  std::array<std::pair<int64_t, float>, kBlockRows> shrinkages_;
  size_t shrunk_rows_ = 0;
};

void attend_queries(const Head& head, Range queries, const SplitHead& operands, RangeCheck& check) {
  if (head.work.format == &kFloat) return QueryTask<Format::kBf16x3>(head, queries, operands).run(check);
  QueryTask<Format::kBf16x2>(head, queries, operands).run(check);
}

// Each task splits one head of keys and values, and keeps it in its own cache for all the queries that read it.
void attend_by_heads(const Attention& work, RangeCheck& check, const Threads& threads) {
  const int64_t group = work.heads / work.kv_heads;
  const int64_t blocks = ceil_div(work.queries, kMostQueries);
  const int64_t cycles = group * work.queries * work.keys * (work.head_size + work.value_size) / 128;
  threads.for_ranges(work.batch * work.kv_heads, cycles, [&](Range items) {
    const ByteScratch memory(SplitHead::bytes_for(work));
    const SplitHead operands(work, memory.data());
    for (int64_t item = items.begin; item < items.end; ++item) {
      const int64_t batch = item / work.kv_heads;
      const int64_t kv_head = item % work.kv_heads;
      operands.fill(batch, kv_head, {0, ceil_div(work.keys, kBlockKeys)}, check);
      for (int64_t task = 0; task < group * blocks; ++task) {
        attend_queries({work, batch, kv_head * group + task / blocks},
                       part_of(work.queries, blocks, task % blocks, kBlockRows), operands, check);
      }
    }
  });
}

// All keys and values are split first, so that the queries of one head can be shared out.
void attend_by_queries(const Attention& work, RangeCheck& check, const Threads& threads) {
  const int64_t head_bytes = SplitHead::bytes_for(work);
  const int64_t key_blocks = ceil_div(work.keys, kBlockKeys);
  const ByteScratch memory(work.batch * work.kv_heads * head_bytes);
  const auto operands_of = [&](int64_t index) { return SplitHead(work, memory.data() + index * head_bytes); };
  threads.for_ranges(work.batch * work.kv_heads * key_blocks, head_bytes / key_blocks / 4, [&](Range items) {
    for (int64_t item = items.begin; item < items.end; ++item) {
      const int64_t index = item / key_blocks;
      operands_of(index).fill(index / work.kv_heads, index % work.kv_heads, {item % key_blocks, item % key_blocks + 1},
                              check);
    }
  });

  const int64_t heads = work.batch * work.heads;
  const int64_t blocks = std::clamp(ceil_div(4 * threads.width(), heads), ceil_div(work.queries, kMostQueries),
                                    ceil_div(work.queries, kBlockRows));
  threads.parallel_for(heads * blocks, [&](int64_t task) {
    const Head head{work, task / blocks / work.heads, task / blocks % work.heads};
    attend_queries(head, part_of(work.queries, blocks, task % blocks, kBlockRows),
                   operands_of(head.batch * work.kv_heads + head.kv_index()), check);
  });
}

}  // namespace

Outcome attend(const Attention& work, const Threads& threads) {
  const bool is_large =
      std::min({work.queries, work.keys, work.head_size}) >= kAmxRows &&
      repays_tiles({work.batch, work.heads, work.queries, work.keys, work.head_size + work.value_size});
  if (work.extensions.tiles.unit == Tiles::kNone || !(is_large || work.extensions.tiles.at_any_size) ||
      work.sinks != nullptr) {
    return Outcome::kDeclined;
  }
  RangeCheck check;
  const bool has_many_heads = work.batch * work.kv_heads >= 4 * threads.width();
  if (has_many_heads && SplitHead::bytes_for(work) <= left_block_budget()) {
    attend_by_heads(work, check, threads);
  } else {
    attend_by_queries(work, check, threads);
  }
  return check.holds() ? Outcome::kDone : Outcome::kOutOfRange;
}

}  // namespace cleave::kernels::CLEAVE_ISA::amx
HWY_AFTER_NAMESPACE();

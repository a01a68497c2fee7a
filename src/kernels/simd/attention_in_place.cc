// The keys are cut into runs of a fixed length, so that threads share a long cache and their number changes no result.
// Each run has a softmax of its own, and those are merged at the end.
#include "kernels/simd/attention_in_place.h"

#include <memory>

#include "kernels/scratch.h"
#include "kernels/simd/running_softmax.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kRunKeys = 256;
// These stay in the level 1 cache while the queries take turns.
constexpr int64_t kBlockKeys = 32;

// Lane i of the result is the sum of the lanes of vectors[i].
HWY_INLINE Vector sums_of_lanes(std::array<Vector, kLanes>& vectors) {
  CLEAVE_UNROLL
  for (int64_t i = 0; i < kLanes - 1; ++i) {
    // The halves of each pair's sum queue up behind the vectors, in the places of those that are done.
    const Vector first = vectors[2 * i % kLanes];
    const Vector second = vectors[(2 * i + 1) % kLanes];
    vectors[i] = hn::Add(hn::ConcatEven(Floats(), second, first), hn::ConcatOdd(Floats(), second, first));
  }
  return vectors[kLanes - 2];
}

// `scores` has room up to a whole vector.
HWY_INLINE void score_keys(const Attention& work, const float* query, Rows keys, int64_t count, float* scores) {
  const auto score = [&](int64_t first, const auto& key_at) {
    std::array<Vector, kLanes> sums;
    CLEAVE_UNROLL
    for (Vector& sum : sums) sum = zero();
    for_each_vector(work.head_size, [&](int64_t i, auto lanes) {
      const Vector factor = lanes.load(query + i);
      CLEAVE_UNROLL
      for (int64_t key = 0; key < kLanes; ++key)
        sums[key] = hn::MulAdd(factor, lanes.load(key_at(first + key) + i), sums[key]);
    });
    store(hn::Mul(sums_of_lanes(sums), splat(work.scale)), scores + first);
  };
  int64_t first = 0;
  for (; first + kLanes <= count; first += kLanes) score(first, [&](int64_t key) { return keys.row(key); });
  if (first < count) score(first, [&](int64_t key) { return keys.row(std::min(key, count - 1)); });
}

// sums = shrinkage * sums + weights @ values. `sums` has room up to a whole vector.
HWY_INLINE void add_values(const float* weights, Rows values, int64_t count, int64_t size, float shrinkage,
                           float* sums) {
  constexpr int64_t kAtOnce = 4;
  int64_t column = 0;
  for (; column + kAtOnce * kLanes <= size; column += kAtOnce * kLanes) {
    std::array<Vector, kAtOnce> parts{zero(), zero(), zero(), zero()};
    for (int64_t key = 0; key < count; ++key) {
      CLEAVE_UNROLL
      for (int64_t v = 0; v < kAtOnce; ++v)
        parts[v] = mul_add(weights[key], load(values.row(key) + column + v * kLanes), parts[v]);
    }
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kAtOnce; ++v)
      store(mul_add(shrinkage, load(sums + column + v * kLanes), parts[v]), sums + column + v * kLanes);
  }
  for_each_vector(size - column, [&](int64_t i, auto lanes) {
    Vector part = zero();
    for (int64_t key = 0; key < count; ++key)
      part = mul_add(weights[key], lanes.load(values.row(key) + column + i), part);
    store(mul_add(shrinkage, load(sums + column + i), part), sums + column + i);
  });
}

HWY_INLINE void prefetch_rows(Rows matrix, Range rows, int64_t size) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    for (int64_t i = 0; i < size; i += kLineFloats) prefetch(matrix.row(row) + i);
  }
}

// A reader is one query of one head. Those of one key head follow each other.
class Runs {
 public:
  explicit Runs(const Attention& work)
      : work_(work),
        readers_(work.batch * work.heads * work.queries),
        group_(work.heads / work.kv_heads * work.queries),
        keys_(work.causality.keys_of({0, work.queries}, work.keys)),
        runs_(ceil_div(keys_.size(), kRunKeys)),
        padded_(round_up(work.value_size, kLineFloats)),
        visible_(readers_),
        softmaxes_(runs_ * readers_),
        sums_(runs_ * readers_ * padded_) {}

  void attend(const Threads& threads) const {
    for (int64_t reader = 0; reader < readers_; ++reader)
      visible_.data()[reader] = visible_keys(head_of(reader), {query_of(reader), query_of(reader) + 1});
    const int64_t floats_per_run = keys_.size() / runs_ * (work_.head_size + work_.value_size);
    threads.for_ranges(readers_ / group_ * runs_, floats_per_run * (8 + group_) / kLanes, [&](Range items) {
      for (int64_t item = items.begin; item < items.end; ++item) attend_run(item / runs_ * group_, item % runs_);
    });
    for (int64_t reader = 0; reader < readers_; ++reader) finish(reader);
  }

 private:
  Head head_of(int64_t reader) const {
    return {work_, reader / work_.queries / work_.heads, reader / work_.queries % work_.heads};
  }
  int64_t query_of(int64_t reader) const { return reader % work_.queries; }
  RunningSoftmax* softmax(int64_t run, int64_t reader) const { return softmaxes_.data() + run * readers_ + reader; }
  float* sums(int64_t run, int64_t reader) const { return sums_.data() + (run * readers_ + reader) * padded_; }

  HWY_FLATTEN void attend_run(int64_t first_reader, int64_t run) const {
    std::uninitialized_default_construct_n(softmax(run, first_reader), group_);
    std::fill_n(sums(run, first_reader), group_ * padded_, 0.0F);
    const Head first = head_of(first_reader);
    const Rows keys{work_.key.row(first.batch, first.kv_index(), 0), work_.key.token_stride};
    const Rows values{work_.value.row(first.batch, first.kv_index(), 0), work_.value.token_stride};
    const Range part = part_of(keys_.size(), runs_, run, kBlockKeys);
    const int64_t end = keys_.begin + part.end;
    const int64_t fetched_by_each = ceil_div(kBlockKeys, group_);
    for (int64_t block = keys_.begin + part.begin; block < end; block += kBlockKeys) {
      Head head = first;
      int64_t query = 0;
      for (int64_t member = 0; member < group_; ++member) {
        const int64_t next = block + kBlockKeys + member * fetched_by_each;
        const Range fetched{next, std::min(next + fetched_by_each, keys_.end)};
        const int64_t reader = first_reader + member;
        const Range visible = visible_.data()[reader];
        const Range seen{std::max(block, visible.begin), std::min({block + kBlockKeys, end, visible.end})};
        if (seen.size() > 0) {
          std::array<float, kBlockKeys> scores;
          prefetch_rows(keys, fetched, work_.head_size);
          score_keys(work_, work_.query.row(head.batch, head.index, query), keys.from(seen.begin, 0), seen.size(),
                     scores.data());
          const float shrinkage = softmax(run, reader)->absorb(head, query, seen, scores.data());
          prefetch_rows(values, fetched, work_.value_size);
          add_values(scores.data(), values.from(seen.begin, 0), seen.size(), work_.value_size, shrinkage,
                     sums(run, reader));
        }
        if (++query == work_.queries) {
          query = 0;
          ++head.index;
        }
      }
    }
  }

  HWY_FLATTEN void finish(int64_t reader) const {
    RunningSoftmax& whole = *softmax(0, reader);
    for (int64_t run = 1; run < runs_; ++run)
      whole.merge(*softmax(run, reader), sums(run, reader), sums(0, reader), padded_);
    whole.finish(head_of(reader), query_of(reader), sums(0, reader));
  }

  const Attention& work_;
  int64_t readers_;
  // The readers of one key head.
  int64_t group_;
  Range keys_;
  int64_t runs_;
  int64_t padded_;
  ScratchOf<Range> visible_;
  ScratchOf<RunningSoftmax> softmaxes_;
  Scratch sums_;
};

}  // namespace

void attend_in_place(const Attention& work, const Threads& threads) { Runs(work).attend(threads); }

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

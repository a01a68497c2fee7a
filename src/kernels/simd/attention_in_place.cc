// The keys are cut into runs of a fixed length, so that threads share a long cache and their number changes no result.
// Each run has a softmax of its own, and those are merged at the end.
#include "kernels/simd/attention_in_place.h"

#include <memory>

#include "kernels/scratch.h"
#include "kernels/simd/float16.h"
#include "kernels/simd/running_softmax.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kRunKeys = 256;
// These stay in the level 1 cache while the tiles of readers take turns. Short blocks keep keys and values both coming.
constexpr int64_t kBlockKeys = std::max<int64_t>(kLanes, 8);
// Memory gives a core a quarter more when it reads in several places at once. So a block takes its keys from so many.
constexpr int64_t kStreams = 4;
// A reader is one query of one head. So many share each load of a key or a value, which fills the registers.
constexpr size_t kMostReaders = kLanes == 16 ? 4 : 3;
constexpr int64_t kKeysAtOnce = kLanes == 16 ? 4 : 2;

// The keys or the values of a block. Reading an element fetches the one that lies `ahead` of it, which keeps memory
// evenly busy. It goes only to the level 2 cache, which can wait for more lines at once.
template <class Element>
struct BlockRows {
  HWY_INLINE const Element* row(size_t key) const { return data + key % kStreams * across + key / kStreams * along; }

  template <class Lanes>
  HWY_INLINE Vector read(Lanes lanes, const Element* at) const {
    prefetch(at + ahead);
    return load_as_floats(lanes, at);
  }

  const Element* data;
  // In elements: from one stream to the next, and from a row to the next one of its stream.
  int64_t across;
  int64_t along;
  int64_t ahead;
};

// The products of kReaders queries with kKeys keys from `first` on. Each key has kLanes / kKeys lanes, whose sum is its
// score. Keys after `last` repeat that one.
template <int64_t kKeys, size_t kReaders, class Element>
HWY_INLINE std::array<Vector, kReaders> partial_scores(const std::array<const float*, kReaders>& queries,
                                                       const BlockRows<Element>& keys, int64_t first, int64_t last,
                                                       int64_t size) {
  const auto pairwise_sums = [](Vector low, Vector high) {
    return hn::Add(hn::ConcatEven(Floats(), high, low), hn::ConcatOdd(Floats(), high, low));
  };
  std::array<Vector, kReaders> result;
  if constexpr (kKeys > kKeysAtOnce) {
    const auto low = partial_scores<kKeys / 2>(queries, keys, first, last, size);
    const auto high = partial_scores<kKeys / 2>(queries, keys, first + kKeys / 2, last, size);
    CLEAVE_UNROLL
    for (size_t r = 0; r < kReaders; ++r) result[r] = pairwise_sums(low[r], high[r]);
  } else {
    std::array<const Element*, kKeys> rows;
    std::array<std::array<Vector, kKeys>, kReaders> sums;
    CLEAVE_UNROLL
    for (int64_t key = 0; key < kKeys; ++key) {
      rows[key] = keys.row(std::min(first + key, last));
      CLEAVE_UNROLL
      for (size_t r = 0; r < kReaders; ++r) sums[r][key] = zero();
    }
    for_each_vector(size, [&](int64_t i, auto lanes) {
      CLEAVE_UNROLL
      for (int64_t key = 0; key < kKeys; ++key) {
        const Vector elements = keys.read(lanes, rows[key] + i);
        CLEAVE_UNROLL
        for (size_t r = 0; r < kReaders; ++r)
          sums[r][key] = hn::MulAdd(lanes.load(queries[r] + i), elements, sums[r][key]);
      }
    });
    CLEAVE_UNROLL
    for (size_t r = 0; r < kReaders; ++r) {
      result[r] = pairwise_sums(sums[r][0], sums[r][1]);
      if constexpr (kKeys == 4) result[r] = pairwise_sums(result[r], pairwise_sums(sums[r][2], sums[r][3]));
    }
  }
  return result;
}

// One reader's weights for a block of keys, and the factor by which its earlier ones have shrunk.
struct BlockWeights {
  std::array<float, kBlockKeys> of_keys;
  float shrinkage;
};

// sums = shrinkage * sums + weights @ values, for kVectors vectors of columns. `sums` has a row for each reader.
template <int64_t kVectors, size_t kReaders, class Element, class Lanes>
HWY_INLINE void add_values(const std::array<BlockWeights, kReaders>& weights, const BlockRows<Element>& values,
                           int64_t count, int64_t column, Lanes lanes, MutableRows sums) {
  std::array<std::array<Vector, kVectors>, kReaders> parts;
  CLEAVE_UNROLL
  for (auto& part : parts) {
    CLEAVE_UNROLL
    for (Vector& sum : part) sum = zero();
  }
  for (int64_t key = 0; key < count; ++key) {
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vector elements = values.read(lanes, values.row(key) + column + v * kLanes);
      CLEAVE_UNROLL
      for (size_t r = 0; r < kReaders; ++r) parts[r][v] = mul_add(weights[r].of_keys[key], elements, parts[r][v]);
    }
  }
  CLEAVE_UNROLL
  for (size_t r = 0; r < kReaders; ++r) {
    CLEAVE_UNROLL
    for (int64_t v = 0; v < kVectors; ++v) {
      float* sum = sums.row(static_cast<int64_t>(r)) + column + v * kLanes;
      store(mul_add(weights[r].shrinkage, load(sum), parts[r][v]), sum);
    }
  }
}

// The readers of one key head follow each other.
class Runs {
 public:
  Runs(const Attention& work, const Fp16Past& past)
      : work_(work),
        past_(past),
        count_(work.batch * work.heads * work.queries),
        group_(work.heads / work.kv_heads * work.queries),
        keys_(work.causality.keys_of({0, work.queries}, work.keys)),
        interleaved_(interleavable_keys()),
        runs_(ceil_div(keys_.size(), kRunKeys)),
        padded_(round_up(work.value_size, kLineFloats)),
        readers_(count_),
        softmaxes_(runs_ * count_),
        sums_(runs_ * count_ * padded_) {}

  void attend(const Threads& threads) const {
    for (int64_t reader = 0; reader < count_; ++reader) {
      const Head head = head_of(reader);
      const int64_t query = query_of(reader);
      readers_.data()[reader] = {head.batch, head.index, query, visible_keys(head, {query, query + 1})};
    }
    const int64_t floats_per_run = keys_.size() / runs_ * (work_.head_size + work_.value_size);
    const auto attend_item = [&](int64_t item) { attend_run(item / runs_ * group_, item % runs_); };
    // A full run repays a task of its own, and with short tasks the threads end together.
    if (runs_ > 1) {
      threads.parallel_for(count_ / group_ * runs_, attend_item);
    } else {
      threads.for_ranges(count_ / group_, floats_per_run * (8 + group_) / kLanes, [&](Range items) {
        for (int64_t item = items.begin; item < items.end; ++item) attend_item(item);
      });
    }
    for (int64_t reader = 0; reader < count_; ++reader) finish(reader);
  }

 private:
  struct Reader {
    int64_t batch;
    int64_t head;
    int64_t query;
    Range visible;
  };

  // Whole blocks of keys that no mask tells apart, so that their order is free.
  Range interleavable_keys() const {
    if (head_of(0).has_mask_tensors()) return {};
    const int64_t begin = work_.causality.keys_of({work_.queries - 1, work_.queries}, work_.keys).begin;
    const int64_t end =
        std::min(work_.causality.keys_of({0, 1}, work_.keys).end, past_.tokens > 0 ? past_.tokens : keys_.end);
    const int64_t first = keys_.begin + round_up(begin - keys_.begin, kBlockKeys);
    return {first, first + std::max<int64_t>(end - first, 0) / kBlockKeys * kBlockKeys};
  }

  Head head_of(int64_t reader) const {
    return {work_, reader / work_.queries / work_.heads, reader / work_.queries % work_.heads};
  }
  int64_t query_of(int64_t reader) const { return reader % work_.queries; }
  RunningSoftmax* softmax(int64_t run, int64_t reader) const { return softmaxes_.data() + run * count_ + reader; }
  float* sums(int64_t run, int64_t reader) const { return sums_.data() + (run * count_ + reader) * padded_; }

  void attend_run(int64_t first_reader, int64_t run) const {
    std::uninitialized_default_construct_n(softmax(run, first_reader), group_);
    std::fill_n(sums(run, first_reader), group_ * padded_, 0.0F);
    const Head head = head_of(first_reader);
    const Range part = part_of(keys_.size(), runs_, run, kBlockKeys);
    const Range tokens{keys_.begin + part.begin, keys_.begin + part.end};
    const int64_t start = head.kv_index() * past_.head_stride;
    attend_blocks<Float16>(first_reader, run, {tokens.begin, std::min(tokens.end, past_.tokens)}, {0, past_.tokens},
                           {past_.keys + start, work_.head_size}, {past_.values + start, work_.value_size});
    const auto rows_of = [&](const Heads& all) {
      return Rows{all.row(head.batch, head.kv_index(), 0), all.token_stride};
    };
    attend_blocks(first_reader, run, {std::max(tokens.begin, past_.tokens), tokens.end}, {past_.tokens, keys_.end},
                  rows_of(work_.key), rows_of(work_.value));
  }

  // `keys` and `values` have the tokens in `held`.
  template <class Element>
  void attend_blocks(int64_t first_reader, int64_t run, Range tokens, Range held, Strided<const Element> keys,
                     Strided<const Element> values) const {
    for (int64_t block = tokens.begin; block < tokens.end; block += kBlockKeys) {
      if (block < interleaved_.begin || block >= interleaved_.end) {
        attend_in_order(first_reader, run, {block, std::min(block + kBlockKeys, tokens.end)}, held, keys, values);
        continue;
      }
      const int64_t first = interleaved_.begin + (block - interleaved_.begin) / kStreams;
      const auto block_of = [&](Strided<const Element> rows) {
        return BlockRows<Element>{rows.row(first - held.begin), interleaved_.size() / kStreams * rows.stride,
                                  rows.stride, kBlockKeys / kStreams * rows.stride};
      };
      const int64_t end = first_reader + group_;
      for (int64_t reader = first_reader; reader < end; reader += kMostReaders) {
        attend_tile({reader, std::min<int64_t>(reader + kMostReaders, end)}, run, {block, block + kBlockKeys},
                    block_of(keys), block_of(values));
      }
    }
  }

  // Neighbours that see the same of the block's keys make a tile.
  template <class Element>
  void attend_in_order(int64_t first_reader, int64_t run, Range block, Range held, Strided<const Element> keys,
                       Strided<const Element> values) const {
    const auto seen_by = [&](int64_t reader) {
      const Range visible = readers_.data()[reader].visible;
      return std::pair(std::max(block.begin, visible.begin), std::min(block.end, visible.end));
    };
    const int64_t ahead = block.end < held.end ? kBlockKeys : 0;
    for (Range tile{first_reader, 0}; tile.begin < first_reader + group_; tile.begin = tile.end) {
      const auto seen = seen_by(tile.begin);
      const int64_t limit = std::min<int64_t>(tile.begin + kMostReaders, first_reader + group_);
      tile.end = tile.begin + 1;
      while (tile.end < limit && seen_by(tile.end) == seen) ++tile.end;
      if (seen.first >= seen.second) continue;
      const auto block_of = [&](Strided<const Element> rows) {
        return BlockRows<Element>{rows.row(seen.first - held.begin), rows.stride, kStreams * rows.stride,
                                  ahead * rows.stride};
      };
      attend_tile(tile, run, {seen.first, seen.second}, block_of(keys), block_of(values));
    }
  }

  template <class Element, size_t kReaders = kMostReaders>
  HWY_NOINLINE HWY_FLATTEN void attend_tile(Range tile, int64_t run, Range seen, BlockRows<Element> keys,
                                            BlockRows<Element> values) const {
    if constexpr (kReaders > 1) {
      if (tile.size() < int64_t{kReaders}) return attend_tile<Element, kReaders - 1>(tile, run, seen, keys, values);
    }
    const Reader* readers = readers_.data() + tile.begin;
    std::array<const float*, kReaders> queries;
    for (size_t r = 0; r < kReaders; ++r)
      queries[r] = work_.query.row(readers[r].batch, readers[r].head, readers[r].query);

    std::array<BlockWeights, kReaders> weights;
    for (int64_t first = 0; first < seen.size(); first += kLanes) {
      const auto scores = partial_scores<kLanes>(queries, keys, first, seen.size() - 1, work_.head_size);
      CLEAVE_UNROLL
      for (size_t r = 0; r < kReaders; ++r)
        store(hn::Mul(scores[r], splat(work_.scale)), weights[r].of_keys.data() + first);
    }
    for (size_t r = 0; r < kReaders; ++r) {
      weights[r].shrinkage = softmax(run, tile.begin)[r].absorb({work_, readers[r].batch, readers[r].head},
                                                                readers[r].query, seen, weights[r].of_keys.data());
    }

    constexpr int64_t kVectors = 4;
    const MutableRows totals{sums(run, tile.begin), padded_};
    int64_t column = 0;
    for (; column + kVectors * kLanes <= work_.value_size; column += kVectors * kLanes)
      add_values<kVectors>(weights, values, seen.size(), column, AllLanes(), totals);
    for_each_vector(work_.value_size - column, [&](int64_t i, auto lanes) {
      add_values<1>(weights, values, seen.size(), column + i, lanes, totals);
    });
  }

  HWY_FLATTEN void finish(int64_t reader) const {
    RunningSoftmax& whole = *softmax(0, reader);
    for (int64_t run = 1; run < runs_; ++run)
      whole.merge(*softmax(run, reader), sums(run, reader), sums(0, reader), padded_);
    whole.finish(head_of(reader), query_of(reader), sums(0, reader));
  }

  const Attention& work_;
  Fp16Past past_;
  // Of the readers.
  int64_t count_;
  // The readers of one key head.
  int64_t group_;
  Range keys_;
  Range interleaved_;
  int64_t runs_;
  int64_t padded_;
  ScratchOf<Reader> readers_;
  ScratchOf<RunningSoftmax> softmaxes_;
  Scratch sums_;
};

}  // namespace

void attend_in_place(const Attention& work, const Threads& threads, const Fp16Past& past) {
  Runs(work, past).attend(threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

// A cache that is updated in place costs one row for each new token. Any other is copied whole.
//
// A few queries read a cache of float16 where it lies. For more, the tokens that they see are widened first.
#include "operators/cached_attention/kernel.h"

#include <cstring>

#include "kernels/scratch.h"
#include "kernels/simd/attention_in_place.h"
#include "kernels/simd/float16.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

// One batch entry's keys or values, as [kv_heads, capacity, head_size] from the token at `first` on.
template <class Element>
struct CacheViewOf {
  Element* row(int64_t head, int64_t position) const { return data + (head * capacity + position - first) * head_size; }

  Element* data;
  int64_t capacity;
  int64_t first;
  int64_t head_size;
};
using CacheView = CacheViewOf<float>;

// The oldest token in a cache that has been given `length`. A sliding cache drops all that it can when it overflows.
int64_t oldest_token(const DecoderStep& step, int64_t length) {
  if (!step.slides || length <= step.capacity) return 0;
  return round_up(length - step.capacity, step.capacity - step.attention.causality.window + 1);
}

template <class From, class To>
void copy_tokens(const DecoderStep& step, const CacheViewOf<From>& from, const CacheViewOf<To>& to, Range tokens,
                 const Threads& threads) {
  if (tokens.size() <= 0 || (static_cast<void*>(from.data) == to.data && from.first == to.first)) return;
  const int64_t count = tokens.size() * from.head_size;
  threads.for_ranges(step.attention.kv_heads, count / 2, [&](Range heads) {
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      if constexpr (std::is_same_v<From, To>) {
        std::memmove(to.row(head, tokens.begin), from.row(head, tokens.begin), count * sizeof(To));
      } else {
        convert(from.row(head, tokens.begin), count, to.row(head, tokens.begin));
      }
    }
  });
}

HWY_INLINE void rotate_head(const RotaryTables& tables, int64_t position, const float* x, int64_t size, float* y) {
  const int64_t pairs = tables.pairs;
  const float* cos = tables.cos + position * pairs;
  const float* sin = tables.sin + position * pairs;
  if (tables.is_interleaved) {
    for (int64_t i = 0; i < pairs; ++i) {
      y[2 * i] = x[2 * i] * cos[i] - x[2 * i + 1] * sin[i];
      y[2 * i + 1] = x[2 * i + 1] * cos[i] + x[2 * i] * sin[i];
    }
  } else {
    for_each_vector(pairs, [&](int64_t i, auto lanes) {
      const Vector first = lanes.load(x + i);
      const Vector second = lanes.load(x + pairs + i);
      lanes.store(hn::NegMulAdd(second, lanes.load(sin + i), hn::Mul(first, lanes.load(cos + i))), y + i);
      lanes.store(hn::MulAdd(first, lanes.load(sin + i), hn::Mul(second, lanes.load(cos + i))), y + pairs + i);
    });
  }
  if (size > 2 * pairs) copy_floats(x + 2 * pairs, size - 2 * pairs, y + 2 * pairs);
}

// The step for one batch entry, with caches of this type.
template <class Element>
class Entry {
 public:
  Entry(const DecoderStep& step, int64_t index, const Threads& threads)
      : step_(step),
        work_(step.attention),
        threads_(threads),
        index_(index),
        width_(work_.heads * work_.head_size),
        new_{step.past(index), step.past(index) + work_.queries},
        first_seen_(work_.causality.window > 0 ? std::max<int64_t>(new_.begin + 1 - work_.causality.window, 0) : 0),
        oldest_kept_(oldest_token(step, new_.end)),
        first_float_(kIsFp16 && work_.queries < kFewestTiledQueries ? new_.begin : first_seen_),
        staged_tokens_(kIsFp16 || oldest_kept_ > first_seen_ ? new_.end - first_float_ : 0),
        staged_(2 * work_.kv_heads * staged_tokens_ * work_.head_size),
        rotated_(step.rotary.pairs > 0 ? work_.queries * width_ : 0) {}

  void run() const {
    const CacheView keys = open(step_.keys, 0);
    const CacheView values = open(step_.values, 1);
    threads_.for_ranges(work_.queries, width_, [&](Range tokens) {
      for (int64_t token = tokens.begin; token < tokens.end; ++token) append(token, keys, values);
    });
    attend_to(keys, values);
    close(step_.keys, keys);
    close(step_.values, values);
  }

 private:
  static constexpr bool kIsFp16 = std::is_same_v<Element, Float16>;

  CacheViewOf<Element> view_of(void* cache, int64_t capacity, int64_t first) const {
    return {static_cast<Element*>(cache) + index_ * work_.kv_heads * capacity * work_.head_size, capacity, first,
            work_.head_size};
  }
  CacheViewOf<Element> past_of(const Cache& cache) const {
    return view_of(const_cast<void*>(cache.past), step_.past_capacity, oldest_token(step_, new_.begin));
  }
  CacheViewOf<Element> present_of(const Cache& cache) const {
    return view_of(cache.present, step_.capacity, oldest_kept_);
  }

  // Returns where the past tokens now lie as floats, with room for the new ones.
  CacheView open(const Cache& cache, int64_t place) const {
    CacheView working{staged_.data() + place * work_.kv_heads * staged_tokens_ * work_.head_size, staged_tokens_,
                      first_float_, work_.head_size};
    if constexpr (!kIsFp16) {
      if (staged_tokens_ == 0) working = present_of(cache);
    }
    copy_tokens(step_, past_of(cache), working, {working.first, new_.begin}, threads_);
    return working;
  }

  void close(const Cache& cache, const CacheView& working) const {
    const CacheViewOf<Element> present = present_of(cache);
    const int64_t first_from_floats = std::max(oldest_kept_, kIsFp16 ? new_.begin : 0);
    copy_tokens(step_, past_of(cache), present, {oldest_kept_, first_from_floats}, threads_);
    copy_tokens(step_, working, present, {first_from_floats, new_.end}, threads_);
    for (int64_t head = 0; cache.past != cache.present && head < work_.kv_heads; ++head)
      std::fill(present.row(head, new_.end), present.row(head + 1, present.first), Element{});
  }

  HWY_FLATTEN void append(int64_t token, const CacheView& keys, const CacheView& values) const {
    const int64_t size = work_.head_size;
    const int64_t position = new_.begin + token;
    for (int64_t head = 0; head < work_.kv_heads; ++head) {
      rotate_head(step_.rotary, position, work_.key.row(index_, head, token), size, keys.row(head, position));
      copy_floats(work_.value.row(index_, head, token), size, values.row(head, position));
    }
    for (int64_t head = 0; step_.rotary.pairs > 0 && head < work_.heads; ++head) {
      rotate_head(step_.rotary, position, work_.query.row(index_, head, token), size,
                  rotated_.data() + token * width_ + head * size);
    }
  }

  void attend_to(const CacheView& keys, const CacheView& values) const {
    const int64_t size = work_.head_size;
    const int64_t window = work_.causality.window;
    const int64_t end = std::min(step_.length(index_), new_.end);
    Attention work = work_;
    work.batch = 1;
    work.keys = end - first_seen_;
    work.query = step_.rotary.pairs > 0 ? Heads{rotated_.data(), 0, size, width_}
                                        : Heads{work_.query.row(index_, 0, 0), 0, size, work_.query.token_stride};
    work.key = {keys.row(0, first_float_), 0, keys.capacity * size, size};
    work.value = {values.row(0, first_float_), 0, values.capacity * size, size};
    work.causality = {.applies = true, .past = new_.begin - first_seen_, .window = window};
    work.output += index_ * work_.queries * width_;
    // The window of a padding token may lie wholly behind the prompt. Its result is 0.
    if (window > 0) work.queries = std::min(work_.queries, end - new_.begin + window - 1);
    std::fill(work.output + work.queries * width_, work.output + work_.queries * width_, 0.0F);
    if constexpr (kIsFp16) {
      if (first_float_ > first_seen_) {
        const Fp16Past past{past_of(step_.keys).row(0, first_seen_), past_of(step_.values).row(0, first_seen_),
                            step_.past_capacity * size, first_float_ - first_seen_};
        return attend_in_place(work, threads_, past);
      }
    }
    attend(work, threads_);
  }

  const DecoderStep& step_;
  const Attention& work_;
  const Threads& threads_;
  int64_t index_;
  int64_t width_;
  // The positions of the new tokens, of the first key that any of them sees, and of the first that the cache keeps.
  Range new_;
  int64_t first_seen_;
  int64_t oldest_kept_;
  // The tokens before this one are read as float16.
  int64_t first_float_;
  // A step works on a copy of so many tokens if its caches are not floats, or if it sees tokens which it also drops.
  // Otherwise this is 0.
  int64_t staged_tokens_;
  Scratch staged_;
  Scratch rotated_;
};

}  // namespace

void attend_to_cache(const DecoderStep& step, const Threads& threads) {
  for (int64_t index = 0; index < step.attention.batch; ++index)
    step.has_fp16_caches ? Entry<Float16>(step, index, threads).run() : Entry<float>(step, index, threads).run();
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

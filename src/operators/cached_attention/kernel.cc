// A cache that is updated in place costs one row for each new token. Any other is copied whole first.
#include "operators/cached_attention/kernel.h"

#include "kernels/scratch.h"
#include "kernels/simd/vector.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

void carry_over(const DecoderStep& step, const Cache& cache, const Threads& threads) {
  if (cache.past == cache.present) return;
  const Attention& work = step.attention;
  const int64_t size = work.head_size;
  threads.for_ranges(work.batch * work.kv_heads, step.capacity * size / 2, [&](Range heads) {
    for (int64_t head = heads.begin; head < heads.end; ++head) {
      const int64_t past = step.past(head / work.kv_heads);
      float* present = cache.present + head * step.capacity * size;
      if (past > 0) std::copy_n(cache.past + head * step.past_capacity * size, past * size, present);
      std::fill(present + (past + work.queries) * size, present + step.capacity * size, 0.0F);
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

// Also writes its rotated queries, unless `queries` is null.
HWY_FLATTEN void append_token(const DecoderStep& step, int64_t entry, int64_t token, float* queries) {
  const Attention& work = step.attention;
  const int64_t size = work.head_size;
  const int64_t position = step.past(entry) + token;
  for (int64_t head = 0; head < work.kv_heads; ++head) {
    const int64_t offset = ((entry * work.kv_heads + head) * step.capacity + position) * size;
    rotate_head(step.rotary, position, work.key.row(entry, head, token), size, step.keys.present + offset);
    copy_floats(work.value.row(entry, head, token), size, step.values.present + offset);
  }
  for (int64_t head = 0; queries != nullptr && head < work.heads; ++head)
    rotate_head(step.rotary, position, work.query.row(entry, head, token), size, queries + head * size);
}

void attend_for_entry(const DecoderStep& step, int64_t entry, Heads queries, const Threads& threads) {
  Attention work = step.attention;
  const int64_t size = work.head_size;
  const int64_t width = work.heads * size;
  const int64_t tokens = work.queries;
  const int64_t past = step.past(entry);
  const int64_t window = work.causality.window;
  // Keys before the first query's window are not even packed.
  const int64_t skipped = window > 0 ? std::max<int64_t>(past + 1 - window, 0) : 0;
  const auto heads_of = [&](const Cache& cache) {
    return Heads{cache.present + (entry * work.kv_heads * step.capacity + skipped) * size, 0, step.capacity * size,
                 size};
  };
  work.batch = 1;
  work.keys = std::min(step.length(entry), past + tokens) - skipped;
  work.query = {queries.row(entry, 0, 0), 0, queries.head_stride, queries.token_stride};
  work.key = heads_of(step.keys);
  work.value = heads_of(step.values);
  work.causality = {.applies = true, .past = past - skipped, .window = window};
  work.output += entry * tokens * width;
  // The window of a padding token may lie wholly behind the prompt. Its result is 0.
  if (window > 0) work.queries = std::min(tokens, step.length(entry) - past + window - 1);
  std::fill(work.output + work.queries * width, work.output + tokens * width, 0.0F);
  attend(work, threads);
}

}  // namespace

void attend_to_cache(const DecoderStep& step, const Threads& threads) {
  const Attention& work = step.attention;
  carry_over(step, step.keys, threads);
  carry_over(step, step.values, threads);

  const bool rotates = step.rotary.pairs > 0;
  const int64_t width = work.heads * work.head_size;
  const Scratch rotated(rotates ? work.batch * work.queries * width : 0);
  threads.for_ranges(work.batch * work.queries, width, [&](Range tokens) {
    for (int64_t i = tokens.begin; i < tokens.end; ++i)
      append_token(step, i / work.queries, i % work.queries, rotates ? rotated.data() + i * width : nullptr);
  });
  const Heads queries = rotates ? Heads{rotated.data(), work.queries * width, work.head_size, width} : work.query;
  for (int64_t entry = 0; entry < work.batch; ++entry) attend_for_entry(step, entry, queries, threads);
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

#include <algorithm>

#include "operators/cached_attention/cached_attention.h"
#include "operators/cached_attention/kernel.h"
#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

namespace stored = abi::cached_attention;

template <class CacheElement>
class CachedAttention final : public Operator {
 public:
  explicit CachedAttention(const Attributes& attributes)
      : settings_{.heads = read_positive(attributes, abi::kHeads),
                  .kv_heads = read_positive(attributes, abi::attention::kKvHeads),
                  .head_size = read_positive(attributes, abi::kHeadSize),
                  .value_size = read_positive(attributes, abi::kHeadSize),
                  .causality = {.window = attributes.get(stored::kWindow)},
                  .scale = attributes.get(abi::attention::kScale),
                  .soft_cap = attributes.get(stored::kSoftCap),
                  .format = attributes.get(abi::attention::kInt16) ? &kernels::kInt16 : &kernels::kFloat},
        slides_(attributes.get(stored::kSlidingCache)),
        is_interleaved_(attributes.get(stored::kInterleaved)),
        may_use_tiles_(attributes.get(abi::kTiles)) {
    check_list("heads and their size", {settings_.heads, settings_.head_size}, 2, 1);
    if (settings_.heads % settings_.kv_heads != 0) fail("heads is not a multiple of kv_heads");
    if (settings_.causality.window < 0 || settings_.causality.window > INT32_MAX) fail("window is out of range");
    if (slides_ && settings_.causality.window == 0) fail("a sliding cache needs a window");
  }

  void run(const Invocation& call) const override {
    kernels::DecoderStep step{
        .attention = settings_, .has_fp16_caches = std::is_same_v<CacheElement, abi::Float16>, .slides = slides_};
    kernels::Attention& work = step.attention;
    work.extensions = call.extensions(may_use_tiles_);
    work.sinks = call.input(stored::kSinks).with_shape({work.heads});
    read_new_tokens(call, work);

    const InputOf<CacheElement> past_key = call.input(stored::kPastKey<CacheElement>);
    if (past_key.shape.size() != 4) past_key.reject("4 axes");
    step.past_capacity = past_key.shape[2];
    if (slides_ && step.past_capacity < work.causality.window) past_key.reject("room for a window of tokens");
    Ints cache_shape{work.batch, work.kv_heads, step.past_capacity, work.head_size};
    step.keys.past = past_key.with_shape(cache_shape);
    step.values.past = call.input(stored::kPastValue<CacheElement>).with_shape(cache_shape);
    step.capacity = step.past_capacity;
    if (!slides_) read_total_length(call, step);
    read_rotary_tables(call, read_lengths(call, step), step.rotary);

    cache_shape[2] = step.capacity;
    step.keys.present = call.output(cache_shape, stored::kPresentKey<CacheElement>);
    step.values.present = call.output(cache_shape, stored::kPresentValue<CacheElement>);
    work.output = call.output({work.batch, work.queries, work.heads * work.head_size});
    if (work.batch > 0) call.compute_without_denormals(step, {stored::kQuery, stored::kKey, stored::kValue});
  }

 private:
  // Without a key and a value, the first input has the heads of all three side by side.
  static void read_new_tokens(const Invocation& call, kernels::Attention& work) {
    const Input query = call.input(stored::kQuery);
    if (query.shape.size() != 3 || query.shape[1] == 0) query.reject("3 axes, and at least one token");
    work.batch = query.shape[0];
    work.queries = query.shape[1];
    const auto heads_in = [&](const Input& input, int64_t heads, int64_t first) {
      const int64_t width = heads * work.head_size;
      const float* data = input.with_shape({work.batch, work.queries, width});
      return kernels::Heads{work.batch > 0 ? data + first * work.head_size : nullptr, work.queries * width,
                            work.head_size, width};
    };
    const Input key = call.input(stored::kKey);
    const Input value = call.input(stored::kValue, /*is_required=*/key.is_present);
    const int64_t all = work.heads + 2 * work.kv_heads;
    work.query = heads_in(query, key.is_present ? work.heads : all, 0);
    work.key = key.is_present ? heads_in(key, work.kv_heads, 0) : heads_in(query, all, work.heads);
    work.value = key.is_present ? heads_in(value, work.kv_heads, 0) : heads_in(query, all, all - work.kv_heads);
  }

  static void read_total_length(const Invocation& call, kernels::DecoderStep& step) {
    const int64_t tokens = step.attention.queries;
    const InputOf<int32_t> total = call.input(stored::kTotalLength);
    if (!std::ranges::all_of(total.shape, [](int64_t size) { return size == 1; })) total.reject("one element");
    if (*total.data < tokens || *total.data > step.past_capacity + tokens) {
      fail("the total length is " + std::to_string(*total.data) + ", but there are " + std::to_string(tokens) +
           " new tokens and room for " + std::to_string(step.past_capacity) + " past ones");
    }
    step.is_first_prompt = *total.data == tokens;
    step.capacity = std::max<int64_t>(*total.data, step.past_capacity);
  }

  // Returns the number of positions that the step reaches.
  static int64_t read_lengths(const Invocation& call, kernels::DecoderStep& step) {
    const int64_t tokens = step.attention.queries;
    const InputOf<int32_t> last = call.input(stored::kLastPositions);
    const int64_t batch = step.attention.batch;
    step.last_positions = last.with_shape(last.shape.size() == 2 ? Ints{batch, 1} : Ints{batch});
    int64_t positions = 0;
    for (int64_t entry = 0; entry < batch; ++entry) {
      if (step.length(entry) < 1 || (!step.slides && step.length(entry) > step.capacity) || step.past(entry) < 0) {
        fail("entry " + std::to_string(entry) + " has the length " + std::to_string(step.length(entry)) +
             ", which does not fit " + std::to_string(tokens) + " new tokens in a cache of " +
             std::to_string(step.capacity));
      }
      positions = std::max(positions, step.past(entry) + tokens);
    }
    return positions;
  }

  void read_rotary_tables(const Invocation& call, int64_t positions, kernels::RotaryTables& tables) const {
    const Input cos = call.input(stored::kCos);
    if (!cos.is_present) return;
    if (cos.shape.size() != 2 || cos.shape[0] < positions || 2 * cos.shape[1] > settings_.head_size)
      cos.reject(std::to_string(positions) + " rows or more, each of at most half a head");
    tables = {cos.data, call.input(stored::kSin, /*is_required=*/true).with_shape(cos.shape), cos.shape[1],
              is_interleaved_};
  }

  kernels::Attention settings_;
  bool slides_;
  bool is_interleaved_;
  bool may_use_tiles_;
};

const Registration kCachedAttention(abi::kCachedAttention, make<CachedAttention<float>>);
const Registration kCachedAttentionFp16(abi::kCachedAttentionFp16, make<CachedAttention<abi::Float16>>);

}  // namespace
}  // namespace cleave::oplib

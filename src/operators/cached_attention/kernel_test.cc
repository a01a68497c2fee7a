// The body is ONNX Runtime's own GroupQueryAttention.
#include <algorithm>

#include "testing/kernel_case.h"
#include "testing/models.h"

namespace cleave::testing {
namespace {

// Large scores magnify the rounding of the products, in both.
constexpr double kTolerance = 5e-5;

struct Step {
  Feed lengths_feed() const {
    Ints last = lengths;
    for (int64_t& length : last) --length;
    return {{"last", Tensor::of_ints(DType::kI32, {std::ssize(last)}, last)},
            {"total", Tensor::scalar(DType::kI32, static_cast<double>(total))}};
  }
  Sizes sizes() const { return {{"B", std::ssize(lengths)}, {"S", tokens}, {"C", room}}; }

  int64_t tokens;
  // Of the past caches.
  int64_t room;
  int64_t total;
  Ints lengths;
};

const std::vector<Step>& steps() {
  static const std::vector<Step> kSteps{{1, 0, 1, {1}},             // A prompt of one token.
                                        {9, 0, 9, {9, 4, 1}},       // Prompts with padding.
                                        {70, 80, 70, {70}},         // A prompt in a cache with room.
                                        {1, 6, 7, {7, 3}},          // One more token for each entry.
                                        {1, 700, 601, {601, 257}},  // Several runs of keys.
                                        {2, 300, 302, {302}},       // The most queries that read the cache in place.
                                        {40, 290, 330, {330}}};     // A later part of a prompt.
  return kSteps;
}

void check(const KernelCase& c, KernelCase::Place place = KernelCase::Place::current()) {
  for (const Step& step : steps()) c.given(step.lengths_feed()).matches_body(step.sizes(), place);
}

constexpr std::string_view kGraph = R"(
  g (f32[B,S,640] x, f32[B,2,C,64] pk, f32[B,2,C,64] pv, i32[B] last, i32[] total) => (y, k, v) {
    y, k, v = ai.cleave.CachedAttention<heads=6, kv_heads=2, head_size=64, scale=0.01>(
        x, pk, pv, last, total, _, _, f32[700,32]{...}, f32[700,32]{...}) })";

KernelCase packed() { return KernelCase(std::string(kGraph)).within(kTolerance); }

TEST(CachedAttentionKernel, AppendsRotatesAndAttends) { check(packed()); }

TEST(CachedAttentionKernel, RotatesPartOfAHeadOrNeighboursOrNothing) {
  check(packed().with("[700,32]", "[700,8]"));
  check(packed().with("scale=", "interleaved=1, scale=").with("[700,32]", "[700,24]"));
  check(packed().with(", _, _, f32[700,32]{...}, f32[700,32]{...}", ""));
}

TEST(CachedAttentionKernel, TakesSeparateProjectionsAndAnySizeOfHead) {
  check(KernelCase(R"(
    g (f32[B,S,72] q, f32[B,S,24] nk, f32[B,S,24] nv, f32[B,1,C,24] pk, f32[B,1,C,24] pv, i32[B] last, i32[] total)
        => (y, k, v) {
      y, k, v = ai.cleave.CachedAttention<heads=3, kv_heads=1, head_size=24, scale=0.02>(q, pk, pv, last, total, nk, nv)
    })")
            .within(kTolerance));
}

TEST(CachedAttentionKernel, KeepsToItsWindow) {
  for (const int window : {1, 3, 290}) check(packed().with("scale=", format("window={}, scale=", window)));
}

KernelCase with_fp16_caches() { return packed().with("f32[B,2,C", "f16[B,2,C").with("Attention<", "AttentionFp16<"); }

TEST(CachedAttentionKernel, ReadsAndExtendsCachesOfFloat16) {
  const KernelCase result_alone = with_fp16_caches().with("=> (y, k, v)", "=> (y)");
  check(result_alone);
  check(result_alone.with("scale=", "window=290, scale="));
  // Without a rotation both round the same numbers.
  const KernelCase unrotated = with_fp16_caches().with(", _, _, f32[700,32]{...}, f32[700,32]{...}", "");
  check(unrotated);
  check(unrotated.with("640]", "240]").with(",64]", ",24]").with("=64", "=24"));
}

TEST(CachedAttentionKernel, RoundsToFloat16AsCastDoes) {
  // Ties, the ends of the range, and subnormal numbers.
  const std::vector<double> edges{1 + 0x1p-11, 1 + 0x3p-11, 65519, 65520, -1e9, 0x1p-24, 0x3p-25, 0x1p-25};
  for (const double edge : edges) {
    const Step step{1, 1, 2, {2}};
    Feed feed = step.lengths_feed();
    feed.emplace("x", Tensor::filled(DType::kF32, {1, 1, 640}, edge));
    feed.emplace("pv", Tensor::filled(DType::kF16, {1, 2, 1, 64}, 0));
    with_fp16_caches().with("=> (y, k, v)", "=> (v)").given(feed).matches_body(step.sizes());
  }
}

// The runtime leaves anything in the spare rows, so only those that hold tokens are compared.
TEST(CachedAttentionKernel, ASlidingCacheDropsTheOldestTokens) {
  const auto check_sliding = [](int64_t tokens, const Ints& lengths, int64_t held) {
    const Step step{tokens, 12, std::ranges::max(lengths), lengths};
    for (const KernelCase& c : {packed(), with_fp16_caches().within(1e-3)}) {
      c.with("scale=", "window=8, sliding_cache=1, scale=")
          .with("(y, k, v) {", "(y, held_keys, held_values) {")
          .with("{...}) }",
                format("{{...}})  held_keys = Slice(k, [0], [{0}], [2])  held_values = Slice(v, [0], [{0}], [2]) }}",
                       held))
          .given(step.lengths_feed())
          .matches_body(step.sizes());
    }
  };
  check_sliding(5, {5}, 5);
  check_sliding(1, {12}, 12);
  check_sliding(1, {13, 18, 40}, 8);
  check_sliding(3, {15}, 10);
  check_sliding(2, {19}, 9);
  check_sliding(40, {40}, 10);
  check_sliding(30, {57}, 12);
}

TEST(CachedAttentionKernel, CapsTheScoresAndHasSinks) {
  check(packed().with("scale=", "soft_cap=0.5, scale="));
  check(packed().with("{...}) }", "{...}, [0.5,-3.,2.,0.,9.,-20.]) }"));
}

TEST(CachedAttentionKernel, MultipliesIntegersOrUsesTiles) {
  const KernelCase windowed = packed().with("scale=", "window=50, soft_cap=4., scale=");
  check(windowed.with("scale=", "int16=1, scale=").within(3e-3));
  for (const KernelCase& c : {packed(), windowed}) {
    for (const Step& step : {steps()[2], steps().back()})
      c.with("scale=", "tiles=1, scale=").within(2e-4).on_tiles().given(step.lengths_feed()).matches_body(step.sizes());
  }
}

TEST(StoredOperators, RefuseSizesThatCouldOverflow) {
  EXPECT_THROW(parse(replaced(std::string(kGraph), "heads=6", "heads=4611686018427387904")), Error);
}

TEST(CachedAttentionKernel, RefusesLengthsThatDoNotFit) {
  const ParsedModel parsed = parse(kGraph);
  const RuntimeSession session = open_with_kernels(to_onnx(*parsed.model), "portable", 1);
  const auto refusal_of = [&](const Step& step) -> std::string {
    Feed feed = step.lengths_feed();
    feed.merge(make_feed(parsed.model->graph(), {.sizes = step.sizes()}));
    try {
      session.run(feed);
    } catch (const Error& error) {
      return error.what();
    }
    return "";
  };
  const auto says = [&](const Step& step, std::string_view words) {
    return refusal_of(step).find(words) != std::string::npos;
  };
  EXPECT_TRUE(says({1, 2, 6, {6}}, "the total length is 6"));
  EXPECT_TRUE(says({3, 3, 2, {2}}, "the total length is 2"));
  EXPECT_TRUE(says({1, 6, 4, {7}}, "has the length 7"));
  EXPECT_TRUE(says({1, 6, 4, {4, 0}}, "entry 1 has the length 0"));
  EXPECT_TRUE(says({3, 5, 8, {2}}, "has the length 2"));
  EXPECT_TRUE(says({1, 700, 701, {701}}, "701 rows or more"));
}

}  // namespace
}  // namespace cleave::testing

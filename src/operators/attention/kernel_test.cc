#include <cmath>

#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

// Three heads of queries share one of keys.
KernelCase attention(int head_size, int value_size) {
  return KernelCase(format(R"(
    g (f32[B,S,{0}] q, f32[B,L,{1}] k, f32[B,L,{2}] v, f32[B,1,S,L] bias, bool[B,3,1,L] mask) => (y) {{
      keep = Cast<to=f32>(mask)
      y = ai.cleave.Attention<heads=3, kv_heads=1, head_size={1}, value_size={2}, scale=0.002>(q, k, v)
    }})",
                           3 * head_size, head_size, value_size));
}

KernelCase masked(std::string_view statements, std::string_view masks) {
  return attention(24, 20)
      .with("y = ai", format("{}  y = ai", statements))
      .with("(q, k, v)", format("(q, k, v, {})", masks));
}

TEST(AttentionKernel, MatchesItsBodyAtAwkwardSizes) {
  for (const int size : {1, 7, 40, 64, 80, 160, 512})
    attention(size, size).matches_body({{"B", 1}, {"S", 53}, {"L", 77}});
  for (const int queries : {1, 2, 3, 7, 49, 100}) {
    for (const int keys : {1, 15, 17, 300, 530})
      attention(13, 35).matches_body({{"B", 2}, {"S", queries}, {"L", keys}});
  }
}

KernelCase with_byte_scores(int head_size) {
  return attention(head_size, 40)
      .with("Attention<", "AttentionInt8<")
      .with("(q, k, v)", format("(q, k, v, bias, _, f32[{0}]{{...}}, f32[{0}]{{...}})", head_size));
}

// In floats, the scores of the rounded operands are the body's. That holds the rounding to a far smaller error than its
// own.
TEST(Int8AttentionKernel, RoundsAsItsBodyDoes) {
  for (const int size : {64, 192}) {
    for (const int queries : {1, 53}) with_byte_scores(size).matches_body({{"B", 2}, {"S", queries}, {"L", 77}});
  }
  KernelCase(R"(g (f32[2,9,400] all, f32[1,2,21,64] cache) => (y) {
    y = ai.cleave.AttentionInt8<heads=4, kv_heads=2, head_size=64, value_size=64, offsets=[70,0,0], scale=0.002>(
        all, cache, cache, _, _, f32[128]{...}, f32[64]{...}) })")
      .matches_body();
}

TEST(Int8AttentionKernel, MultipliesBytes) {
  for (const int size : {64, 128}) {
    const KernelCase c = with_byte_scores(size).with("heads=3", "int16=1, heads=3").within(1e-3);
    for (const int keys : {1, 17, 530}) c.matches_body({{"B", 2}, {"S", 49}, {"L", keys}});
  }
}

TEST(AttentionKernel, RescalesWhenLaterKeysScoreHigher) {
  // Rounding in the scores is amplified by their size, which is some tens here.
  const KernelCase sharp = attention(8, 8).with("scale=0.002", "scale=0.05").within(2e-5);
  for (const int queries : {1, 20}) sharp.matches_body({{"B", 1}, {"S", queries}, {"L", 1000}});
}

TEST(AttentionKernel, ReadsPackedAndHeadsFirstOperands) {
  const KernelCase c(R"(g (f32[B,S,40] all, f32[1,2,L,4] cache) => (y) {
    y = ai.cleave.Attention<heads=4, kv_heads=2, head_size=4, value_size=6, offsets=[2,19,28], scale=0.01>(all, all, all) })");
  for (const int queries : {1, 21}) {
    const Sizes sizes{{"B", 3}, {"S", queries}, {"L", 33}};
    c.matches_body(sizes);
    c.with("6, offsets=[2,19,28]", "4, offsets=[24,0,0]")
        .with("all, all, all", "all, cache, cache")
        .matches_body(sizes);
  }
}

TEST(AttentionKernel, AppliesMasksThatBroadcast) {
  for (const int queries : {1, 31}) {
    const Sizes sizes{{"B", 2}, {"S", queries}, {"L", 290}};
    masked("", "bias").matches_body(sizes);
    masked("", "bias").with("[B,1,S,L]", "[3,S,1]").matches_body(sizes);
    masked("", "bias").with("[B,1,S,L]", "[L]").matches_body(sizes);
    masked("", "bias").with("f32[B,S,72] q", "f32[1,1,72] q").matches_body(sizes);
    masked("", "bias, keep").with("scale=", "fill=-2.0, scale=").matches_body(sizes);
    masked("", "_, keep").with("scale=", "fill=-inf., scale=").matches_body(sizes);
  }
}

// A band of visible keys that moves with the query. Every seventh query sees none.
Tensor banded_mask(int64_t queries, int64_t keys, double hidden) {
  std::vector<double> mask(queries * keys, hidden);
  for (int64_t query = 0; query < queries; ++query) {
    const int64_t last = keys - queries + query;
    for (int64_t key = std::max<int64_t>(last - 300, 0); key <= last; ++key) {
      if (query % 7 != 6 || query > 50) mask[query * keys + key] = 0;
    }
  }
  return Tensor::of_doubles(DType::kF32, {1, 1, queries, keys}, mask);
}

TEST(AttentionKernel, SkipsHiddenKeysAndKeepsWhatFullyMaskedRowsGive) {
  for (const int64_t queries : {2, 200}) {
    for (const double hidden : {-HUGE_VAL, -3.4028234e38}) {
      const KernelCase c = masked("", "bias").given({{"bias", banded_mask(queries, 900, hidden)}});
      const Sizes sizes{{"B", 1}, {"S", queries}, {"L", 900}};
      c.matches_body(sizes);
      c.with("scale=", "zero_undefined_rows=1, scale=").matches_body(sizes);
    }
  }
}

TEST(AttentionKernel, AcceptsEmptyBatchesAndNoKeys) {
  attention(8, 8).matches_body({{"B", 0}, {"S", 3}, {"L", 5}});
  attention(8, 8).matches_body({{"B", 2}, {"S", 0}, {"L", 5}});
  attention(8, 8).matches_body({{"B", 2}, {"S", 3}, {"L", 0}});
}

}  // namespace
}  // namespace cleave::testing

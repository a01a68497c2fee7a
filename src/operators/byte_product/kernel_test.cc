// The scales are powers of two, so that the kernel and the body round every number alike, ties among them.
#include <random>

#include "operators/byte_product/byte_product.h"
#include "rules/quantised/quantised.h"
#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

std::string any_bytes(int64_t count, int least) {
  std::minstd_rand random(count);
  std::string text;
  for (int64_t i = 0; i < count; ++i)
    text += format("{}{}", i > 0 ? "," : "", least + static_cast<int>(random() % 256));
  return text;
}

Tensor byte_noise(const Ints& shape) {
  std::minstd_rand random(product(shape));
  Ints bytes(product(shape));
  for (int64_t& byte : bytes) byte = static_cast<int64_t>(random() % 256);
  return Tensor::of_ints(DType::kU8, shape, bytes);
}

// `call` multiplies `x` by `w`. `ending` leads from `product` to `last`, which is quantised.
void check(std::string_view call, const Ints& input, const Ints& weights, const Ints& output, std::string_view ending) {
  const std::string graph =
      format(R"(g (u8{} q, u8{} r) => (y) {{
    x = DequantizeLinear(q, f32{{0.125}}, u8{{119}})
    w = DequantizeLinear(i8{}{{{}}}, f32{{0.0078125}})
    product = {}
    {}
    y = QuantizeLinear(last, f32{{2}}, u8{{90}}) }})",
             to_string(input), to_string(output), to_string(weights), any_bytes(product(weights), -128), call, ending);
  KernelCase(graph)
      .rewritten_by(concatenate({quantised_product_rules(), byte_product_rules()}))
      .given({{"q", byte_noise(input)}, {"r", byte_noise(output)}})
      .matches_body();
}

constexpr std::string_view kClipped = "last = Clip(product, -51., 200.)";
constexpr std::string_view kSummed = R"(
  bytes = QuantizeLinear(product, f32{1}, u8{130})  rounded = DequantizeLinear(bytes, f32{1}, u8{130})
  other = DequantizeLinear(r, f32{0.5}, u8{7})  sum = Add(rounded, other)  last = Relu(sum))";

TEST(Int8ByteProductKernel, MultipliesRows) {
  for (const std::string_view ending : {kClipped, kSummed}) {
    check("MatMul(x, w)", {1, 70}, {70, 21}, {1, 21}, ending);
    check("MatMul(x, w)", {3, 37, 64}, {64, 150}, {3, 37, 150}, ending);
  }
}

TEST(Int8ByteProductKernel, CutsALongK) { check("MatMul(x, w)", {40, 5000}, {5000, 3}, {40, 3}, kClipped); }

TEST(Int8ByteProductKernel, PadsWithTheZeroPoint) {
  check("Conv<pads=[3,3,3,3], strides=[2,2]>(x, w)", {2, 3, 11, 13}, {20, 3, 7, 7}, {2, 20, 6, 7}, kClipped);
  check("Conv<pads=[1,1,1,1]>(x, w)", {2, 32, 5, 6}, {16, 32, 3, 3}, {2, 16, 5, 6}, kSummed);
  check("Conv<pads=[2,0], dilations=[2]>(x, w)", {1, 5, 19}, {33, 5, 3}, {1, 33, 17}, kSummed);
}

}  // namespace
}  // namespace cleave::testing

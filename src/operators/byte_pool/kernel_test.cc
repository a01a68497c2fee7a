#include <random>

#include "testing/kernel_case.h"

namespace cleave::testing {
namespace {

void check(const Ints& shape, std::string_view window) {
  std::minstd_rand random(product(shape));
  Ints bytes(product(shape));
  for (int64_t& byte : bytes) byte = static_cast<int64_t>(random() % 256);
  KernelCase(format("g (u8{} x) => (y) {{ y = ai.cleave.ByteMaxPool<{}>(x) }}", to_string(shape), window))
      .given({{"x", Tensor::of_ints(DType::kU8, shape, bytes)}})
      .matches_body();
}

TEST(ByteMaxPoolKernel, SlidesAnyWindow) {
  for (const int64_t channels : {1, 19, 64, 150}) {
    check({2, 10, 7, channels}, "kernel_shape=[3,3], strides=[2,2], pads=[1,1,1,0]");
    check({2, 10, 7, channels}, "kernel_shape=[3,2], strides=[2,2], ceil_mode=1");
    check({1, 10, 9, channels}, "kernel_shape=[3,3], dilations=[2,3], pads=[1,1,1,0]");
    check({3, 11, channels}, "kernel_shape=[4], strides=[3]");
  }
}

}  // namespace
}  // namespace cleave::testing

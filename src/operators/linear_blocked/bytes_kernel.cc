// The product kernel for 8-bit weights with a float scale for each block. It multiplies floats.
//
// Many rows take the float kernel, for which each strip is expanded once. A few convert each code in a register.
#include "kernels/simd/formats/codes.h"
#include "operators/linear_blocked/kernel.h"
#include "operators/linear_blocked/linear_blocked.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kMostDirectRows = 4;

// One vector of columns of one block.
class ByteBlock {
 public:
  HWY_INLINE ByteBlock(const BlockProduct& product, int64_t panel, int64_t block, int64_t lane)
      : codes_(product.right.row(panel) + block * kBlock * kPanel + lane),
        zero_points_(product.blocks.data != nullptr
                         ? load_column_bytes(product.blocks.row(panel) + block * kPanel + lane)
                         : hn::Set(Integers(), abi::blocked::kByteZeroPoint)),
        scales_(load(product.block_scales.row(panel) + block * kPanel + lane)) {}

  HWY_INLINE Vector steps(int64_t k) const {
    return hn::ConvertTo(Floats(), hn::Sub(load_column_bytes(codes_ + k * kPanel), zero_points_));
  }
  HWY_INLINE Vector scales() const { return scales_; }
  // The panels follow each other, so this runs on into the next.
  HWY_INLINE void prefetch_after(int64_t k) const {
    constexpr int64_t kBytesAhead = 2048;
    __builtin_prefetch(codes_ + k * kPanel + kBytesAhead);
  }

 private:
  const std::byte* codes_;
  IntegerVector zero_points_;
  Vector scales_;
};

HWY_FLATTEN void expand_byte_panels(const BlockProduct& product, MutablePackedRows to) {
  for (int64_t panel = 0; panel < product.panels; ++panel) {
    for (int64_t block = 0; block < product.k / kBlock; ++block) {
      for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
        const ByteBlock codes(product, panel, block, lane);
        float* floats = as_floats(to).row(panel) + block * kBlock * kPanel + lane;
        for (int64_t k = 0; k < kBlock; ++k) store(hn::Mul(codes.steps(k), codes.scales()), floats + k * kPanel);
      }
    }
  }
}

// Adds one block's products to the sums of each row. Two chains for each hide the latency of a multiply-add.
template <size_t kRows>
HWY_INLINE void add_byte_block(const ByteBlock& codes, Rows left, std::array<Vector, kRows>& sums) {
  std::array<std::array<Vector, 2>, kRows> chains;
  chains.fill({zero(), zero()});
  _Pragma("GCC unroll 32") for (int64_t k = 0; k < kBlock; ++k) {
    if (k * kPanel % kLineBytes == 0) codes.prefetch_after(k);
    const Vector steps = codes.steps(k);
    CLEAVE_UNROLL
    for (size_t row = 0; row < kRows; ++row) chains[row][k % 2] = mul_add(left.row(row)[k], steps, chains[row][k % 2]);
  }
  CLEAVE_UNROLL
  for (size_t row = 0; row < kRows; ++row)
    sums[row] = hn::MulAdd(hn::Add(chains[row][0], chains[row][1]), codes.scales(), sums[row]);
}

template <size_t kRows>
HWY_FLATTEN void multiply_byte_rows(const BlockProduct& product) {
  const Rows left{reinterpret_cast<const float*>(product.left.data), product.left.stride / kFloatBytes};
  for (int64_t column = 0; column < product.panels * kPanel; column += kLanes) {
    std::array<Vector, kRows> sums;
    sums.fill(product.bias != nullptr ? load(product.bias + column) : zero());
    for (int64_t block = 0; block < product.k / kBlock; ++block)
      add_byte_block({product, column / kPanel, block, column % kPanel}, left.from(0, block * kBlock), sums);
    for (size_t row = 0; row < kRows; ++row) {
      if (product.addend.data != nullptr) sums[row] = hn::Add(sums[row], load(product.addend.row(row) + column));
      store(clamp(sums[row], product.bounds.low, product.bounds.high), product.sums.row(row) + column);
    }
  }
}

void multiply_few_rows(const BlockProduct& product) {
  constexpr std::array kByRows{multiply_byte_rows<1>, multiply_byte_rows<2>, multiply_byte_rows<3>,
                               multiply_byte_rows<kMostDirectRows>};
  kByRows[product.rows - 1](product);
}

}  // namespace

ProductKernel blocked_bytes_kernel(const Extensions& /*extensions*/, int64_t rows) {
  ProductKernel kernel = float_kernel();
  kernel.takes_ragged_columns = false;
  kernel.k_per_line = kLineBytes / kPanel;
  kernel.k_per_block = kernel.k_unit = kBlock;
  if (rows > kMostDirectRows) {
    kernel.expand_panels = expand_byte_panels;
  } else {
    kernel.block = kernel.row = {multiply_few_rows, kRowPanels};
  }
  return kernel;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

// The product kernels for 4-bit weights with a float scale for each block. They are as exact as
// floats.
//
// Many rows take the float kernel, for which each strip is expanded once. For a few, that would cost three times what
// memory does. So each block of a row becomes integers of 23 bits, whose three bytes meet the codes where they lie.
#include "operators/linear_blocked/kernel.h"

#include "kernels/simd/formats/codes.h"
#include "operators/linear_blocked/linear_blocked.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

constexpr int64_t kDigits = 3;
// A block's sum of such integers times codes just fits 32 bits.
constexpr float kLargestInteger = 1 << 22;

struct RowBlock {
  // Signed bytes, the least significant first.
  std::array<std::array<std::byte, kBlock>, kDigits> digits;
  int32_t sum;
  float scale;
};
constexpr int64_t kRowBlockBytes = kBlock * kFloatBytes;
static_assert(sizeof(RowBlock) <= kRowBlockBytes);

HWY_INLINE IntegerVector zero_points_at(const std::byte* zero_points, int64_t index) {
  if (zero_points == nullptr) return hn::Set(Integers(), abi::blocked::kZeroPoint);
  return halves_of(load_column_bytes(zero_points + index)).low;
}

HWY_FLATTEN void expand_panels(const BlockProduct& product, MutablePackedRows to) {
  for (int64_t panel = 0; panel < product.panels; ++panel) {
    for (int64_t block = 0; block < product.k / kBlock; ++block) {
      prefetch(product.block_scales.row(panel + product.panels) + block * kPanel);
      for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
        const Vector scales = load(product.block_scales.row(panel) + block * kPanel + lane);
        const IntegerVector zeros = zero_points_at(product.blocks.from(panel, 0).data, block * kPanel + lane);
        const std::byte* codes = product.right.row(panel) + block * kBlockBytes + lane * kFloatBytes;
        float* floats = as_floats(to).row(panel) + block * kBlock * kPanel + lane;
        for (int64_t line = 0; line < kLinesPerBlock; ++line, floats += kCodesPerWord * kPanel) {
          const IntegerVector word = load_as(Integers(), codes + line * kLineBytes);
          CLEAVE_UNROLL
          for (int i = 0; i < kCodesPerWord; ++i) {
            const IntegerVector code =
                hn::And(hn::ShiftRightSame(word, i % 4 * 8 + i / 4 * 4), hn::Set(Integers(), 15));
            store(hn::Mul(hn::ConvertTo(Floats(), hn::Sub(code, zeros)), scales), floats + i * kPanel);
          }
        }
      }
    }
  }
}

void unpack_panels(const Weights& weights, int64_t panels, int64_t k, float* to) {
  const int64_t entries = k / kBlock * kPanel;
  expand_panels({.k = k,
                 .panels = panels,
                 .right = {weights.panels, k / kCodesPerWord * kLineBytes},
                 .blocks = {weights.blocks, entries},
                 .block_scales = {weights.block_scales, entries}},
                as_packed(MutableRows{to, k * kPanel}));
}

// Its scale is NaN unless all the numbers are finite.
HWY_INLINE RowBlock split_into_digits(const float* x) {
  Largest largest;
  largest.take(x, kBlock);
  const float unit = std::max(largest.value(), abi::int8::kLeastMagnitude);
  RowBlock block{.sum = 0, .scale = unit / kLargestInteger + 0 * unit};
  for (int64_t i = 0; i < kBlock; i += kLanes) {
    IntegerVector rest = hn::NearestInt(hn::Mul(load(x + i), splat(kLargestInteger / unit)));
    block.sum += hn::ReduceSum(Integers(), rest);
    for (auto& digits : block.digits) {
      const IntegerVector digit = hn::ShiftRight<24>(hn::ShiftLeft<24>(rest));
      store_bytes(hn::DemoteTo(hn::Rebind<int8_t, Integers>(), digit), digits.data() + i);
      rest = hn::ShiftRight<8>(hn::Sub(rest, digit));
    }
  }
  return block;
}

// A row's own scale only says whether it is finite.
HWY_FLATTEN void pack_rows(const Quantiser& /*quantiser*/, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                           MutableRows scales) {
  for (int64_t row = 0; row < rows; ++row) {
    *scales.row(row) = 1;
    for (int64_t first = 0; first < k; first += kBlock) {
      const RowBlock block = split_into_digits(from.row(row) + first);
      *scales.row(row) += 0 * block.scale;
      std::memcpy(to.row(row) + first * kFloatBytes, &block, sizeof(block));
    }
  }
}

template <SumBlock kSumBlock>
struct OnCodes {
  static HWY_INLINE Vector product_with_block(const std::byte* codes, IntegerVector zeros, const std::byte* block) {
    IntegerVector sum = hn::Zero(Integers());
    CLEAVE_UNROLL
    for (int64_t digit = kDigits - 1; digit >= 0; --digit)
      sum = hn::Add(hn::ShiftLeft<8>(sum), kSumBlock(codes, block + digit * kBlock));
    sum = hn::Sub(sum, hn::Mul(zeros, splat_word(block + offsetof(RowBlock, sum))));
    return hn::Mul(hn::ConvertTo(Floats(), sum), hn::BitCast(Floats(), splat_word(block + offsetof(RowBlock, scale))));
  }

  static HWY_FLATTEN void multiply(const BlockProduct& product) {
    for (int64_t panel = 0; panel < product.panels; ++panel) {
      const float* scales = product.block_scales.row(panel);
      const std::byte* zero_points = product.blocks.from(panel, 0).data;
      for (int64_t row = 0; row < product.rows; ++row) {
        std::array<Vector, kVectorsPerPanel> sums;
        sums.fill(zero());
        for (int64_t block = 0; block < product.k / kBlock; ++block) {
          const std::byte* codes = product.right.row(panel) + block * kBlockBytes;
          prefetch_codes_after(codes);
          __builtin_prefetch(scales + (block + kBlocksAhead) * kPanel);
          CLEAVE_UNROLL
          for (int64_t v = 0; v < kVectorsPerPanel; ++v) {
            const int64_t entry = block * kPanel + v * kLanes;
            const Vector steps = product_with_block(codes + v * kVectorBytes, zero_points_at(zero_points, entry),
                                                    product.left.row(row) + block * kRowBlockBytes);
            sums[v] = hn::MulAdd(steps, load(scales + entry), sums[v]);
          }
        }
        for (int64_t v = 0; v < kVectorsPerPanel; ++v) finish(product, sums[v], row, panel * kPanel + v * kLanes);
      }
    }
  }

  static HWY_INLINE void finish(const BlockProduct& product, Vector sum, int64_t row, int64_t column) {
    if (product.bias != nullptr) sum = hn::Add(sum, load(product.bias + column));
    if (product.addend.data != nullptr) sum = hn::Add(sum, load(product.addend.row(row) + column));
    store(clamp(sum, product.bounds.low, product.bounds.high), product.sums.row(row) + column);
  }
};

}  // namespace

ProductKernel blocked_kernel(const Extensions& extensions, int64_t rows) {
  constexpr int64_t kMostRowsOnCodes = 4;
  ProductKernel kernel = float_kernel();
  kernel.takes_ragged_columns = false;
  kernel.k_per_line = kCodesPerWord;
  kernel.k_per_block = kernel.k_unit = kBlock;
  if (rows > kMostRowsOnCodes) {
    kernel.expand_panels = expand_panels;
  } else {
    kernel.block = kernel.row = routine_on_codes<OnCodes>(extensions.dot_products);
    kernel.pack_rows = pack_rows;
    kernel.unpack_panels = unpack_panels;
  }
  return kernel;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

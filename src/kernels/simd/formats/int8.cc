// The product kernels for bytes. All read the same weights, and each wants its rows in a form of its own.
#include "kernels/simd/formats/int8.h"

#include "kernels/scratch.h"
#include "kernels/simd/amx/instructions.h"
#include "kernels/simd/formats/byte_products.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

enum class RowForm : uint8_t {
  kSigned,
  // Plus 128, since VNNI multiplies an unsigned byte by a signed one.
  kUnsigned,
  // As 16-bit integers, of each four the even ones first.
  kWide,
};

template <RowForm kForm>
HWY_INLINE void round_run(const float* from, int64_t count, float factor, std::byte* to) {
  const hn::Repartition<int8_t, Floats> bytes;
  const auto integers_at = [&](int64_t i) {
    const IntegerVector whole = hn::NearestInt(hn::Mul(load(from + i), splat(factor)));
    return kForm == RowForm::kWide ? hn::Per4LaneBlockShuffle<3, 1, 2, 0>(whole) : whole;
  };
  const auto shorts_at = [&](int64_t i) {
    return hn::OrderedDemote2To(Shorts(), integers_at(i), integers_at(i + kLanes));
  };
  for (int64_t i = 0; i < round_up(count, abi::int8::kPaddedTo); i += 4 * kLanes) {
    if constexpr (kForm == RowForm::kWide) {
      store_bytes(shorts_at(i), to + 2 * i);
      store_bytes(shorts_at(i + 2 * kLanes), to + 2 * i + kVectorBytes);
    } else {
      const auto all = hn::OrderedDemote2To(bytes, shorts_at(i), shorts_at(i + 2 * kLanes));
      store_bytes(kForm == RowForm::kUnsigned ? hn::Xor(all, hn::Set(bytes, -128)) : all, to + i);
    }
  }
}

// Short rows go in batches, so that none waits for its own scale.
template <RowForm kForm>
HWY_FLATTEN void quantise_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                               MutableRows scales) {
  constexpr int64_t kMostRows = 16;
  constexpr int64_t kBatchFloats = 2048;
  const int64_t stride = round_up(k, abi::int8::kRotations.front());
  const int64_t batch = std::clamp<int64_t>(kBatchFloats / stride, 1, kMostRows);
  const Scratch memory(batch * stride);
  const MutableRows prepared{memory.data(), stride};
  std::array<uint32_t, kMostRows> magnitudes{};
  for (int64_t first = 0; first < rows; first += batch) {
    const int64_t count = std::min(batch, rows - first);
    prepare_rows(quantiser, from.from(first, 0), count, k, prepared, magnitudes.data());
    for (int64_t i = 0; i < count; ++i) {
      const auto [factor, scale] = scale_for(quantiser, magnitudes[i]);
      round_run<kForm>(prepared.row(i), k, factor, to.row(first + i));
      *scales.row(first + i) = scale;
    }
  }
}

template <RowForm kForm>
HWY_FLATTEN void round_one_run(const float* from, int64_t count, float factor, std::byte* to) {
  round_run<kForm>(from, count, factor, to);
}

// The even and the odd bytes are multiplied apart, each in the 16 bits that hold both.
template <RowForm kForm>
HWY_FLATTEN void rescale_runs(std::span<const ByteRun> runs, std::byte* to) {
  const auto top_bits = hn::BitCast(Shorts(), hn::Set(Words(), 0x80808080));
  for (const ByteRun& run : runs) {
    const auto* from = reinterpret_cast<const std::byte*>(run.bytes);
    const auto factor = hn::Set(Shorts(), run.factor);
    for (const std::byte* end = from + run.count; from != end; from += kVectorBytes) {
      const auto pairs = hn::Xor(load_as(Shorts(), from), top_bits);
      const auto even = hn::MulFixedPoint15(hn::ShiftRight<8>(hn::ShiftLeft<8>(pairs)), factor);
      const auto odd = hn::MulFixedPoint15(hn::ShiftRight<8>(pairs), factor);
      if constexpr (kForm == RowForm::kWide) {
        const WordVector first = hn::BitCast(Words(), even);
        const WordVector second = hn::BitCast(Words(), odd);
        store_bytes(hn::InterleaveWholeLower(Words(), first, second), to);
        store_bytes(hn::InterleaveWholeUpper(Words(), first, second), to + kVectorBytes);
        to += 2 * kVectorBytes;
      } else {
        const auto both = hn::OrAnd(hn::ShiftLeft<8>(odd), even, hn::Set(Shorts(), 0xFF));
        store_bytes(kForm == RowForm::kUnsigned ? hn::Xor(both, top_bits) : both, to);
        to += kVectorBytes;
      }
    }
  }
}

template <RowForm kForm>
constexpr ProductKernel with_rows() {
  return {.k_per_line = 4,
          .k_padding = abi::int8::kPaddedTo,
          .left_element_bytes = 1,
          .k_unit = abi::int8::kPaddedTo,
          .carries_sums = true,
          .zero_point = kForm == RowForm::kUnsigned ? 128 : 0,
          .rows_past_cached_weights = 96,
          .pack_rows = quantise_rows<kForm>,
          .round_run = round_one_run<kForm>,
          .rescale_runs = rescale_runs<kForm>};
}

// Without an instruction for bytes, the weights are widened once for all the rows of a tile. AVX2's vpmaddubsw would
// saturate, and the ways around that take as many instructions as this.
struct WideningMultiplier {
  using Lanes = Integers;
  static constexpr int64_t kKPerLine = 4;
  static constexpr int64_t kLeftBytesPerLine = 8;
  static constexpr bool kCarriesSums = true;

  template <class AnyTile>
  static HWY_INLINE void add_line(AnyTile& tile, PackedRows left, PackedRows right) {
    const auto odd = [](IntegerVector x) {
      return hn::BitCast(Integers(), hn::ShiftRight<8>(hn::BitCast(Shorts(), x)));
    };
    const auto even = [&](IntegerVector x) { return odd(hn::ShiftLeft<8>(x)); };
    const auto accumulate = [](IntegerVector& sum, IntegerVector a, IntegerVector b) { add_pair_products(sum, a, b); };
    tile.add_outer_product(left, right, even, accumulate);
    // There are no registers to keep the weights in, so the compiler must read them again.
    asm volatile("" : "+r"(right.data));
    tile.add_outer_product({left.data + 4, left.stride}, right, odd, accumulate);
  }
};

#if CLEAVE_X86_ASSEMBLY
constexpr ProductKernel kDotProductKernel =
    on_vectors<WordMultiplier<Integers, 4, add_byte_products, true>>(8, with_rows<RowForm::kUnsigned>());
#elif HWY_ARCH_ARM_A64
constexpr ProductKernel kDotProductKernel =
    on_vectors<WordMultiplier<Integers, 4, add_byte_products, true>>(8, with_rows<RowForm::kSigned>());

// smmla gains nothing for a single row.
ProductKernel smmla_kernel() {
  ProductKernel kernel = kDotProductKernel;
  kernel.block = smmla_routine();
  kernel.row_unit = 2;
  kernel.multiply_adds_per_cycle *= 2;
  return kernel;
}
#endif

ProductKernel tile_kernel(Tiles::Unit unit) {
  ProductKernel kernel = with_rows<RowForm::kSigned>();
  kernel.tile_rows = 2 * kAmxRows;
  kernel.row_unit = kAmxRows;
  kernel.rows_past_cached_weights = 64;
  // What is left of the tiles' 1,024 when the rows and the sums have been converted.
  kernel.multiply_adds_per_cycle = 512;
  kernel.tiles = unit;
  kernel.block = kernel.row = amx::int8_routine(unit);
  return kernel;
}

}  // namespace

void pack_signed_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                      MutableRows scales) {
  quantise_rows<RowForm::kSigned>(quantiser, from, rows, k, to, scales);
}

void pack_unsigned_rows(const Quantiser& quantiser, Rows from, int64_t rows, int64_t k, MutablePackedRows to,
                        MutableRows scales) {
  quantise_rows<RowForm::kUnsigned>(quantiser, from, rows, k, to, scales);
}

void round_rows(Rows from, Range rows, int64_t k, const RoundedOutput& to) {
  const MutablePackedRows bytes{reinterpret_cast<std::byte*>(to.bytes) + rows.begin * k, k};
  quantise_rows<RowForm::kUnsigned>(to.quantiser, from, rows.size(), k, bytes, {to.scales + rows.begin, 1});
}

HWY_FLATTEN void round_panel(const float* from, int64_t k, std::byte* to, float* scales, int32_t* column_sums) {
  for (int64_t lane = 0; lane < kPanel; lane += kLanes) {
    const float* columns = from + lane;
    WordVector largest = hn::BitCast(Words(), splat(abi::int8::kLeastMagnitude));
    for (int64_t i = 0; i < k; ++i)
      largest = hn::Max(largest, hn::BitCast(Words(), hn::Abs(load(columns + i * kPanel))));
    const Vector unit = hn::BitCast(Floats(), largest);
    const Vector factor = hn::Div(splat(127), unit);
    store(mul_add(1.0F / 127, unit, hn::Mul(zero(), unit)), scales + lane);
    IntegerVector sums = hn::Zero(Integers());
    for (int64_t first = 0; first < k; first += 4) {
      WordVector word = hn::Zero(Words());
      CLEAVE_UNROLL
      for (int64_t i = first; i < first + 4; ++i) {
        const IntegerVector whole = hn::NearestInt(hn::Mul(load(columns + i * kPanel), factor));
        sums = hn::Add(sums, whole);
        word = hn::Or(hn::ShiftRight<8>(word), hn::ShiftLeft<24>(hn::BitCast(Words(), whole)));
      }
      store_bytes(word, to + first / 4 * kLineBytes + lane * kFloatBytes);
    }
    hn::StoreU(sums, Integers(), column_sums + lane);
  }
}

ProductKernel int8_kernel(const Extensions& extensions, int64_t rows) {
  // With fewer rows the vectors keep up with the memory too, and need no configuration.
  constexpr int64_t kFewestRowsOnTiles = 8;
  const Tiles& tiles = extensions.tiles;
  if (tiles.unit != Tiles::kNone && rows >= (tiles.at_any_size ? 1 : kFewestRowsOnTiles)) {
    static const ProductKernel hardware = tile_kernel(Tiles::kHardware);
    static const ProductKernel emulated = tile_kernel(Tiles::kEmulated);
    return tiles.unit == Tiles::kHardware ? hardware : emulated;
  }
#if HWY_ARCH_ARM_A64
  static const ProductKernel matrices = smmla_kernel();
  if (extensions.dot_products == DotProducts::kSmmla) return matrices;
#endif
#if CLEAVE_X86_ASSEMBLY || HWY_ARCH_ARM_A64
  if (extensions.dot_products != DotProducts::kNone) return kDotProductKernel;
#endif
  static constexpr ProductKernel kWidening = on_vectors<WideningMultiplier>(2, with_rows<RowForm::kWide>());
  return kWidening;
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

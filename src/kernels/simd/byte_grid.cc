#include "kernels/simd/byte_grid.h"

#include "kernels/simd/output_block.h"

HWY_BEFORE_NAMESPACE();
namespace cleave::kernels::CLEAVE_ISA {
namespace {

using Bytes = hn::Rebind<uint8_t, Floats>;

// The bounds are bytes less the zero point.
struct Rounding {
  Rounding(const ByteGrid& grid, int32_t least, int32_t greatest)
      : scale(grid.scale),
        inverse(1 / grid.scale),
        low(static_cast<float>(least - grid.zero_point)),
        high(static_cast<float>(greatest - grid.zero_point)),
        zero_point(grid.zero_point) {}

  HWY_INLINE hn::Vec<Bytes> bytes_of(Vector steps) const {
    const IntegerVector whole = hn::NearestInt(clamp(steps, low, high));
    return hn::TruncateTo(Bytes(), hn::BitCast(Words(), hn::Add(whole, hn::Set(Integers(), zero_point))));
  }

  float scale;
  float inverse;
  float low;
  float high;
  int32_t zero_point;
};

// convert(sums, read) gives the bytes for one vector, where read(tensor) reads the same place of another tensor.
template <class Convert>
HWY_INLINE void convert_rows(const Linear& work, Rows sums, Range rows, Range columns, const Convert& convert) {
  uint8_t* const output = work.bytes.data;
  const int64_t stride = work.columns;
  std::array<float, OutputBlock::kFinishedColumns> bias{};
  if (work.epilogue.bias != nullptr) std::copy_n(work.epilogue.bias + columns.begin, columns.size(), bias.begin());
  for (int64_t row = 0; row < rows.size(); ++row) {
    const auto sum_at = [&, from = sums.row(row)](int64_t i) { return hn::Add(load(from + i), load(bias.data() + i)); };
    const int64_t first = (rows.begin + row) * stride + columns.begin;
    int64_t i = 0;
    for (; i + kLanes <= columns.size(); i += kLanes) {
      const auto read = [&](const uint8_t* tensor) { return hn::LoadU(Bytes(), tensor + first + i); };
      hn::StoreU(convert(sum_at(i), read), Bytes(), output + first + i);
    }
    const auto rest = static_cast<size_t>(columns.size() - i);
    const auto read_rest = [&](const uint8_t* tensor) { return hn::LoadN(Bytes(), tensor + first + i, rest); };
    if (rest > 0) hn::StoreN(convert(sum_at(i), read_rest), Bytes(), output + first + i, rest);
    prefetch(output + first + columns.size());
  }
}

}  // namespace

HWY_FLATTEN void store_as_bytes(const Linear& work, Rows sums, Range rows, Range columns) {
  const ByteOutput output = work.bytes;
  if (output.residual == nullptr) {
    const Rounding product(output.product, output.least, output.greatest);
    return convert_rows(work, sums, rows, columns, [=](Vector sum, const auto& /*read*/) {
      return product.bytes_of(hn::Mul(sum, splat(product.inverse)));
    });
  }
  // A sum of two bytes can lie exactly between two others, so here each step rounds as the body's does.
  const Rounding product(output.product, 0, UINT8_MAX);
  const Rounding total(output.sum, output.least, output.greatest);
  convert_rows(work, sums, rows, columns, [=](Vector sum, const auto& read) {
    const Vector steps = hn::Round(clamp(hn::Mul(sum, splat(product.inverse)), product.low, product.high));
    const IntegerVector other =
        hn::Sub(hn::PromoteTo(Integers(), read(output.residual)), hn::Set(Integers(), output.residual_grid.zero_point));
    const Vector both = hn::Add(hn::Mul(steps, splat(product.scale)),
                                hn::Mul(hn::ConvertTo(Floats(), other), splat(output.residual_grid.scale)));
    return total.bytes_of(in_steps_of(both, total.scale, total.inverse));
  });
}

}  // namespace cleave::kernels::CLEAVE_ISA
HWY_AFTER_NAMESPACE();

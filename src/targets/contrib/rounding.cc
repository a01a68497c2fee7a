#include "targets/contrib/rounding.h"

#include <cmath>
#include <limits>

#include "quantise/compensation.h"
#include "tensor/elements.h"
#include "tensor/recipes.h"

namespace cleave::contrib {
namespace {

// The size that the providers' fastest kernels take.
constexpr int64_t kChannelsInABlock = 32;
// So many columns are rounded at a time.
constexpr int64_t kColumnsAtOnce = 1024;

int64_t rounded_up(int64_t count, int64_t multiple) { return (count + multiple - 1) / multiple * multiple; }

// The scales will be stored in fp16, so the codes are chosen for the number that it holds.
float storable_step(float step) {
  constexpr float kLeastNormalHalf = 0x1p-14F;
  constexpr float kLargestHalf = 65504;
  if (step < kLeastNormalHalf || step > kLargestHalf) return std::max(step, std::numeric_limits<float>::min());
  return static_cast<float>(static_cast<double>(Half(step)));
}

// Tries the grid that spans each column's weights and 0, and a few finer ones that clip the outermost.
Grids cheapest_grids(std::span<const Line> block, int64_t bits) {
  const auto largest_code = static_cast<float>((1 << bits) - 1);
  Line low{};
  Line high{};
  for (const Line& line : block) {
    for (int64_t lane = 0; lane < kStripColumns; ++lane) {
      low[lane] = std::min(low[lane], line[lane]);
      high[lane] = std::max(high[lane], line[lane]);
    }
  }
  Grids best{};
  Line least_costs{};
  for (int clipped = 0; clipped < (bits == 4 ? 5 : 1); ++clipped) {
    const float share = 1 - 0.04F * static_cast<float>(clipped);
    Grids grids{};
    for (int64_t lane = 0; lane < kStripColumns; ++lane) {
      grids.step[lane] = storable_step(share * (high[lane] / largest_code - low[lane] / largest_code));
      grids.least[lane] = std::max(std::round(share * low[lane] / grids.step[lane]), -largest_code);
      grids.greatest[lane] = grids.least[lane] + largest_code;
    }
    Line costs{};
    for (const Line& line : block) {
      for (int64_t lane = 0; lane < kStripColumns; ++lane) {
        const float error = grids.round(line[lane], lane) * grids.step[lane] - line[lane];
        costs[lane] += error * error;
      }
    }
    for (int64_t lane = 0; lane < kStripColumns; ++lane) {
      if (clipped > 0 && costs[lane] >= least_costs[lane]) continue;
      least_costs[lane] = costs[lane];
      best.step[lane] = grids.step[lane];
      best.least[lane] = grids.least[lane];
      best.greatest[lane] = grids.greatest[lane];
    }
  }
  return best;
}

Compensation compensation_from(const std::vector<Tensor>& inputs, int64_t padded_k, const MatrixProducts& products) {
  if (inputs.empty()) return {};
  Matrix gram(padded_k, padded_k);
  int64_t rows = 0;
  for (const Tensor& matrix : inputs) {
    products.add(1, transposed(matrix, {1, 0}), matrix, gram);
    rows += matrix.shape()[0];
  }
  return {std::move(gram), rows, products};
}

// One matrix, which is rounded some columns at a time.
class BlockRounder {
 public:
  explicit BlockRounder(const BlockLayout& layout)
      : layout_(layout),
        codes_(product(shape_of_codes(layout))),
        zero_points_(product(shape_of_zero_points(layout))),
        scales_(layout.n * layout.blocks()) {}

  // `matrix` has the columns from `first` on, with zeros up to the sizes that Compensation takes.
  void round(Matrix& matrix, int64_t first, const Compensation& compensation) {
    const int64_t strips = matrix.columns / kStripColumns;
    std::vector<Grids> grids(matrix.rows / layout_.block * strips);
    const auto grids_at = [&](int64_t row, int64_t column) -> Grids& {
      return grids[row / layout_.block * strips + column / kStripColumns];
    };
    compensation.round(matrix, layout_.block, [&](int64_t row, int64_t column, std::span<const Line> wanted) {
      return grids_at(row, column) = cheapest_grids(wanted, layout_.bits);
    });
    if (!std::ranges::all_of(matrix.elements, [](float weight) { return std::isfinite(weight); }))
      throw_decline("its weights are too large");

    const auto zero_point_at = [&](int64_t column, int64_t block) {
      return -static_cast<int>(grids_at(block * layout_.block, column).least[column % kStripColumns]);
    };
    const auto code_at = [&](int64_t column, int64_t row) {
      const float steps = grids_at(row, column).round(matrix.row(row)[column], column % kStripColumns);
      return static_cast<int>(steps) + zero_point_at(column, row / layout_.block);
    };
    BlockLayout part = layout_;
    part.n = std::min(matrix.columns, layout_.n - first);
    const auto part_of = [&](std::span<std::byte> all) {
      const size_t stride = all.size() / layout_.n;
      return all.subspan(first * stride, part.n * stride);
    };
    pack_codes(part, layout_.k, code_at, part_of(codes_));
    pack_codes(part, layout_.blocks(), zero_point_at, part_of(zero_points_));
    for (int64_t column = 0; column < part.n; ++column) {
      for (int64_t block = 0; block < layout_.blocks(); ++block) {
        scales_[(first + column) * layout_.blocks() + block] =
            grids_at(block * layout_.block, column).step[column % kStripColumns];
      }
    }
  }

  BlockedWeights result() const {
    return {
        layout_, Tensor(DType::kU8, shape_of_codes(layout_), Bytes::copy_of(codes_.data(), codes_.size())),
        Tensor::of_doubles(DType::kF32, {layout_.n, layout_.blocks()}, scales_),
        Tensor(DType::kU8, shape_of_zero_points(layout_), Bytes::copy_of(zero_points_.data(), zero_points_.size()))};
  }

 private:
  BlockLayout layout_;
  std::vector<std::byte> codes_;
  std::vector<std::byte> zero_points_;
  std::vector<double> scales_;
};

}  // namespace

BlockedWeights round_to_blocks(const Tensor& weights, int64_t bits, const std::vector<Tensor>& inputs,
                               const MatrixProducts& products) {
  const BlockLayout layout{bits, kChannelsInABlock, weights.shape()[0], weights.shape()[1]};
  const int64_t padded_k = rounded_up(layout.k, Compensation::kStep);
  const Compensation compensation = compensation_from(inputs, padded_k, products);
  const Bytes floats = weights.bytes();
  BlockRounder rounder(layout);
  for (int64_t first = 0; first < layout.n; first += kColumnsAtOnce) {
    const int64_t count = std::min(kColumnsAtOnce, layout.n - first);
    Matrix matrix(padded_k, rounded_up(count, kStripColumns));
    for (int64_t row = 0; row < layout.k; ++row)
      std::memcpy(matrix.row(row), floats.data() + (row * layout.n + first) * sizeof(float), count * sizeof(float));
    rounder.round(matrix, first, compensation);
  }
  return rounder.result();
}

}  // namespace cleave::contrib

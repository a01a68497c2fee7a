#include "verify/rows.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cleave {
namespace {

class Columns {
 public:
  Columns(const Tensor& expected, const Tensor& actual, int64_t rows, double tolerance)
      : expected_(expected.to_doubles()), actual_(actual.to_doubles()), width_(expected.count() / rows) {
    if (!is_float(expected.dtype())) return;
    for (const double value : expected_) {
      if (std::isfinite(value)) margin_ = std::max(margin_, tolerance * std::fabs(value));
    }
  }

  bool agree(int64_t expected_row, int64_t actual_row) const {
    for (int64_t column = 0; column < width_; ++column) {
      const double want = expected_[expected_row * width_ + column];
      const double got = actual_[actual_row * width_ + column];
      const bool is_close = want == got || std::fabs(want - got) <= margin_ || (std::isnan(want) && std::isnan(got));
      if (!is_close) return false;
    }
    return true;
  }

 private:
  std::vector<double> expected_;
  std::vector<double> actual_;
  int64_t width_;
  double margin_ = 0;
};

Tensor with_rows_from(const Tensor& tensor, const Ints& order) {
  const Bytes bytes = tensor.bytes();
  const size_t row_bytes = bytes.size() / order.size();
  const auto fill = [&](std::span<std::byte> out) {
    for (size_t row = 0; row < order.size(); ++row)
      std::copy_n(bytes.data() + order[row] * row_bytes, row_bytes, out.data() + row * row_bytes);
  };
  return {tensor.dtype(), tensor.shape(), Bytes::make(bytes.size(), fill)};
}

}  // namespace

std::optional<std::vector<Tensor>> with_rows_matched(const std::vector<Tensor>& expected,
                                                     const std::vector<Tensor>& actual, int64_t axis,
                                                     const std::vector<double>& tolerances) {
  const Ints& shape = expected.front().shape();
  const int64_t rows = product(std::span(shape).first(axis + 1));
  if (rows == 0) return std::nullopt;
  std::vector<Columns> columns;
  for (size_t i = 0; i < expected.size(); ++i) columns.emplace_back(expected[i], actual[i], rows, tolerances[i]);

  Ints order = iota(0, rows);
  for (int64_t row = 0; row < rows; ++row) {
    const auto is_partner = [&](int64_t other) {
      return std::ranges::all_of(columns, [&](const Columns& part) { return part.agree(row, other); });
    };
    // Rows move only within one entry of the batch.
    const auto end = order.begin() + (row / shape[axis] + 1) * shape[axis];
    const auto partner = std::find_if(order.begin() + row, end, is_partner);
    if (partner == end) return std::nullopt;
    std::iter_swap(order.begin() + row, partner);
  }
  std::vector<Tensor> matched;
  for (const Tensor& tensor : actual) matched.push_back(with_rows_from(tensor, order));
  return matched;
}

}  // namespace cleave

#include "targets/cpu/packing.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <limits>

#include "abi/parts.h"
#include "base/error.h"

namespace cleave {
namespace {

// Where each weight lies in its source, in elements.
struct SourceLayout {
  int64_t first_column = 0;
  int64_t groups = 1;
  // Of each group.
  int64_t columns = 0;
  int64_t column_stride = 0;
  // From a column to the one 16 further on.
  int64_t panel_stride = 0;
  int64_t k = 0;
  int64_t k_stride = 0;
  // Taps are adjacent.
  int64_t taps = 1;
};

// Intel's CPUs take a hundred times as long over a product with a denormal.
float flushed(float weight) { return std::abs(weight) < std::numeric_limits<float>::min() ? 0 : weight; }

int64_t panels_in_a_group(const SourceLayout& layout) { return (layout.columns + abi::kPanel - 1) / abi::kPanel; }

void fill_panel(const std::byte* source, const SourceLayout& layout, int64_t panel, std::byte* out) {
  const int64_t group = panel / panels_in_a_group(layout);
  const int64_t first_in_group = panel % panels_in_a_group(layout) * abi::kPanel;
  const int64_t width = std::min(abi::kPanel, layout.columns - first_in_group);
  std::array<int64_t, abi::kPanel> starts{};
  for (int64_t lane = 0; lane < width; ++lane) {
    const int64_t column = layout.first_column + group * layout.columns + first_in_group + lane;
    starts[lane] = column / abi::kPanel * layout.panel_stride + column % abi::kPanel * layout.column_stride;
  }
  std::array<float, abi::kPanel> line{};
  for (int64_t tap = 0; tap < layout.taps; ++tap) {
    for (int64_t row = 0; row < layout.k; ++row, out += sizeof(line)) {
      const std::byte* first = source + (tap + row * layout.k_stride) * sizeof(float);
      for (int64_t lane = 0; lane < width; ++lane)
        std::memcpy(&line[lane], first + starts[lane] * sizeof(float), sizeof(float));
      for (float& weight : line) weight = flushed(weight);
      std::memcpy(out, line.data(), sizeof(line));
    }
  }
}

Tensor packed(const Tensor& source, const SourceLayout& layout, const Ints& taps) {
  const int64_t panels = layout.groups * panels_in_a_group(layout);
  Ints shape{panels};
  for (const int64_t size : taps) shape.push_back(size);
  shape.push_back(layout.k);
  shape.push_back(abi::kPanel);
  const std::string name = format("pack {} {} {} {} {}", layout.first_column, layout.columns, layout.column_stride,
                                  layout.panel_stride, layout.k_stride);
  return Tensor::recipe(name, DType::kF32, shape, {source}, [=](auto sources, auto out) {
    const Bytes bytes = sources[0].bytes();
    for (int64_t panel = 0; panel < panels; ++panel) {
      fill_panel(bytes.data(), layout, panel, out.data() + panel * (out.size() / panels));
    }
  });
}

}  // namespace

Tensor without_denormals(const Tensor& weights) {
  return Tensor::recipe("flush", DType::kF32, weights.shape(), {weights}, [](auto sources, auto out) {
    const Bytes bytes = sources[0].bytes();
    for (size_t at = 0; at < out.size(); at += sizeof(float)) {
      float weight = 0;
      std::memcpy(&weight, bytes.data() + at, sizeof(float));
      weight = flushed(weight);
      std::memcpy(out.data() + at, &weight, sizeof(float));
    }
  });
}

Tensor packed_matrix(const Tensor& matrix, bool is_transposed) {
  if (is_transposed) return packed_filters(matrix);
  const int64_t columns = matrix.shape()[1];
  const SourceLayout layout{
      .columns = columns, .column_stride = 1, .panel_stride = abi::kPanel, .k = matrix.shape()[0], .k_stride = columns};
  return packed(matrix, layout, {});
}

Tensor packed_columns(const Tensor& packed_source, int64_t begin, int64_t end) {
  Ints shape = packed_source.shape();
  const int64_t k = product(Ints(shape.begin() + 1, shape.end() - 1));
  const SourceLayout layout{.first_column = begin,
                            .columns = end - begin,
                            .column_stride = 1,
                            .panel_stride = k * abi::kPanel,
                            .k = k,
                            .k_stride = abi::kPanel};
  shape.front() = panels_in_a_group(layout);
  return packed(packed_source, layout, {}).reshaped(shape);
}

Tensor packed_filters(const Tensor& filters, int64_t groups) {
  const Ints taps(filters.shape().begin() + 2, filters.shape().end());
  const int64_t filter_size = filters.shape()[1] * product(taps);
  const SourceLayout layout{.groups = groups,
                            .columns = filters.shape()[0] / groups,
                            .column_stride = filter_size,
                            .panel_stride = abi::kPanel * filter_size,
                            .k = filters.shape()[1],
                            .k_stride = product(taps),
                            .taps = product(taps)};
  return packed(filters, layout, taps);
}

}  // namespace cleave

#include "targets/cpu/int4_layers.h"

#include <cmath>
#include <limits>

#include "operators/linear_int4/linear_int4.h"
#include "quantise/compensation.h"
#include "targets/cpu/int8_layers.h"
#include "tensor/elements.h"

namespace cleave {
namespace {

using abi::kPanel;
constexpr int64_t kBlock = abi::kCodeBlock;

constexpr float kLargestStep = 15;
constexpr float kLargestCode = 15;
// So many rows, or columns, are worked on at a time.
constexpr int64_t kBatch = 1024;

// Input rows from `first` on as the columns of a panel, after all that the kernel does to them before it rounds.
Panel rotated_inputs(const RotatedLayer& layer, const Tensor& inputs, int64_t first, const std::vector<double>& centre,
                     const std::vector<double>& smoothing) {
  const Geometry& geometry = layer.geometry;
  const Bytes bytes = inputs.bytes();
  Panel panel(geometry.padded_k);
  for (int64_t lane = 0; lane < std::min(kPanel, inputs.shape()[0] - first); ++lane) {
    for (int64_t i = 0; i < geometry.k; ++i) {
      const auto x = load_element<float>(bytes.data(), (first + lane) * geometry.k + i);
      panel[i][lane] = static_cast<float>((x - centre[i]) * smoothing[i]);
    }
  }
  rotate(panel, geometry);
  return panel;
}

void add_outer_products(const std::vector<Panel>& panels, const MatrixProducts& products, Matrix& gram) {
  Matrix by_channel(gram.rows, std::ssize(panels) * kPanel);
  Matrix by_row(by_channel.columns, gram.rows);
  for (int64_t index = 0; index < std::ssize(panels); ++index) {
    for (int64_t i = 0; i < gram.rows; ++i) {
      by_channel.set_line(i, index * kPanel, panels[index][i]);
      for (int64_t lane = 0; lane < kPanel; ++lane) by_row.row(index * kPanel + lane)[i] = panels[index][i][lane];
    }
  }
  products.add(1, by_channel.view(), by_row.view(), gram);
}

Compensation compensation_for(const RotatedLayer& layer, const std::vector<Tensor>& inputs,
                              const MatrixProducts& products) {
  if (inputs.empty()) return {};
  const std::vector<double> centre = layer.centre().to_doubles();
  const std::vector<double> smoothing = layer.smoothing().to_doubles();
  Matrix gram(layer.geometry.padded_k, layer.geometry.padded_k);
  std::vector<Panel> batch;
  int64_t rows = 0;
  for (const Tensor& matrix : inputs) {
    rows += matrix.shape()[0];
    for (int64_t first = 0; first < matrix.shape()[0]; first += kPanel) {
      batch.push_back(rotated_inputs(layer, matrix, first, centre, smoothing));
      if (std::ssize(batch) * kPanel < kBatch) continue;
      add_outer_products(batch, products, gram);
      batch.clear();
    }
  }
  add_outer_products(batch, products, gram);
  return {std::move(gram), rows, products};
}

// Divides each column by its scale, which it returns. The largest weight then nearly needs the largest step.
Line scale_columns(Panel& panel) {
  // Compensating makes the weights a little larger.
  constexpr float kLargestWeight = 8 * kLargestStep / 1.05F;
  Line scales;
  scales.fill(abi::int8::kLeastMagnitude);
  for (const Line& line : panel) {
    for (int64_t lane = 0; lane < kPanel; ++lane) scales[lane] = std::max(scales[lane], std::abs(line[lane]));
  }
  for (float& scale : scales) scale /= kLargestWeight;
  for (Line& line : panel) {
    for (int64_t lane = 0; lane < kPanel; ++lane) line[lane] /= scales[lane];
  }
  return scales;
}

// Tries the steps near the one that fits each column's largest weight, with both zero points in the middle.
Grids best_grids(std::span<const Line> block) {
  Line largest{};
  for (const Line& line : block) {
    for (int64_t lane = 0; lane < kPanel; ++lane) largest[lane] = std::max(largest[lane], std::abs(line[lane]));
  }
  Grids best{};
  Line least_costs;
  least_costs.fill(std::numeric_limits<float>::infinity());
  for (const float zero_point : {7.0F, 8.0F}) {
    for (const float offset : {-2.0F, -1.0F, 0.0F, 1.0F, 2.0F}) {
      Grids grids{};
      grids.least.fill(-zero_point);
      grids.greatest.fill(kLargestCode - zero_point);
      for (int64_t lane = 0; lane < kPanel; ++lane)
        grids.step[lane] = std::clamp(std::round(largest[lane] / 8) + offset, 1.0F, kLargestStep);
      Line costs{};
      for (const Line& line : block) {
        for (int64_t lane = 0; lane < kPanel; ++lane) {
          const float error = grids.round(line[lane], lane) * grids.step[lane] - line[lane];
          costs[lane] += error * error;
        }
      }
      for (int64_t lane = 0; lane < kPanel; ++lane) {
        if (costs[lane] >= least_costs[lane]) continue;
        least_costs[lane] = costs[lane];
        best.step[lane] = grids.step[lane];
        best.least[lane] = grids.least[lane];
        best.greatest[lane] = grids.greatest[lane];
      }
    }
  }
  return best;
}

// One matrix, which is rounded some panels at a time.
class Rounder {
 public:
  Rounder(const RotatedLayer& layer, const Bytes& floats, const Compensation& compensation)
      : geometry_(layer.geometry),
        floats_(floats),
        smoothing_(layer.smoothing().to_doubles()),
        compensation_(compensation),
        blocks_per_panel_(geometry_.padded_k / kBlock) {}

  void store(bool is_gate, StoredWeights& weights) {
    for (int64_t first = 0; first < geometry_.panels; first += kBatch / kPanel)
      round_panels(first, std::min(kBatch / kPanel, geometry_.panels - first));
    const abi::Int4Weights& ports = is_gate ? abi::int4::kGate : abi::int4::kWeights;
    const auto set = [&](size_t place, const Ints& shape, const std::vector<uint8_t>& bytes) {
      weights.constants.emplace(place, Tensor(DType::kU8, shape, Bytes::copy_of(bytes.data(), bytes.size())));
    };
    set(ports.values, {geometry_.panels, geometry_.padded_k / 8, kPanel, 4}, codes_);
    set(ports.blocks, {geometry_.panels, blocks_per_panel_, kPanel}, blocks_);
    columns_.store(is_gate, weights);
  }

 private:
  void round_panels(int64_t first, int64_t count) {
    Matrix matrix(geometry_.padded_k, count * kPanel);
    std::vector<Line> scales;
    for (int64_t index = 0; index < count; ++index) {
      Panel panel = rotated_panel(floats_, first + index, smoothing_, geometry_);
      scales.push_back(scale_columns(panel));
      for (int64_t row = 0; row < matrix.rows; ++row) matrix.set_line(row, index * kPanel, panel[row]);
    }
    std::vector<Grids> grids(count * blocks_per_panel_);
    compensation_.round(matrix, kBlock, [&](int64_t row, int64_t column, std::span<const Line> wanted) {
      return grids[column / kPanel * blocks_per_panel_ + row / kBlock] = best_grids(wanted);
    });
    Panel integers(matrix.rows);
    for (int64_t index = 0; index < count; ++index) {
      for (int64_t row = 0; row < matrix.rows; ++row) integers[row] = matrix.line(row, index * kPanel);
      columns_.add(integers, scales[index]);
      for (int64_t block = 0; block < blocks_per_panel_; ++block)
        add_block(std::span(integers).subspan(block * kBlock, kBlock), grids[index * blocks_per_panel_ + block]);
    }
  }

  void add_block(std::span<const Line> integers, const Grids& grids) {
    const auto byte_of = [](float low, float high) { return static_cast<uint8_t>(low + 16 * high); };
    for (int64_t lane = 0; lane < kPanel; ++lane) blocks_.push_back(byte_of(grids.step[lane], -grids.least[lane]));
    for (int64_t first = 0; first < kBlock; first += 8) {
      for (int64_t lane = 0; lane < kPanel; ++lane) {
        const auto code_of = [&](int64_t row) { return integers[row][lane] / grids.step[lane] - grids.least[lane]; };
        for (int64_t row = first; row < first + 4; ++row) codes_.push_back(byte_of(code_of(row), code_of(row + 4)));
      }
    }
  }

  const Geometry& geometry_;
  const Bytes& floats_;
  std::vector<double> smoothing_;
  const Compensation& compensation_;
  int64_t blocks_per_panel_;
  ColumnFacts columns_;
  std::vector<uint8_t> codes_;
  std::vector<uint8_t> blocks_;
};

}  // namespace

StoredWeights int4_weights(const RotatedLayer& layer, const std::vector<Tensor>& inputs,
                           const MatrixProducts& products) {
  StoredWeights weights = layer.shared;
  weights.bits = 4;
  const Compensation compensation = compensation_for(layer, inputs, products);
  for (const auto& [is_gate, packed, bytes] : layer.operands)
    Rounder(layer, bytes, compensation).store(is_gate, weights);
  return weights;
}

}  // namespace cleave

// Rewrites a float graph as QDQ, with each node in the number format that was chosen for it.
#pragma once

#include "targets/htp/qdq/activations.h"
#include "targets/htp/qdq/weights.h"

namespace cleave::htp {

// From the cheapest on.
enum class NumberFormat : uint8_t {
  // 16-bit activations, and 8-bit weights if it is a layer.
  kNarrow,
  // A layer with 16-bit weights.
  kWide,
  kHalf,
  // It stays as it is, and the HTP computes it in fp16 all the same.
  kUnchanged,
  // It stays in float32, and goes to another device.
  kElsewhere,
};
// One for each node of the float graph, in its order.
using NumberFormats = std::vector<NumberFormat>;

// For each node of a quantised graph, the place of the float node that it serves.
using Owners = std::unordered_map<const Node*, size_t>;

// All that calibrating has found out about a float graph.
struct Calibrated {
  std::vector<const Node*> nodes;
  Activations activations;
  // Of the layers that can have 8 bits.
  std::unordered_map<const Node*, Weights> narrow;
};

// `model` must be the calibrated one, or an unchanged copy of it.
Owners write_qdq(Model& model, const Calibrated& calibrated, const NumberFormats& formats);

// For a measurement: what `node` computes from these operands with 16-bit weights, and all its tensors rounded.
Value* add_wide_form(Builder& builder, const Calibrated& calibrated, const Node& node, const Values& operands);

}  // namespace cleave::htp

// The forms that each layer of a float32 graph can take under `--precision int8` or `int4`.
#pragma once

#include <deque>

#include "cleave/compile.h"
#include "quantise/calibration.h"
#include "targets/stage.h"

namespace cleave {

struct LayerForm {
  // Null for what the 16-bit rules make of the layer.
  Experiment::Form add;
  int bits = 16;
};

struct PlannedLayer {
  const Node* node;
  // The error decides between the two, unless the first is null.
  LayerForm narrow;
  LayerForm wide;
  // Whether it stays in float32 rather than 16 bits.
  bool needs_floats = false;
  // For a tied table of embeddings: the layer whose weights it reads, and whose form it follows.
  const PlannedLayer* head = nullptr;
  // The cycles that the narrow form saves.
  double gain = 0;
  LayerPrecision report;
};

struct LayerPlan {
  // Null for a node that is no layer.
  PlannedLayer* find(const Node& node) const { return by_node.contains(&node) ? by_node.at(&node) : nullptr; }

  // In the graph's order.
  std::deque<PlannedLayer> layers;
  std::unordered_map<const Node*, PlannedLayer*> by_node;
  // Those of one run.
  double multiply_adds = 0;
};

// Lists the layers, calibrates them, and makes their forms, one layer at a time. `bits` is 8 or 4. The result is empty
// if there are no samples.
std::optional<Calibration> plan_layers(const Model& model, int bits, const PipelineOptions& options, LayerPlan& plan);

}  // namespace cleave

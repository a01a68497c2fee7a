#include "ops/expr/recurrent.h"

#include "base/error.h"
#include "ops/expr/tensors.h"

namespace cleave {
namespace {

// For each of ONNX's gates, its place among cuDNN's.
Ints onnx_gate_order(RecurrentCell cell) {
  if (cell == RecurrentCell::kLstm) return {0, 3, 1, 2};
  return cell == RecurrentCell::kGru ? Ints{1, 0, 2} : Ints{0};
}

// One of the weights of each direction, stacked, with the gates in ONNX's order.
Expr stacked(RecurrentCell cell, const RecurrentLayer& layer, Expr RecurrentWeights::* part) {
  Exprs directions;
  for (const RecurrentWeights& weights : layer) {
    const Exprs gates = split_evenly(weights.*part, 0, gate_count(cell));
    directions.push_back(concat(pick(gates, onnx_gate_order(cell)), 0));
  }
  return stack(directions, 0);
}

// The sequence, as [time, directions, batch, hidden], and then the last states.
Exprs add_layer(RecurrentCell cell, Expr x, const RecurrentLayer& layer, const Exprs& states, Expr lengths) {
  const auto hidden = layer.front().state->dim(1).constant();
  if (!hidden) fail("its weights are {}, expected fixed sizes", layer.front().state->type());
  const auto weights = [&](Expr RecurrentWeights::* part) { return stacked(cell, layer, part); };
  ExprLikes inputs{x, weights(&RecurrentWeights::input), weights(&RecurrentWeights::state), nullptr, lengths};
  if (layer.front().input_bias != nullptr) {
    inputs[3] = concat({weights(&RecurrentWeights::input_bias), weights(&RecurrentWeights::state_bias)}, 1);
  }
  inputs.insert(inputs.end(), states.begin(), states.end());

  Attributes attributes{{attr::kHiddenSize, *hidden}};
  if (layer.size() == 2) attributes.set({attr::kDirection, "bidirectional"});
  if (cell == RecurrentCell::kGru) attributes.set({attr::kLinearBeforeReset, true});
  const OpDef& op = cell == RecurrentCell::kLstm ? op::LSTM : cell == RecurrentCell::kGru ? op::GRU : op::RNN;
  if (&op == &op::RNN) {
    const char* activation = cell == RecurrentCell::kTanh ? "Tanh" : "Relu";
    attributes.set({attr::kActivations, std::vector<std::string>(layer.size(), activation)});
  }
  return emit_all(x.builder(), op, inputs, attributes, 1 + states.size());
}

}  // namespace

int64_t gate_count(RecurrentCell cell) { return std::ssize(onnx_gate_order(cell)); }

int64_t state_count(RecurrentCell cell) { return cell == RecurrentCell::kLstm ? 2 : 1; }

RecurrentResult recurrent_layers(RecurrentCell cell, Expr x, const std::vector<RecurrentLayer>& layers,
                                 const Exprs& initial_states, Expr lengths) {
  if (std::ssize(initial_states) != state_count(cell)) {
    fail("it has {} initial states, expected {}", initial_states.size(), state_count(cell));
  }
  if (lengths != nullptr) lengths = lengths.to(DType::kI32);
  std::vector<Exprs> last_states(initial_states.size());
  int64_t first = 0;
  for (const RecurrentLayer& layer : layers) {
    const auto directions = std::ssize(layer);
    Exprs states;
    for (const Expr state : initial_states) states.push_back(slice(state, 0, first, first + directions));
    first += directions;

    const Exprs results = add_layer(cell, x, layer, states, lengths);
    const int64_t width = directions * layer.front().state->dim(1).value();
    x = apply(op::Reshape, transpose(results.front(), {0, 2, 1, 3}), Ints{0, 0, width});
    for (size_t i = 0; i < last_states.size(); ++i) last_states[i].push_back(results[i + 1]);
  }
  RecurrentResult result{x};
  for (const Exprs& by_layer : last_states) result.states.push_back(concat(by_layer, 0));
  return result;
}

}  // namespace cleave

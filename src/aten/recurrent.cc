// LSTM, GRU and plain recurrent layers and cells.
#include "aten/families.h"

namespace cleave::aten {
namespace {

struct Cell {
  std::string_view op;
  // For each of ONNX's gates, its place among PyTorch's.
  Ints gate_order;
  // For RNN.
  std::string activation;
};

const Cell kLstm{"LSTM", {0, 3, 1, 2}};
const Cell kGru{"GRU", {1, 0, 2}};
const Cell kTanhCell{"RNN", {0}, "Tanh"};
const Cell kReluCell{"RNN", {0}, "Relu"};

Expr with_onnx_gates(const Cell& cell, Expr gates) {
  const Expr hidden = floor_divide(gates.size(0), std::ssize(cell.gate_order));
  return concat(pick(split(gates, 0, Exprs(cell.gate_order.size(), hidden)), cell.gate_order), 0);
}

// `weights` has, for each direction, the input and hidden matrices and then their biases, if any. Returns the sequence,
// [time, direction, batch, hidden], and the last states.
Exprs run_layer(const Cell& cell, Expr x, const std::vector<Exprs>& weights, const Exprs& states) {
  const auto stacked = [&](size_t index) {
    Exprs directions;
    for (const Exprs& direction : weights) directions.push_back(with_onnx_gates(cell, direction[index]));
    return stack(directions, 0);
  };
  const Expr bias = weights.front().size() > 2 ? concat({stacked(2), stacked(3)}, 1) : Expr();
  Attributes attributes{{attr::kHiddenSize, weights.front()[1].fixed_size(1)}};
  if (weights.size() == 2) attributes.set({attr::kDirection, "bidirectional"});
  if (&cell == &kGru) attributes.set({attr::kLinearBeforeReset, true});
  if (!cell.activation.empty()) {
    attributes.set({attr::kActivations, std::vector<std::string>(weights.size(), cell.activation)});
  }
  const Exprs inputs = Exprs{x, stacked(0), stacked(1), bias, Expr()} + states;
  return emit_all(standard_op(cell.op), inputs, attributes, 1 + states.size());
}

Exprs run_layers(const Cell& cell, const Call& c) {
  if (c.flag("train") && c.real("dropout") != 0) fail("it has dropout; call the model's eval() before exporting it");
  const Exprs parameters = c.tensors("params");
  const Exprs initial = c.tensors("hx");
  const int64_t directions = c.flag("bidirectional") ? 2 : 1;
  const int64_t each = c.flag("has_biases") ? 4 : 2;
  if (std::ssize(parameters) != product(Ints{c.integer("num_layers"), directions, each})) {
    fail("projections of the hidden state are not supported");
  }
  Expr x = c.flag("batch_first") ? transpose(c.self(), 0, 1) : c.self();
  std::vector<Exprs> finals(initial.size());
  auto next = parameters.begin();
  for (int64_t layer = 0; layer < c.integer("num_layers"); ++layer) {
    std::vector<Exprs> weights;
    for (int64_t i = 0; i < directions; ++i, next += each) weights.emplace_back(next, next + each);
    Exprs states;
    for (const Expr state : initial) states.push_back(slice(state, 0, layer * directions, (layer + 1) * directions));
    const Exprs results = run_layer(cell, x, weights, states);
    x = flatten(transpose(results.front(), 1, 2), 2, 3);
    for (size_t i = 0; i < finals.size(); ++i) finals[i].push_back(results[i + 1]);
  }
  Exprs results{c.flag("batch_first") ? transpose(x, 0, 1) : x};
  for (const Exprs& layers : finals) results.push_back(concat(layers, 0));
  return results;
}

Exprs run_cell(const Cell& cell, const Call& c) {
  Exprs weights{c["w_ih"], c["w_hh"]};
  if (c.has("b_ih")) weights = weights + Exprs{c["b_ih"], c["b_hh"]};
  Exprs states;
  for (const Expr state : c.tensors("hx")) states.push_back(unsqueeze(state, 0));
  const Exprs results = run_layer(cell, unsqueeze(c.self(), 0), {weights}, states);
  for (size_t i = 0; i < states.size(); ++i) states[i] = squeeze(results[i + 1], {0});
  return states;
}

}  // namespace

#define LAYERS ".input(self, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)"
#define CELL "_cell(self, hx, w_ih, w_hh, b_ih?, b_hh?)"

Lowerings recurrent_lowerings() {
  return {
      {"lstm" LAYERS, [](const Call& c) { return run_layers(kLstm, c); }},
      {"gru" LAYERS, [](const Call& c) { return run_layers(kGru, c); }},
      {"rnn_tanh" LAYERS, [](const Call& c) { return run_layers(kTanhCell, c); }},
      {"rnn_relu" LAYERS, [](const Call& c) { return run_layers(kReluCell, c); }},
      {"lstm" CELL, [](const Call& c) { return run_cell(kLstm, c); }},
      {"gru" CELL, [](const Call& c) { return run_cell(kGru, c); }},
      {"rnn_tanh" CELL, [](const Call& c) { return run_cell(kTanhCell, c); }},
      {"rnn_relu" CELL, [](const Call& c) { return run_cell(kReluCell, c); }},
  };
}

}  // namespace cleave::aten

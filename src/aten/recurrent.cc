// LSTM, GRU and plain recurrent layers and cells.
#include "ops/expr/recurrent.h"

#include "aten/families.h"

namespace cleave::aten {
namespace {

cleave::Expr widened(Expr x) { return x.to(working_type(op::LSTM, x.dtype())).plain(); }

// `parameters` has, for each direction of each layer, the input and hidden matrices and then their biases, if any.
// Returns the sequence, and then the last states.
Exprs run(RecurrentCell cell, Expr x, const Exprs& parameters, const Exprs& states, size_t directions,
          bool has_biases) {
  std::vector<RecurrentLayer> layers;
  for (auto next = parameters.begin(); next != parameters.end(); next += has_biases ? 4 : 2) {
    if (layers.empty() || layers.back().size() == directions) layers.emplace_back();
    layers.back().push_back({widened(next[0]), widened(next[1]), has_biases ? widened(next[2]) : nullptr,
                             has_biases ? widened(next[3]) : nullptr});
  }
  cleave::Exprs initial;
  for (const Expr state : states) initial.push_back(widened(state));
  const RecurrentResult result = recurrent_layers(cell, widened(x), layers, initial);
  Exprs outputs{Expr(result.sequence).to(x.dtype())};
  for (const Expr state : result.states) outputs.push_back(state.to(x.dtype()));
  return outputs;
}

template <RecurrentCell kCell>
Exprs run_layers(const Call& c) {
  if (c.flag("train") && c.real("dropout") != 0) fail("it has dropout; call the model's eval() before exporting it");
  const Exprs parameters = c.tensors("params");
  const int64_t directions = c.flag("bidirectional") ? 2 : 1;
  if (std::ssize(parameters) != product(Ints{c.integer("num_layers"), directions, c.flag("has_biases") ? 4 : 2})) {
    fail("projections of the hidden state are not supported");
  }
  const auto swap_batch = [&](Expr x) { return c.flag("batch_first") ? transpose(x, 0, 1) : x; };
  Exprs results = run(kCell, swap_batch(c.self()), parameters, c.tensors("hx"), directions, c.flag("has_biases"));
  results.front() = swap_batch(results.front());
  return results;
}

template <RecurrentCell kCell>
Exprs run_cell(const Call& c) {
  Exprs parameters{c["w_ih"], c["w_hh"]};
  if (c.has("b_ih")) parameters = parameters + Exprs{c["b_ih"], c["b_hh"]};
  Exprs states;
  for (const Expr state : c.tensors("hx")) states.push_back(unsqueeze(state, 0));
  const Exprs results = run(kCell, unsqueeze(c.self(), 0), parameters, states, 1, c.has("b_ih"));
  for (size_t i = 0; i < states.size(); ++i) states[i] = squeeze(results[i + 1], {0});
  return states;
}

}  // namespace

#define LAYERS ".input(self, hx, params, has_biases, num_layers, dropout, train, bidirectional, batch_first)"
#define CELL "_cell(self, hx, w_ih, w_hh, b_ih?, b_hh?)"

Lowerings recurrent_lowerings() {
  return {
      {"lstm" LAYERS, run_layers<RecurrentCell::kLstm>},     {"gru" LAYERS, run_layers<RecurrentCell::kGru>},
      {"rnn_tanh" LAYERS, run_layers<RecurrentCell::kTanh>}, {"rnn_relu" LAYERS, run_layers<RecurrentCell::kRelu>},
      {"lstm" CELL, run_cell<RecurrentCell::kLstm>},         {"gru" CELL, run_cell<RecurrentCell::kGru>},
      {"rnn_tanh" CELL, run_cell<RecurrentCell::kTanh>},     {"rnn_relu" CELL, run_cell<RecurrentCell::kRelu>},
  };
}

}  // namespace cleave::aten

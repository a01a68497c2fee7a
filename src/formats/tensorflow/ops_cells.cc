// The fused recurrent cells of TensorFlow 1.
#include "formats/tensorflow/call.h"
#include "formats/tensorflow/control_flow.h"

namespace cleave::tensorflow_format {
namespace {

Value* sigmoid(Emitter& e, Value* x) { return e.add(op::Sigmoid, {x}); }

Value* dense(Emitter& e, Value* x, Value* hidden, Value* weights, Value* bias) {
  return e.plus(e.add(op::MatMul, {e.concat({x, hidden}, 1), weights}), bias);
}

// The outputs i, cs, f, o, ci, co and h. From `first` on, the node's inputs are the weights, three peepholes and the
// bias.
Values lstm_step(Emitter& e, const Call& c, size_t first, Value* x, Value* cell, Value* hidden) {
  const bool is_second_version = c.node.op == "BlockLSTMV2";
  Values gates = e.split_evenly(dense(e, x, hidden, c.input(first), c.input(first + 4)), 1, 4);
  if (is_second_version) std::swap(gates[1], gates[2]);
  const auto gate = [&](Value* sum, Value* state, size_t peephole) {
    return sigmoid(e, c.node.flag("use_peephole") ? e.plus(sum, e.times(state, c.input(first + peephole))) : sum);
  };
  Value* input = gate(gates[0], cell, 1);
  Value* candidate = e.add(op::Tanh, {gates[1]});
  Value* forget = gate(e.plus(gates[2], c.node.real("forget_bias", is_second_version ? 0 : 1)), cell, 2);
  Value* written = e.times(candidate, input);
  Value* state = e.plus(written, e.times(cell, forget));
  if (const float limit = c.node.real("cell_clip", is_second_version ? 0 : 3); limit > 0)
    state = e.clip(state, -limit, limit);
  Value* output = gate(gates[3], state, 3);
  Value* squashed = e.add(op::Tanh, {state});
  return {input, state, forget, output, candidate, squashed, e.times(squashed, output)};
}

Operands lstm_cell(Call& c) {
  const Values outputs = lstm_step(c, c, 3, c.input(0), c.input(1), c.input(2));
  return {outputs.begin(), outputs.end()};
}

// The cell over the first steps of a sequence. Each output has all the steps, with zeros for the rest.
Operands lstm_sequence(Call& c) {
  constexpr size_t kOutputs = 7;
  const List blank{.dtype = c.input(1)->dtype(), .count = c.size(c.input(1), 0)};
  Operands initial(kOutputs, blank);
  initial.insert(initial.end(), {c.scalar(DType::kI64, 0), c.input(2), c.input(3)});
  const Step has_more = [&](Graph& graph, const Operands& state) -> Operands {
    return {Emitter(graph, c.origin()).apply(op::Less, state[kOutputs].value, c.input(0))};
  };
  const Step step = [&](Graph& graph, const Operands& state) {
    Emitter e(graph, c.origin());
    Value* time = state[kOutputs].value;
    const Values outputs =
        lstm_step(e, c, 4, e.gather(c.input(1), 0, time), state[kOutputs + 1].value, state[kOutputs + 2].value);
    Operands next;
    for (size_t i = 0; i < kOutputs; ++i) next.emplace_back(with_item(e, *state[i].list, time, outputs[i]));
    next.insert(next.end(), {e.plus(time, 1), outputs[1], outputs.back()});
    return next;
  };
  Operands results = add_loop(c, initial, has_more, step);
  results.resize(kOutputs);
  for (Operand& result : results) result = result.list->stacked(c);
  return results;
}

Operands gru_cell(Call& c) {
  Value* hidden = c.input(1);
  const Values gates = c.split_evenly(sigmoid(c, dense(c, c.input(0), hidden, c.input(2), c.input(4))), 1, 2);
  Value* candidate = c.add(op::Tanh, {dense(c, c.input(0), c.times(hidden, gates[0]), c.input(3), c.input(5))});
  return {gates[0], gates[1], candidate, c.plus(c.times(gates[1], c.minus(hidden, candidate)), candidate)};
}

}  // namespace

void add_cell_meanings(Meanings& table) {
  table.add({{"LSTMBlockCell", lstm_cell}, {"BlockLSTM BlockLSTMV2", lstm_sequence}, {"GRUBlockCell", gru_cell}});
}

}  // namespace cleave::tensorflow_format

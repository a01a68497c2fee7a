// The fused recurrent cells of TensorFlow 1.
#include "formats/tensorflow/control_flow.h"
#include "formats/tensorflow/node_context.h"
#include "ops/expr/recurrent.h"

namespace cleave::tensorflow_format {
namespace {

// The outputs of an LSTM cell: i, cs, f, o, ci, co and h.
constexpr int kLstmOutputs = 7;
constexpr int kCellOutput = 1;
constexpr int kHiddenOutput = 6;

struct Lstm {
  // From `first` on, the node's inputs are the weights, three peepholes and the bias.
  Lstm(NodeContext& c, size_t first)
      : is_second_version(c.node.op == "BlockLSTMV2"),
        has_peepholes(c.node.flag("use_peephole")),
        forget_bias(c.node.real("forget_bias", is_second_version ? 0 : 1)),
        cell_limit(c.node.real("cell_clip", is_second_version ? 0 : 3)),
        weights(c.input(first)),
        peepholes{c.input(first + 1), c.input(first + 2), c.input(first + 3)},
        bias(c.input(first + 4)) {}

  // The last axis, split into the input, forget, candidate and output gates.
  Exprs gates_of(Expr joined) const {
    Exprs gates = split_evenly(joined, -1, 4);
    if (!is_second_version) std::swap(gates[1], gates[2]);
    return gates;
  }

  bool is_second_version;
  bool has_peepholes;
  float forget_bias;
  float cell_limit;
  Value* weights;
  Values peepholes;
  Value* bias;
};

Expr dense(Expr x, Expr hidden, Value* weights, Value* bias) { return matmul(concat({x, hidden}, 1), weights) + bias; }

Exprs lstm_step(const Lstm& lstm, Expr x, Expr cell, Expr hidden) {
  const Exprs gates = lstm.gates_of(dense(x, hidden, lstm.weights, lstm.bias));
  const auto gate = [&](Expr sum, Expr state, size_t peephole) {
    return sigmoid(lstm.has_peepholes ? sum + state * lstm.peepholes[peephole] : sum);
  };
  const Expr input = gate(gates[0], cell, 0);
  const Expr forget = gate(gates[1] + lstm.forget_bias, cell, 1);
  const Expr candidate = tanh(gates[2]);
  Expr state = candidate * input + cell * forget;
  if (lstm.cell_limit > 0) state = clip(state, -lstm.cell_limit, lstm.cell_limit);
  const Expr output = gate(gates[3], state, 2);
  const Expr squashed = tanh(state);
  return {input, state, forget, output, candidate, squashed, squashed * output};
}

Operands lstm_cell(NodeContext& c) {
  const Exprs outputs = lstm_step(Lstm(c, 3), c.input(0), c.input(1), c.input(2));
  return {outputs.begin(), outputs.end()};
}

// ONNX's LSTM gives no sequence but the hidden states, and cannot clip the cell. Runtimes have it only for float32, and
// OpenVINO's has no peepholes.
bool is_standard_layer(NodeContext& c, const Lstm& lstm) {
  const auto sizes = lstm.weights->has_rank(2) ? to_ints(lstm.weights->shape()) : std::nullopt;
  return c.sole_output == kHiddenOutput && lstm.cell_limit <= 0 && !lstm.has_peepholes &&
         lstm.weights->dtype() == DType::kF32 && sizes && sizes->back() > 0 && sizes->front() > sizes->back() / 4;
}

Expr standard_layer(NodeContext& c, const Lstm& lstm) {
  const int64_t hidden = lstm.weights->dim(1).value() / 4;
  const int64_t features = lstm.weights->dim(0).value() - hidden;
  const Exprs matrices = split(transpose(concat(lstm.gates_of({c, lstm.weights}), 1), {1, 0}), 1, {features, hidden});
  Exprs biases = lstm.gates_of({c, lstm.bias});
  biases[1] = biases[1] + lstm.forget_bias;
  const RecurrentWeights weights{matrices[0], matrices[1], concat(biases, 0),
                                 constant(c, Tensor::filled(DType::kF32, {4 * hidden}, 0))};

  const Expr x = c.input(1);
  const Expr steps = pack(c, {c.input(0)});
  const bool takes_all_steps = steps->type().contents == x.size(0)->type().contents && steps->type().contents;
  const Expr lengths = takes_all_steps ? nullptr : expand(steps, {x.size(1)});
  const Exprs states{unsqueeze(c.input(3), {0}), unsqueeze(c.input(2), {0})};
  return recurrent_layers(RecurrentCell::kLstm, x, {RecurrentLayer{weights}}, states, lengths).sequence;
}

Operands lstm_loop(NodeContext& c, const Lstm& lstm) {
  constexpr size_t kTime = kLstmOutputs;
  const List blank{.dtype = c.input(1)->dtype(), .count = c.input(1).size(0)};
  Operands initial(kLstmOutputs, blank);
  initial.insert(initial.end(), {scalar(c, DType::kI64, 0), c.input(2), c.input(3)});
  const Step has_more = [&](Graph& graph, const Operands& state) -> Operands {
    Emitter body(graph, c.origin());
    return {emit(body, op::Less, {state[kTime].value, c.input(0)})};
  };
  const Step step = [&](Graph& graph, const Operands& state) {
    Emitter body(graph, c.origin());
    const Expr time(body, state[kTime].value);
    const Expr x = gather({body, c.input(1)}, 0, time);
    const Exprs outputs = lstm_step(lstm, x, {body, state[kTime + 1].value}, {body, state[kTime + 2].value});
    Operands next;
    for (size_t i = 0; i < kLstmOutputs; ++i) next.emplace_back(with_item(*state[i].list, time, outputs[i]));
    next.insert(next.end(), {time + 1, outputs[kCellOutput], outputs[kHiddenOutput]});
    return next;
  };
  Operands results = add_loop(c, initial, has_more, step);
  results.resize(kLstmOutputs);
  for (Operand& result : results) result = result.list->stacked(c);
  return results;
}

// The cell over the first steps of a sequence. Each output has all the steps, with zeros for the rest.
Operands lstm_sequence(NodeContext& c) {
  const Lstm lstm(c, 4);
  if (!is_standard_layer(c, lstm)) return lstm_loop(c, lstm);
  Operands results(kLstmOutputs);
  results[kHiddenOutput] = standard_layer(c, lstm);
  return results;
}

Operands gru_cell(NodeContext& c) {
  const Expr hidden = c.input(1);
  const Exprs gates = split_evenly(sigmoid(dense(c.input(0), hidden, c.input(2), c.input(4))), 1, 2);
  const Expr candidate = tanh(dense(c.input(0), hidden * gates[0], c.input(3), c.input(5)));
  return {gates[0], gates[1], candidate, gates[1] * (hidden - candidate) + candidate};
}

}  // namespace

void add_cell_converters(Converters& table) {
  table.add({{"LSTMBlockCell", lstm_cell}, {"BlockLSTM BlockLSTMV2", lstm_sequence}, {"GRUBlockCell", gru_cell}});
}

}  // namespace cleave::tensorflow_format

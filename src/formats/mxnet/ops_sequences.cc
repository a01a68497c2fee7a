// The fused RNN, and operators on sequences of different lengths.
#include "formats/mxnet/node_context.h"
#include "ops/expr/recurrent.h"

namespace cleave::mxnet_format {
namespace {

RecurrentCell cell_of(const std::string& mode) {
  static const NameTable<RecurrentCell> cells{{"lstm", RecurrentCell::kLstm},
                                              {"gru", RecurrentCell::kGru},
                                              {"rnn_tanh", RecurrentCell::kTanh},
                                              {"rnn_relu", RecurrentCell::kRelu}};
  if (cells.find(mode) == nullptr) fail("its mode is \"{}\"", mode);
  return *cells.find(mode);
}

// One vector has all weights, layer by layer and direction by direction, and then all biases in the same order.
std::vector<RecurrentLayer> unpack_layers(Expr packed, RecurrentCell cell, int64_t count, int64_t directions,
                                          int64_t hidden) {
  const auto total = packed->dim(0).constant();
  if (!total || packed->rank() != 1) fail("its weights are {}, expected a vector", packed->type());
  // The weights tell the first layer's width, which the input's type may not.
  const int64_t all_rows = product(Ints{directions, gate_count(cell), hidden});
  const int64_t other_columns = count * (hidden + 2) + (count - 1) * directions * hidden;
  int64_t width = *total / all_rows - other_columns;
  if (*total % all_rows != 0 || width < 1) fail("{} weights do not fit its sizes", *total);

  const int64_t rows = gate_count(cell) * hidden;
  int64_t next_matrix = 0;
  int64_t next_bias = *total - 2 * count * all_rows;
  const auto take = [&](int64_t& offset, int64_t length) {
    offset += length;
    return slice(packed, 0, offset - length, offset);
  };
  const auto matrix = [&](int64_t columns) { return reshape(take(next_matrix, rows * columns), {rows, columns}); };
  std::vector<RecurrentLayer> layers(count);
  for (RecurrentLayer& layer : layers) {
    for (int64_t direction = 0; direction < directions; ++direction) {
      layer.push_back({matrix(width), matrix(hidden), take(next_bias, rows), take(next_bias, rows)});
    }
    width = directions * hidden;
  }
  return layers;
}

Exprs recurrence(NodeContext& c) {
  constexpr int64_t kMostLayers = 1024;
  const RecurrentCell cell = cell_of(c.node.text("mode"));
  const int64_t count = c.node.integer("num_layers");
  const int64_t hidden = c.node.integer("state_size");
  const int64_t directions = c.node.flag("bidirectional") ? 2 : 1;
  if (count < 1 || count > kMostLayers || hidden < 1 || hidden > INT32_MAX)
    fail("it has {} layers of {}", count, hidden);
  if (c.node.has("projection_size") || c.node.has("lstm_state_clip_max")) {
    fail("projections and clipped states are not supported");
  }
  const std::vector<RecurrentLayer> layers = unpack_layers(c.input(1), cell, count, directions, hidden);
  const Expr x = c.input(0);
  Exprs states;
  for (int64_t i = 0; i < state_count(cell); ++i)
    states.push_back(expand(c.input(2 + i), {count * directions, x.size(1), hidden}));
  const Expr lengths = c.node.flag("use_sequence_length") ? c.input(2 + states.size()) : nullptr;
  RecurrentResult result = recurrent_layers(cell, x, layers, states, lengths);
  result.states.insert(result.states.begin(), result.sequence);
  return result.states;
}

// Time is axis 0 or 1, and the batch is the other.
int64_t time_axis(const NodeContext& c) {
  if (c.axis("axis", 0) > 1) fail("its axis must be 0 or 1");
  return c.axis("axis", 0);
}

Exprs reverse_sequences(NodeContext& c) {
  if (!c.node.flag("use_sequence_length")) return {reverse(c.input(0), {0})};
  return {emit(c, standard_op("ReverseSequence"), {c.input(0), c.input(1).to(DType::kI64)},
               {{attr::kTimeAxis, 0}, {attr::kBatchAxis, 1}})};
}

Exprs mask_sequences(NodeContext& c) {
  const Expr x = c.input(0);
  if (!c.node.flag("use_sequence_length")) return {x};
  const int64_t time = time_axis(c);
  const Expr is_inside = unsqueeze(arange(c, x.size(time)), {1 - time}) < unsqueeze(c.input(1).to(DType::kI64), {time});
  return {where(unsqueeze(is_inside, iota(2, x->rank())), x, c.node.real("value", 0))};
}

Exprs last_steps(NodeContext& c) {
  const Expr x = c.input(0);
  const int64_t time = time_axis(c);
  if (!c.node.flag("use_sequence_length")) return {gather(x, time, -1)};
  Exprs coordinates(2, arange(c, x.size(1 - time)));
  coordinates[time] = c.input(1).to(DType::kI64) - 1;
  return {apply(op::GatherND, x, stack(coordinates, 1))};
}

}  // namespace

void add_sequence_converters(Converters& table) {
  table.add({
      {"RNN", recurrence},
      {"SequenceReverse", reverse_sequences},
      {"SequenceMask", mask_sequences},
      {"SequenceLast", last_steps},
  });
}

}  // namespace cleave::mxnet_format

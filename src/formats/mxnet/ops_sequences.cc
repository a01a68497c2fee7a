// The fused RNN, and operators on sequences of different lengths.
#include "formats/mxnet/call.h"

namespace cleave::mxnet_format {
namespace {

struct CellKind {
  std::string_view op;
  // MXNet's gates in ONNX's order.
  Ints gates;
  std::string activation;
};

const CellKind& cell_kind(const std::string& mode) {
  static const NameTable<CellKind> kinds{{"lstm", {"LSTM", {0, 3, 1, 2}}},
                                         {"gru", {"GRU", {1, 0, 2}}},
                                         {"rnn_tanh", {"RNN", {0}, "Tanh"}},
                                         {"rnn_relu", {"RNN", {0}, "Relu"}}};
  if (kinds.find(mode) == nullptr) fail("its mode is \"{}\"", mode);
  return *kinds.find(mode);
}

// One vector has all weights, layer by layer and direction by direction, and then all biases in the same order.
class Recurrence {
 public:
  explicit Recurrence(Call& call)
      : c_(call),
        kind_(cell_kind(call.node.text("mode"))),
        layers_(call.node.integer("num_layers")),
        hidden_(call.node.integer("state_size")),
        directions_(call.node.flag("bidirectional") ? 2 : 1) {
    constexpr int64_t kMostLayers = 1024;
    if (layers_ < 1 || layers_ > kMostLayers || hidden_ < 1) fail("it has {} layers of {}", layers_, hidden_);
    if (call.node.has("projection_size") || call.node.has("lstm_state_clip_max"))
      fail("projections and clipped states are not supported");
    const auto total = call.input(1)->dim(0).constant();
    if (!total || call.input(1)->rank() != 1) fail("its weights are {}, expected a vector", call.input(1)->type());
    // The weights tell the first layer's width, which the input's type may not.
    const int64_t rows = product(Ints{directions_, std::ssize(kind_.gates), hidden_});
    const int64_t other_columns = layers_ * (hidden_ + 2) + (layers_ - 1) * directions_ * hidden_;
    width_ = *total / rows - other_columns;
    if (*total % rows != 0 || width_ < 1) fail("{} weights do not fit its sizes", *total);
    next_bias_ = *total - 2 * layers_ * rows;
  }

  Values results() {
    Value* x = c_.input(0);
    std::vector<Values> states(kind_.op == "LSTM" ? 2 : 1);
    for (int64_t layer = 0; layer < layers_; ++layer) {
      const Node& node = add_layer(x, layer, states.size());
      x = c_.add(op::Reshape, {c_.transpose(node.output(0), {0, 2, 1, 3}), c_.ints({0, 0, directions_ * hidden_})});
      for (size_t i = 0; i < states.size(); ++i) states[i].push_back(node.output(i + 1));
      width_ = directions_ * hidden_;
    }
    Values outputs{x};
    for (const Values& by_layer : states) outputs.push_back(c_.concat(by_layer, 0));
    return outputs;
  }

 private:
  // The next block of the weights, as [gates * hidden, columns].
  Value* take(int64_t& offset, int64_t columns) {
    const int64_t gate_size = hidden_ * columns;
    Values gates;
    for (const int64_t gate : kind_.gates)
      gates.push_back(c_.slice(c_.input(1), 0, offset + gate * gate_size, offset + (gate + 1) * gate_size));
    offset += gate_size * std::ssize(gates);
    return c_.reshape(c_.concat(gates, 0), {-1, columns});
  }

  const Node& add_layer(Value* x, int64_t layer, size_t state_count) {
    Values input_weights;
    Values state_weights;
    Values biases;
    for (int64_t direction = 0; direction < directions_; ++direction) {
      input_weights.push_back(take(next_weight_, width_));
      state_weights.push_back(take(next_weight_, hidden_));
      for (int half = 0; half < 2; ++half) biases.push_back(take(next_bias_, 1));
    }
    Value* lengths = c_.node.flag("use_sequence_length") ? c_.cast(c_.input(2 + state_count), DType::kI32) : nullptr;
    Values inputs{x, c_.stack(input_weights, 0), c_.stack(state_weights, 0),
                  c_.reshape(c_.concat(biases, 0), {directions_, -1}), lengths};
    for (size_t i = 0; i < state_count; ++i) {
      Value* state = c_.slice(c_.input(2 + i), 0, layer * directions_, (layer + 1) * directions_);
      inputs.push_back(c_.add(op::Expand, {state, c_.list({directions_, c_.size(x, 1), hidden_})}));
    }
    Attributes attributes{{attr::kHiddenSize, hidden_},
                          {attr::kDirection, directions_ == 2 ? "bidirectional" : "forward"}};
    if (kind_.op == "GRU") attributes.set({attr::kLinearBeforeReset, true});
    if (kind_.op == "RNN")
      attributes.set({attr::kActivations, std::vector<std::string>(directions_, kind_.activation)});
    return c_.add_node({standard_op(kind_.op), inputs, attributes, 1 + state_count});
  }

  Call& c_;
  const CellKind& kind_;
  int64_t layers_;
  int64_t hidden_;
  int64_t directions_;
  int64_t width_ = 0;
  int64_t next_weight_ = 0;
  int64_t next_bias_ = 0;
};

// Time is axis 0 or 1, and the batch is the other.
int64_t time_axis(const Call& c) {
  if (c.axis("axis", 0) > 1) fail("its axis must be 0 or 1");
  return c.axis("axis", 0);
}

Values reverse_sequences(Call& c) {
  if (!c.node.flag("use_sequence_length")) return {c.reverse(c.input(0), {0})};
  return {c.add(standard_op("ReverseSequence"), {c.input(0), c.as_i64(c.input(1))},
                {{attr::kTimeAxis, 0}, {attr::kBatchAxis, 1}})};
}

Values mask_sequences(Call& c) {
  Value* x = c.input(0);
  if (!c.node.flag("use_sequence_length")) return {x};
  const int64_t time = time_axis(c);
  Value* is_inside =
      c.apply(op::Less, c.unsqueeze(c.range(c.size(x, time)), {1 - time}), c.unsqueeze(c.as_i64(c.input(1)), {time}));
  return {c.where(c.unsqueeze(is_inside, iota(2, x->rank())), x, c.node.real("value", 0))};
}

Values last_steps(Call& c) {
  Value* x = c.input(0);
  const int64_t time = time_axis(c);
  if (!c.node.flag("use_sequence_length")) return {c.take(x, time, -1)};
  Values coordinates(2, c.range(c.size(x, 1 - time)));
  coordinates[time] = c.minus(c.as_i64(c.input(1)), 1);
  return {c.add(op::GatherND, {x, c.stack(coordinates, 1)})};
}

}  // namespace

void add_sequence_meanings(Meanings& table) {
  table.add({
      {"RNN", [](Call& c) { return Recurrence(c).results(); }},
      {"SequenceReverse", reverse_sequences},
      {"SequenceMask", mask_sequences},
      {"SequenceLast", last_steps},
  });
}

}  // namespace cleave::mxnet_format

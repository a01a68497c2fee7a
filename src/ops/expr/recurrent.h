// Stacks of recurrent layers, as ONNX's LSTM, GRU and RNN.
#pragma once

#include "ops/expr/expr.h"

namespace cleave {

enum class RecurrentCell : uint8_t { kLstm, kGru, kTanh, kRelu };

int64_t gate_count(RecurrentCell cell);
// The hidden state, and for an LSTM the cell state after it.
int64_t state_count(RecurrentCell cell);

// One direction of one layer. The gates lie along the first axis in cuDNN's order, which PyTorch and MXNet share:
// input, forget, candidate and output for an LSTM; reset, update and candidate for a GRU.
struct RecurrentWeights {
  Expr input;  // [gates * hidden, features]
  Expr state;  // [gates * hidden, hidden]
  // Both [gates * hidden], or both null.
  Expr input_bias;
  Expr state_bias;
};

// Forwards, and then backwards if the layer is bidirectional.
using RecurrentLayer = std::vector<RecurrentWeights>;

struct RecurrentResult {
  Expr sequence;  // [time, batch, directions * hidden]
  Exprs states;   // After the last step, and shaped like the initial ones.
};

// `x` is [time, batch, features], and each initial state [layers * directions, batch, hidden]. `lengths`, if it is
// given, is [batch], and the sequence has zeros after them.
RecurrentResult recurrent_layers(RecurrentCell cell, Expr x, const std::vector<RecurrentLayer>& layers,
                                 const Exprs& initial_states, Expr lengths = nullptr);

}  // namespace cleave

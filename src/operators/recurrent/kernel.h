// The work of an Lstm and of a Gru.
#pragma once

#include "kernels/kernels.h"

namespace cleave::kernels {

// The gates are in ONNX's order.
struct RecurrentLayer {
  enum Cell : uint8_t { kLstm, kGru, kGruLinearBeforeReset };

  int64_t gates() const { return cell == kLstm ? 4 : 3; }
  // Each gate starts a panel.
  int64_t gate_stride() const { return round_up(hidden, kPanel); }

  Cell cell = kLstm;
  int64_t steps = 0;
  int64_t batch = 0;
  int64_t features = 0;
  int64_t hidden = 0;
  // The second of two goes backwards.
  int64_t directions = 1;
  bool first_goes_backwards = false;
  // For the product with the input.
  Extensions extensions;
  const float* input = nullptr;  // [steps, batch, features]
  // The panels of each gate of each direction in turn.
  const float* input_weights = nullptr;
  const float* state_weights = nullptr;
  // These may be null.
  const float* bias = nullptr;       // [directions, 2, gates, hidden]: that of the input, and that of the state.
  const int32_t* lengths = nullptr;  // [batch]
  // The states are [directions, batch, hidden].
  const float* initial_hidden = nullptr;
  const float* initial_cell = nullptr;
  float* output = nullptr;  // [steps, directions, batch, hidden]
  float* last_hidden = nullptr;
  float* last_cell = nullptr;
};

CLEAVE_KERNEL(run_recurrent_layer, RecurrentLayer)

}  // namespace cleave::kernels

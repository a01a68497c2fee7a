// Lstm and Gru: ONNX's LSTM and GRU with their usual activations, on packed weights.
#pragma once

#include "abi/parts.h"

namespace cleave {
namespace abi {

namespace recurrent {
inline constexpr auto kInputWeights = required(1, "the input's weight tensor");
inline constexpr auto kStateWeights = required(2, "the state's weight tensor");
// From here on, the inputs and the attributes are those of the standard operators.
inline constexpr auto kBias = optional(3, "the bias");
inline constexpr auto kLengths = optional<int32_t>(4, "the lengths");
inline constexpr auto kInitialHidden = optional(5, "the initial hidden state");
inline constexpr auto kInitialCell = optional(6, "the initial cell state");
inline constexpr auto kLastHidden = required(1, "the last hidden state");
inline constexpr auto kLastCell = required(2, "the last cell state");
inline constexpr Setting<int64_t> kHiddenSize{"hidden_size"};
inline constexpr Setting<std::string> kDirection{"direction", "forward"};
inline constexpr Setting<bool> kLinearBeforeReset{"linear_before_reset", false};

inline constexpr int64_t kLstmGates = 4;
inline constexpr int64_t kGruGates = 3;

inline constexpr auto kGruInputs = list_of<Port>(kInput, kInputWeights, kStateWeights, kBias, kLengths, kInitialHidden);
inline constexpr auto kLstmInputs = list_of<Port>(kGruInputs, kInitialCell);
inline constexpr auto kGruOutputs = list_of<Port>(kOutput, kLastHidden);
inline constexpr auto kLstmOutputs = list_of<Port>(kGruOutputs, kLastCell);
inline constexpr auto kLstmAttributes = list_of<AnySetting>(kHiddenSize, kDirection, kTiles);
inline constexpr auto kGruAttributes = list_of<AnySetting>(kLstmAttributes, kLinearBeforeReset);
}  // namespace recurrent

inline constexpr OperatorSpec kLstm{"Lstm", recurrent::kLstmInputs, recurrent::kLstmOutputs,
                                    recurrent::kLstmAttributes};
inline constexpr OperatorSpec kGru{"Gru", recurrent::kGruInputs, recurrent::kGruOutputs, recurrent::kGruAttributes};

}  // namespace abi

namespace op {
extern const OpDef PackedLstm;
extern const OpDef PackedGru;
}  // namespace op

std::vector<Rule> recurrent_kernel_rules();

}  // namespace cleave

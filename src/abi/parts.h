// The inputs and attributes that several `ai.cleave` operators have. They are a stored format, which docs/operators.md
// describes, so none may change its meaning.
#pragma once

#include "abi/operator_spec.h"
#include "abi/program.h"

namespace cleave::abi {

// Packed weights come in panels of this many output channels.
inline constexpr int64_t kPanel = 16;

inline constexpr auto kInput = required(0, "the input");
inline constexpr auto kOutput = required(0, "the output");
inline constexpr auto kOneInput = list_of<Port>(kInput);
inline constexpr auto kOneOutput = list_of<Port>(kOutput);

inline constexpr Setting<int64_t> kChannels{"channels"};
inline constexpr Setting<int64_t> kGroups{"groups"};
// Leave to use the arithmetic of matrix tiles, or else paired products.
inline constexpr Setting<bool> kTiles{"tiles", false};

// Where the heads lie in a tensor [batch, tokens, width].
inline constexpr Setting<int64_t> kHeads{"heads"};
inline constexpr Setting<int64_t> kHeadSize{"head_size"};
inline constexpr Setting<Integers> kOffsets{"offsets", {}};

struct ActivationKeys {
  constexpr auto all() const { return std::array<AnySetting, 3>{name, alpha, beta}; }

  Setting<std::string> name;
  Setting<float> alpha;
  Setting<float> beta;
};

inline constexpr ActivationKeys kActivation{{"activation", "none"}, {"activation_alpha", 1}, {"activation_beta", 0}};

namespace window {
inline constexpr Setting<Integers> kKernelShape{"kernel_shape", {}};
inline constexpr Setting<Integers> kStrides{"strides", {}};
inline constexpr Setting<Integers> kDilations{"dilations", {}};
inline constexpr Setting<Integers> kPads{"pads", {}};
inline constexpr Setting<bool> kCeilMode{"ceil_mode", false};
inline constexpr auto kAttributes = list_of<AnySetting>(kKernelShape, kStrides, kDilations, kPads);
}  // namespace window

// A group normalisation: an operator of its own, or the first thing that a convolution does.
struct NormalisationKeys {
  constexpr auto inputs() const { return std::array<Port, 3>{gain, bias, addend}; }
  constexpr auto attributes() const {
    return std::array<AnySetting, 5>{groups, epsilon, activation.name, activation.alpha, activation.beta};
  }

  PortOf<float> gain;
  PortOf<float> bias;
  PortOf<float> addend;
  Setting<int64_t> groups;
  Setting<float> epsilon;
  ActivationKeys activation;
};

// What follows a product: activation(sum + bias + residual), where the activation may be a program.
namespace epilogue {
inline constexpr auto kBias = optional(2, "the bias");
inline constexpr auto kResidual = optional(3, "the residual");
inline constexpr std::array<PortOf<float>, kMostOperands> kOperands{
    optional(10, "operand 0"), optional(11, "operand 1"), optional(12, "operand 2"), optional(13, "operand 3")};
// The activation's name, if it is a program. A library that has no programs then refuses the file.
inline constexpr std::string_view kIsProgram = "program";
inline constexpr Setting<Integers> kProgram{"program", {}};
inline constexpr Setting<Reals> kProgramParameters{"program_parameters", {}};
inline constexpr auto kInputs = list_of<Port>(kBias, kResidual, kOperands);
inline constexpr auto kAttributes = list_of<AnySetting>(kActivation.all(), kProgram, kProgramParameters);
}  // namespace epilogue

// The inputs that hold one matrix of weights, in the number formats that several operators have.

struct FloatWeights {
  constexpr auto all() const { return std::array<Port, 1>{values}; }

  PortOf<float> values;
};

struct Int16Weights {
  constexpr auto all() const { return std::array<Port, 3>{values, scales, headroom}; }

  PortOf<int16_t> values;
  PortOf<float> scales;
  PortOf<float> headroom;
};

struct Int8Weights {
  constexpr auto all() const { return std::array<Port, 3>{values, scales, column_sums}; }

  PortOf<int8_t> values;
  PortOf<float> scales;
  PortOf<int32_t> column_sums;
};

inline constexpr FloatWeights kWeights{required(1, "the weight tensor")};
inline constexpr FloatWeights kGate{optional(4, "the gate's weight tensor")};
inline constexpr auto kGateBias = optional(5, "the gate's bias");

namespace int16 {
inline constexpr Int16Weights kWeights{required<int16_t>(1, "the weight tensor"), optional(7, "the scale tensor"),
                                       optional(8, "the headroom")};
inline constexpr Int16Weights kGate{optional<int16_t>(4, "the gate's weight tensor"),
                                    optional(6, "the gate's scale tensor"), optional(9, "the gate's headroom")};
}  // namespace int16

namespace int8 {
// K is padded to a multiple of this, which is what a row of a matrix tile holds.
inline constexpr int64_t kPaddedTo = 64;
// So many products of bytes cannot overflow their sum.
inline constexpr int64_t kLargestK = 1 << 16;
inline constexpr Int8Weights kWeights{required<int8_t>(1, "the weight tensor"), optional(7, "the scale tensor"),
                                      optional<int32_t>(8, "the column sums")};
inline constexpr Int8Weights kGate{optional<int8_t>(4, "the gate's weight tensor"),
                                   optional(6, "the gate's scale tensor"),
                                   optional<int32_t>(9, "the gate's column sums")};

// How the input becomes bytes: one of the four names after it.
inline constexpr Setting<std::string> kQuantiser{"quantiser"};
inline constexpr std::string_view kRotatedRows = "rotated_rows";
inline constexpr std::string_view kRotatedPixels = "rotated_pixels";
inline constexpr std::string_view kStatic = "static";
inline constexpr std::string_view kDynamic = "dynamic";

// For rotated rows and pixels.
inline constexpr auto kCentre = optional(14, "the centre");
inline constexpr auto kSmoothing = optional(15, "the smoothing");
inline constexpr Setting<int64_t> kRotation{"rotation", 0};
inline constexpr std::array<int64_t, 3> kRotations{128, 64, 32};
// A row is scaled as if its largest magnitude were at least this.
inline constexpr float kLeastMagnitude = 1e-30F;
// A rounded pixel goes to the scale of a patch through a fraction with this denominator.
inline constexpr float kRescalingUnit = 1 << 15;
// For a static quantiser, as QuantizeLinear has them for uint8.
inline constexpr Setting<float> kInputScale{"input_scale", 1};
inline constexpr Setting<int64_t> kInputZeroPoint{"input_zero_point", 0};

// The length of the centre and of the smoothing. If the rotation's blocks fit a pixel's channels, each tap of a window
// has the same ones. Otherwise they cover a whole patch.
constexpr int64_t rotated_length(int64_t rotation, int64_t channels, int64_t taps) {
  return channels % rotation == 0 ? channels : (channels * taps + rotation - 1) / rotation * rotation;
}

inline constexpr auto kInputs = list_of<Port>(kWeights.all(), kCentre, kSmoothing);
inline constexpr auto kAttributes = list_of<AnySetting>(kQuantiser, kRotation, kInputScale, kInputZeroPoint);
}  // namespace int8

// Codes of four bits come in blocks of this many along K.
inline constexpr int64_t kCodeBlock = 32;

}  // namespace cleave::abi

// The functions that kernels can apply to their results: as an activation, or as a step of a program.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

namespace cleave::abi {

// Programs store these numbers, so new ones go at the end.
enum class Function : uint8_t {
  kIdentity,
  kRelu,
  kClip,       // To [alpha, beta].
  kLeakyRelu,  // With slope alpha.
  kSigmoid,
  kHardSigmoid,  // alpha * x + beta, clipped to [0, 1].
  kTanh,
  kSwish,  // x * sigmoid(alpha * x)
  kHardSwish,
  kGelu,
  kGeluTanh,
  kNeg,
  kAbs,
  kSqrt,
  kRound,
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMax,
  kMin,
  kPRelu,
  kExp,
  kLog,
  kSin,
  kCos,
  kErf,
  kReciprocal,
  kFloor,
  kCeil,
  kSoftplus,
  kMish,
  kElu,
  kPow,
  // These keep the axes that they reduce. Only the operator Elementwise has them.
  kReduceSum,
  kReduceMean,
  kReduceMax,
};

constexpr bool is_reduction(Function function) {
  return function >= Function::kReduceSum && function <= Function::kReduceMax;
}

struct FunctionSpec {
  Function function;
  // The standard ONNX operator that defines it.
  std::string_view op;
  int arguments;
  // Its name in the attribute "activation". Empty if it can only be a step of a program.
  std::string_view activation;
};

inline constexpr auto kFunctions = std::to_array<FunctionSpec>({
    {Function::kIdentity, "Identity", 1, "none"},
    {Function::kRelu, "Relu", 1, "relu"},
    {Function::kClip, "Clip", 1, "clip"},
    {Function::kLeakyRelu, "LeakyRelu", 1, "leaky_relu"},
    {Function::kSigmoid, "Sigmoid", 1, "sigmoid"},
    {Function::kHardSigmoid, "HardSigmoid", 1, "hard_sigmoid"},
    {Function::kTanh, "Tanh", 1, "tanh"},
    {Function::kSwish, "Swish", 1, "swish"},
    {Function::kHardSwish, "HardSwish", 1, "hard_swish"},
    {Function::kGelu, "Gelu", 1, "gelu"},
    {Function::kGeluTanh, "Gelu", 1, "gelu_tanh"},
    {Function::kNeg, "Neg", 1},
    {Function::kAbs, "Abs", 1},
    {Function::kSqrt, "Sqrt", 1},
    {Function::kRound, "Round", 1},
    {Function::kAdd, "Add", 2},
    {Function::kSub, "Sub", 2},
    {Function::kMul, "Mul", 2},
    {Function::kDiv, "Div", 2},
    {Function::kMax, "Max", 2},
    {Function::kMin, "Min", 2},
    {Function::kPRelu, "PRelu", 2},
    {Function::kExp, "Exp", 1},
    {Function::kLog, "Log", 1},
    {Function::kSin, "Sin", 1},
    {Function::kCos, "Cos", 1},
    {Function::kErf, "Erf", 1},
    {Function::kReciprocal, "Reciprocal", 1},
    {Function::kFloor, "Floor", 1},
    {Function::kCeil, "Ceil", 1},
    {Function::kSoftplus, "Softplus", 1},
    {Function::kMish, "Mish", 1},
    {Function::kElu, "Elu", 1},
    {Function::kPow, "Pow", 2},
    {Function::kReduceSum, "ReduceSum", 1},
    {Function::kReduceMean, "ReduceMean", 1},
    {Function::kReduceMax, "ReduceMax", 1},
});

constexpr const FunctionSpec& spec_of(Function function) { return kFunctions[static_cast<size_t>(function)]; }

// Null if no activation has this name.
constexpr const FunctionSpec* find_activation(std::string_view name) {
  for (const FunctionSpec& spec : kFunctions) {
    if (!name.empty() && spec.activation == name) return &spec;
  }
  return nullptr;
}

// A function with its parameters.
struct Operation {
  bool operator==(const Operation&) const = default;

  Function function = Function::kIdentity;
  float alpha = 1;
  float beta = 0;
};

}  // namespace cleave::abi

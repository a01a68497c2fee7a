// A short run of elementwise steps, which a kernel applies to its result while that is in the cache.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "abi/functions.h"

namespace cleave::abi {

inline constexpr int64_t kMostOperands = 4;
inline constexpr int64_t kMostSteps = 24;

// Values are numbered. The kernel's result comes first, then its operands, and then the result of each step. The last
// of those is the output.
inline constexpr int64_t kKernelResult = 0;
inline constexpr int64_t kFirstOperand = 1;
inline constexpr int64_t kFirstStep = kFirstOperand + kMostOperands;
// In place of a value, for a function of two arguments: the step's own alpha.
inline constexpr int64_t kAlpha = -1;

struct Step {
  Operation operation;
  int64_t first = kKernelResult;
  // Only a function of two arguments reads it.
  int64_t second = kKernelResult;

  bool is_binary() const { return spec_of(operation.function).arguments == 2; }
  bool reduces() const { return is_reduction(operation.function); }
  bool reads(int64_t value) const { return first == value || (is_binary() && second == value); }
};

using Program = std::vector<Step>;

// Whether each result depends on the kernel's own alone: it has no operands and no reductions.
inline bool is_closed(const Program& program) {
  return std::ranges::none_of(program, [](const Step& step) {
    const auto is_operand = [](int64_t value) { return value >= kFirstOperand && value < kFirstStep; };
    return step.reduces() || is_operand(step.first) || (step.is_binary() && is_operand(step.second));
  });
}

// A program as the attributes "program" and "program_parameters" hold it.
struct StoredProgram {
  // For each step, its function and its two values.
  std::vector<int64_t> codes;
  // For each step, its alpha and its beta.
  std::vector<float> parameters;
};

inline StoredProgram encode(const Program& program) {
  StoredProgram stored;
  for (const auto& [operation, first, second] : program) {
    stored.codes.insert(stored.codes.end(), {static_cast<int64_t>(operation.function), first, second});
    stored.parameters.insert(stored.parameters.end(), {operation.alpha, operation.beta});
  }
  return stored;
}

// Empty unless there are 1 to kMostSteps steps, whose functions are known and whose values come before them.
inline std::optional<Program> decode(const StoredProgram& stored) {
  const int64_t steps = std::ssize(stored.codes) / 3;
  if (steps < 1 || steps > kMostSteps || std::ssize(stored.codes) != 3 * steps ||
      std::ssize(stored.parameters) != 2 * steps) {
    return std::nullopt;
  }
  Program program;
  for (int64_t i = 0; i < steps; ++i) {
    const int64_t function = stored.codes[3 * i];
    const int64_t first = stored.codes[3 * i + 1];
    const int64_t second = stored.codes[3 * i + 2];
    const auto is_defined = [&](int64_t value) { return value >= kAlpha && value < kFirstStep + i; };
    if (function < 0 || function >= std::ssize(kFunctions) || !is_defined(first) || !is_defined(second))
      return std::nullopt;
    const Operation operation{static_cast<Function>(function), stored.parameters[2 * i], stored.parameters[2 * i + 1]};
    program.push_back({operation, first, second});
    if (first == kAlpha && !program.back().is_binary()) return std::nullopt;
  }
  return program;
}

}  // namespace cleave::abi

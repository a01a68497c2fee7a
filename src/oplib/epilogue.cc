#include "oplib/epilogue.h"

#include <algorithm>

#include "oplib/settings.h"

namespace cleave::oplib {
namespace {

using abi::Function;

// Empty unless the first step clamps the sums, and no other step reads them.
std::optional<kernels::Bounds> leading_clamp(const abi::Program& steps) {
  const auto reads_sums = [](const abi::Step& step) { return step.reads(abi::kKernelResult); };
  if (!reads_sums(steps.front()) || std::ranges::count_if(steps, reads_sums) > 1) return std::nullopt;
  const abi::Operation& operation = steps.front().operation;
  if (operation.function == Function::kIdentity) return kernels::Bounds{};
  if (operation.function == Function::kRelu) return kernels::Bounds{.low = 0};
  if (operation.function == Function::kClip) return kernels::Bounds{operation.alpha, operation.beta};
  return std::nullopt;
}

// The sums take the place of the first step's result.
abi::Program without_first_step(abi::Program steps) {
  steps.erase(steps.begin());
  for (abi::Step& step : steps) {
    for (int64_t* value : {&step.first, &step.second}) {
      if (*value >= abi::kFirstStep) *value = *value == abi::kFirstStep ? abi::kKernelResult : *value - 1;
    }
  }
  return steps;
}

// The axes along which an operand varies, but for the last, must lie together.
kernels::Operand as_operand(const Input& input, const Ints& output_shape) {
  if (input.shape.size() > output_shape.size()) input.reject("at most the output's axes");
  Ints shape = input.shape;
  shape.insert(shape.begin(), output_shape.size() - shape.size(), 1);
  kernels::Operand operand{.data = input.data, .columns = shape.back()};
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const bool is_broadcast = shape[axis] != output_shape[axis];
    if (is_broadcast && shape[axis] != 1) input.reject("a shape that broadcasts to " + to_string(output_shape));
    if (axis + 1 == shape.size() || output_shape[axis] == 1) continue;
    if (!is_broadcast && operand.repeats > 1) input.reject("no broadcast axis between two others");
    if (is_broadcast && operand.rows > 1) operand.repeats *= output_shape[axis];
    operand.rows *= shape[axis];
  }
  return operand;
}

bool has_program(const Attributes& attributes) {
  return attributes.get(abi::kActivation.name) == abi::epilogue::kIsProgram;
}

kernels::Epilogue read_addends(const Invocation& call, const Ints& output_shape) {
  return {.bias = call.input(abi::epilogue::kBias).with_shape({output_shape.back()}),
          .residual = call.input(abi::epilogue::kResidual).with_shape(output_shape)};
}

}  // namespace

abi::Program read_program(const Attributes& attributes, const abi::Setting<abi::Integers>& codes,
                          const abi::Setting<abi::Reals>& parameters) {
  const auto program = abi::decode({attributes.get(codes), attributes.get(parameters)});
  if (!program) {
    fail(std::string(codes.name) + " is damaged, or has a step that this version of the kernel library does not know");
  }
  return *program;
}

EpilogueSettings::EpilogueSettings(const Attributes& attributes)
    : EpilogueSettings(has_program(attributes) ? read_program(attributes)
                                               : abi::Program{{read_activation(attributes, abi::kActivation)}}) {
  if (!has_program(attributes)) activation_ = read_activation(attributes, abi::kActivation);
}

EpilogueSettings::EpilogueSettings(const abi::Program& steps) {
  if (std::ranges::any_of(steps, &abi::Step::reduces)) fail("the program of an epilogue cannot have a reduction");
  const std::optional<kernels::Bounds> clamp = leading_clamp(steps);
  bounds_ = clamp.value_or(kernels::Bounds{});
  instructions_ = kernels::allocate_registers(clamp ? without_first_step(steps) : steps);
  for (int64_t index = 0; index < abi::kMostOperands; ++index) {
    if (std::ranges::any_of(steps, [&](const abi::Step& step) { return step.reads(abi::kFirstOperand + index); }))
      read_operands_.push_back(index);
  }
}

kernels::Epilogue EpilogueSettings::bind(const Invocation& call, const Ints& output_shape) const {
  kernels::Epilogue epilogue = read_addends(call, output_shape);
  complete(epilogue, call, output_shape);
  return epilogue;
}

void EpilogueSettings::complete(kernels::Epilogue& epilogue, const Invocation& call, const Ints& output_shape) const {
  epilogue.bounds = bounds_;
  epilogue.program.instructions = instructions_;
  for (const int64_t index : read_operands_) {
    const Input operand = call.input(abi::epilogue::kOperands[index], /*is_required=*/true);
    epilogue.program.operands[index] = as_operand(operand, output_shape);
  }
}

void EpilogueSettings::bind_gated(const Invocation& call, const Ints& output_shape, kernels::Linear& work) const {
  if (!activation_) fail("a gate cannot have a program");
  work.epilogue = read_addends(call, output_shape);
  work.gate_activation = *activation_;
}

}  // namespace cleave::oplib

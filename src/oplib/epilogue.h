// Reads what follows a product, as abi::epilogue stores it.
#pragma once

#include "oplib/operator.h"

namespace cleave::oplib {

abi::Program read_program(const Attributes& attributes,
                          const abi::Setting<abi::Integers>& codes = abi::epilogue::kProgram,
                          const abi::Setting<abi::Reals>& parameters = abi::epilogue::kProgramParameters);

class EpilogueSettings {
 public:
  explicit EpilogueSettings(const Attributes& attributes);
  explicit EpilogueSettings(const abi::Program& steps);

  // The results point into this object.
  kernels::Epilogue bind(const Invocation& call, const Ints& output_shape) const;
  // The same for an epilogue that has its bias and its residual already.
  void complete(kernels::Epilogue& epilogue, const Invocation& call, const Ints& output_shape) const;
  // With a gate, the activation is the gate's, and the epilogue has only its bias and its residual.
  void bind_gated(const Invocation& call, const Ints& output_shape, kernels::Linear& work) const;

 private:
  // Empty if there is a program.
  std::optional<kernels::Activation> activation_;
  // The steps as the kernels take them: a clamp at the start is theirs to do in registers.
  kernels::Bounds bounds_;
  std::vector<kernels::Instruction> instructions_;
  // Those of the program's operands that a step reads.
  Ints read_operands_;
};

}  // namespace cleave::oplib

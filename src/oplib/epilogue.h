// Reads what follows a product, as abi::epilogue stores it.
#pragma once

#include "oplib/operator.h"

namespace cleave::oplib {

// From the attributes "program" and "program_parameters".
abi::Program read_program(const Attributes& attributes);

class EpilogueSettings {
 public:
  explicit EpilogueSettings(const Attributes& attributes);

  // The result points into this object.
  kernels::Epilogue bind(const Invocation& call, const Ints& output_shape) const;
  // With a gate, the activation is the gate's, and the epilogue has only its bias and its residual.
  void bind_gated(const Invocation& call, const Ints& output_shape, kernels::Linear& work) const;

 private:
  // Empty if there is a program.
  std::optional<kernels::Activation> activation_;
  abi::Program steps_;
  // The same as the kernels take it: a clamp at the start is theirs to do in registers.
  kernels::Bounds bounds_;
  std::vector<kernels::Instruction> instructions_;
};

}  // namespace cleave::oplib

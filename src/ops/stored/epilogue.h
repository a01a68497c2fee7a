// Activations and programs, between the standard operators and the attributes that hold them.
#pragma once

#include <optional>

#include "abi/parts.h"
#include "ops/expr/expr.h"

namespace cleave {

// The elementwise operators that abi::kFunctions names; or only those of the activations.
std::vector<const OpDef*> function_operators(bool only_activations = false);
// Empty unless the node is one of those, with constant parameters.
std::optional<abi::Operation> as_operation(const Node& node);
// Whether a program can do what the node does.
bool is_step(const Node& node);
// As `as_operation`, for the activations.
std::optional<abi::Operation> as_activation(const Node& node);

bool has_activation(const Node& node);
bool has_program(const Node& node);
// Throws Error for an unknown name.
abi::Operation activation_of(const Node& node, const abi::ActivationKeys& keys = abi::kActivation);
Attributes activation_attributes(const abi::Operation& activation, const abi::ActivationKeys& keys = abi::kActivation);
// Throws Error if the attributes are damaged.
abi::Program stored_program(const Node& node, const abi::Setting<abi::Integers>& codes = abi::epilogue::kProgram,
                            const abi::Setting<abi::Reals>& parameters = abi::epilogue::kProgramParameters);
// The steps after the node's bias and residual. An activation is one step.
abi::Program program_of(const Node& node);
Attributes program_attributes(const abi::Program& program);

// For bodies. `second` is null for a function of one argument.
Expr apply_operation(const abi::Operation& operation, Expr first, Expr second = nullptr);
// `values` are those that come before the steps, and `axes` those of any reductions.
Expr apply_steps(const abi::Program& steps, Exprs values, const Ints& axes = {});
// The node's activation or program, of a sum that has its bias and residual.
Expr apply_program(const Node& node, Expr sum);
// The same with the bias and the residual first.
Expr apply_epilogue(const Node& node, Expr sum);
// `sum` plus the node's input, if it has that one.
Expr plus_input(Expr sum, const Node& node, const abi::Port& port);

}  // namespace cleave

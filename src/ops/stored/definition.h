// Makes the compiler's definition of an `ai.cleave` operator from the description that the kernel library has too.
#pragma once

#include "abi/parts.h"
#include "ops/inference.h"

namespace cleave {

// Throws Error if the node has an input that the operator lacks, or one of another element type, or if an integer
// attribute does not fit 32 bits.
void check_ports(const Node& node, const abi::OperatorSpec& spec);
// `definition` with the name, the inputs and the attributes of `spec`.
OpDef with_spec(const abi::OperatorSpec& spec, OpDef definition);

// `definition` gives the traits, the cost and the body. kInfer need only give the outputs' shapes.
template <const abi::OperatorSpec& kSpec, Types (*kInfer)(const Node&)>
OpDef stored_operator(OpDef definition) {
  definition.infer = [](const Node& node) {
    check_ports(node, kSpec);
    Types types = kInfer(node);
    for (const abi::Port& port : kSpec.outputs) types.at(port).dtype = dtype_from_onnx(static_cast<int>(port.element));
    return types;
  };
  return with_spec(kSpec, std::move(definition));
}

// A constant of this type makes operators known to `find_op`, when the program starts.
class StoredOperators {
 public:
  StoredOperators(std::initializer_list<const OpDef*> operators);
  static const std::vector<const OpDef*>& all();
};

// The node's inputs with one set, and any gap before it left out.
Values inputs_with(Values inputs, size_t index, Value* value);

}  // namespace cleave

// An exported program as its JSON has it, without the JSON.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "aten/call.h"

namespace cleave::torch_format {

struct TensorMeta {
  DType dtype = DType::kUnknown;
  // SymPy's spelling of each size that varies, and empty for one that is fixed.
  std::vector<std::string> expressions;
  // As they were for the example inputs.
  aten::Strides strides;
};

// A value's name, a literal, or with neither, None.
struct Item {
  std::string name;
  aten::Expr literal;
  // For a complex literal.
  std::optional<double> imaginary;
};

struct Body;

struct Operand {
  // Empty for those of Python's operators and of control flow.
  std::string name;
  aten::Argument::Kind kind = aten::Argument::Kind::kOne;
  std::vector<Item> items;
  std::string text;
  std::shared_ptr<const Body> body;
  // The tag of a kind of argument that we cannot represent.
  std::string unknown_kind;
};

struct Instruction {
  // "aten", "higher_order" and so on. "python" for arithmetic on sizes.
  std::string library;
  std::string op;
  std::string overload;
  std::vector<Operand> operands;
  // With lists spread out.
  std::vector<Item> results;
  // In the style of torch.onnx.export: "/blocks.0/attention/linear_3".
  std::string name;
  // "model.py:12", if the file has stack traces.
  std::string location;
};

struct Body {
  std::vector<Item> inputs;
  std::vector<Item> outputs;
  std::vector<Instruction> instructions;
  std::unordered_map<std::string, TensorMeta> tensors;
  // The types of the Python numbers that are computed.
  std::unordered_map<std::string, DType> numbers;
};

struct InputSpec {
  // "parameter", "buffer", "tensor_constant", "user_input" and so on.
  std::string kind;
  // A weight's qualified name.
  std::string target;
};

struct OutputSpec {
  // "user_output", "buffer_mutation" and so on.
  std::string kind;
  // What a mutation writes to: a weight's qualified name, or an input's name.
  std::string target;
};

// The bounds that a symbol was traced for.
struct SizeRange {
  std::optional<int64_t> lowest;
  std::optional<int64_t> highest;
};

struct Program {
  std::string torch_version;
  Body body;
  // One for each of the body's inputs, and of its outputs.
  std::vector<InputSpec> input_specs;
  std::vector<OutputSpec> output_specs;
  // The keys, if the model returns a flat dictionary.
  std::vector<std::string> output_keys;
  std::map<std::string, SizeRange> ranges;
  // What else the tracer assumed of the inputs' sizes, as Python expressions.
  std::vector<std::string> guards;
};

struct Payload {
  std::string path;
  bool is_pickled = false;
  TensorMeta meta;
};

// Both throw Error for what is not JSON of the expected form.
Program parse_program(std::string_view json);
std::map<std::string, Payload> parse_payloads(std::string_view json);

}  // namespace cleave::torch_format

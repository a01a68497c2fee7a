#include "formats/onnx/definitions.h"

#include <onnx/defs/parser.h>

#include <algorithm>

#include "base/error.h"
#include "base/text_file.h"
#include "formats/common/file_kind.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/protos.h"

namespace cleave::onnx_format {
namespace {

using FunctionList = google::protobuf::RepeatedPtrField<onnx::FunctionProto>;

constexpr int kDefaultOpset = 18;
constexpr int kIrVersion = 10;

// libonnx's parser recurses once for each open bracket.
void check_nesting(std::string_view text) {
  constexpr int kDeepestNesting = 200;
  int depth = 0;
  for (const char letter : text) {
    if (letter == '(' || letter == '{' || letter == '[') ++depth;
    if (letter == ')' || letter == '}' || letter == ']') depth = std::max(depth - 1, 0);
    if (depth > kDeepestNesting) fail("its brackets are nested more than {} deep", kDeepestNesting);
  }
}

// libonnx's parser ends a comment only at a line feed.
std::string with_line_feeds(std::string text) {
  for (size_t i = 0; i < text.size(); ++i) {
    if (text[i] == '\r' && text[i + 1] != '\n') text[i] = '\n';
  }
  return text;
}

void parse_functions(const std::string& text, FunctionList& functions) {
  check_nesting(text);
  onnx::OnnxParser parser(text.c_str());
  if (parser.EndOfInput()) fail("it defines no function");
  while (!parser.EndOfInput()) {
    onnx::FunctionProto function;
    const auto status = parser.Parse(function);
    if (!status.IsOK()) fail("{}", status.ErrorMessage());
    const auto is_twin = [&](const onnx::FunctionProto& other) {
      return other.name() == function.name() && other.domain() == function.domain();
    };
    if (std::ranges::any_of(functions, is_twin)) fail("{} is defined twice", function.name());
    *functions.Add() = std::move(function);
  }
}

const onnx::FunctionProto* function_for(const OpDef& op, const FunctionList& functions) {
  const onnx::FunctionProto* found = nullptr;
  for (const onnx::FunctionProto& function : functions) {
    if (function.name() == op.name && (found == nullptr || function.domain() == op.domain)) found = &function;
  }
  return found;
}

// Python callers write 2 where they mean 2.0.
Attribute as_function_reads_it(const Attribute& attribute, const onnx::FunctionProto& function) {
  const int64_t* integer = std::get_if<int64_t>(&attribute.data);
  for (const onnx::NodeProto& node : function.node()) {
    for (const onnx::AttributeProto& use : node.attribute()) {
      const bool wants_float = use.ref_attr_name() == attribute.name && use.type() == onnx::AttributeProto::FLOAT;
      if (integer != nullptr && wants_float) return Attribute::named(attribute.name, static_cast<double>(*integer));
    }
  }
  return attribute;
}

// A model of nothing but the call, for the reader to inline.
onnx::ModelProto model_calling(const onnx::FunctionProto& function, const Node& node, const FunctionList& functions) {
  onnx::ModelProto model;
  model.set_ir_version(kIrVersion);
  model.add_opset_import()->set_version(kDefaultOpset);
  *model.mutable_functions() = functions;
  onnx::GraphProto& graph = *model.mutable_graph();
  onnx::NodeProto& call = *graph.add_node();
  call.set_op_type(function.name());
  call.set_domain(function.domain());
  for (const Attribute& attribute : node.attributes()) {
    write_attribute(as_function_reads_it(attribute, function), *call.add_attribute());
  }
  for (const Value* input : node.inputs()) {
    call.add_input(input != nullptr ? format("input_{}", call.input_size()) : "");
    if (input == nullptr) continue;
    onnx::ValueInfoProto& info = *graph.add_input();
    info.set_name(*call.input().rbegin());
    write_type(input->type(), *info.mutable_type());
  }
  while (call.input_size() > 0 && call.input().rbegin()->empty()) call.mutable_input()->RemoveLast();
  if (call.input_size() > function.input_size()) {
    fail("it has {} inputs, but its definition takes {}", call.input_size(), function.input_size());
  }
  for (int i = 0; i < std::min(function.output_size(), static_cast<int>(node.output_count())); ++i) {
    call.add_output(format("output_{}", i));
    graph.add_output()->set_name(call.output(i));
  }
  return model;
}

Values inline_definition(const onnx::ModelProto& proto, const Node& node, Builder& builder) {
  const std::string bytes = proto.SerializeAsString();
  const std::unique_ptr<Model> definition = read_bytes(Bytes::copy_of(bytes.data(), bytes.size())).model;
  for_each_node(definition->graph(), [](const Node& inner) {
    if (inner.has(kOpaque))
      fail("its definition has {}, which is not a standard operator in this form", inner.op().name);
  });
  Values arguments = node.inputs();
  std::erase(arguments, nullptr);
  return builder.inline_graph(definition->graph(), arguments);
}

}  // namespace

Translator defined_operators(const std::vector<std::string>& paths) {
  const auto functions = std::make_shared<FunctionList>();
  for (const std::string& path : paths) {
    const Bytes file = map_file(path);
    if (kind_of(file) == FileKind::kUtf16) fail("cannot read {}: it is {}", path, describe(file));
    const std::string text(without_byte_order_mark(file.text()));
    try {
      parse_functions(with_line_feeds(text), *functions);
    } catch (const std::exception& error) {  // libonnx lets the exceptions of std::stol through.
      fail("cannot read the definitions in {}: {}", path, error.what());
    }
  }
  return [functions](const Node& node, Builder& builder) -> std::optional<Values> {
    const onnx::FunctionProto* function = function_for(node.op(), *functions);
    if (function == nullptr) return std::nullopt;
    return inline_definition(model_calling(*function, node, *functions), node, builder);
  };
}

}  // namespace cleave::onnx_format

#include <algorithm>
#include <cctype>
#include <cmath>
#include <unordered_map>

#include "base/error.h"
#include "base/strings.h"
#include "base/unique_names.h"
#include "ops/ops.h"
#include "text/text.h"

namespace cleave {
namespace {

constexpr int64_t kMostPrintedElements = 8;

// Always with a point or an exponent, so that it reads back as a real.
template <class Real>
std::string real_text(Real value) {
  if (std::isnan(value)) return "nan.";
  const std::string text = format("{}", value);
  if (std::isinf(value)) return text + ".";
  return text.find_first_of(".e") == std::string::npos ? text + ".0" : text;
}

std::string elements_text(const Tensor& tensor) {
  if (!is_float(tensor.dtype()))
    return join(tensor.to_ints(), ",", [](int64_t value) { return std::to_string(value); });
  return join(tensor.to_doubles(), ",", [&](double value) {
    return tensor.dtype() == DType::kF64 ? real_text(value) : real_text(static_cast<float>(value));
  });
}

bool is_printed_whole(const Tensor& tensor) {
  return tensor.count() <= kMostPrintedElements && is_numeric(tensor.dtype());
}

// Control characters could end a line or steer a terminal. Those from U+0080 on take two bytes in UTF-8.
std::string without_controls(std::string_view text) {
  const auto byte = [&](size_t i) { return i < text.size() ? static_cast<unsigned char>(text[i]) : 0; };
  const auto starts_wide_control = [&](size_t i) {
    return byte(i) == 0xC2 && byte(i + 1) >= 0x80 && byte(i + 1) < 0xA0;
  };
  std::string result;
  for (size_t i = 0; i < text.size(); ++i) {
    const bool is_control =
        byte(i) < ' ' || byte(i) == 0x7F || starts_wide_control(i) || (i > 0 && starts_wide_control(i - 1));
    result += is_control ? format("\\x{:02x}", byte(i)) : std::string(1, text[i]);
  }
  return result;
}

std::string in_quotes(std::string_view text) {
  std::string escaped;
  for (const char letter : text) {
    if (letter == '"' || letter == '\\') escaped += '\\';
    escaped += letter;
  }
  return '"' + without_controls(escaped) + '"';
}

std::string type_text(const Value* value) { return without_controls(format_as(value->type())); }

std::string quoted_if_needed(const std::string& name) {
  const auto is_plain = [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.' || letter == '/';
  };
  const bool is_bare = std::ranges::all_of(name, is_plain) && std::isdigit(static_cast<unsigned char>(name[0])) == 0 &&
                       !dtype_from_name(name);
  return is_bare ? name : in_quotes(name);
}

bool is_implied(const Node& node, const Attribute& attribute) {
  const Attribute* fallback = node.op().attributes.defaults().find(attribute.name);
  if (fallback != nullptr) return *fallback == attribute;
  const Ints* list = std::get_if<Ints>(&attribute.data);
  if (list == nullptr || !node.has(kSlidesWindow)) return false;
  if (attribute.name == "strides" || attribute.name == "dilations") return all_equal_to(*list, 1);
  return attribute.name == "pads" && all_equal_to(*list, 0);
}

class Printer {
 public:
  std::string graph_text(const Graph& graph, const std::string& indent) {
    const std::string inner = indent + "  ";
    const std::string inputs = join(
        graph.inputs(), ", ", [&](const Value* input) { return format("{} {}", type_text(input), name_of(*input)); });
    std::string body;
    if (graph.parent() == nullptr) {
      for (size_t i = 0; i < graph.outputs().size(); ++i) name_of(*graph.outputs()[i], graph.output_ports()[i].name);
      for (const Value* constant : constants_of(graph)) {
        if (is_printed_whole(*constant->constant()) && !constant->is_graph_output()) continue;
        body += format("{}{} = {}\n", inner, name_of(*constant), print_tensor(*constant->constant()));
      }
    }
    for (const Node& node : graph) body += node_text(node, inner);
    const std::string outputs = join(graph.outputs(), ", ", [&](const Value* output) { return name_of(*output); });
    return format("({}) => ({}) {{\n{}{}}}", inputs, outputs, body, indent);
  }

 private:
  const std::string& name_of(const Value& value, const std::string& preferred = "") {
    const auto [entry, is_new] = names_.try_emplace(&value);
    if (is_new) entry->second = quoted_if_needed(unique_.claim(preferred.empty() ? value.label() : preferred, "t"));
    return entry->second;
  }

  std::string operand_text(const Node& node, const Value* value) {
    if (value == nullptr) return "_";
    const Tensor* tensor = value->constant();
    if (tensor == nullptr || !is_printed_whole(*tensor)) return name_of(*value);
    // Bare numbers only where the parser gives them this type.
    const Value* first = node.input(0);
    const bool beside_f32 = first != nullptr && first->dtype() == DType::kF32;
    const bool is_bare = tensor->dtype() == DType::kF32 ? beside_f32 && tensor->count() > 0
                                                        : tensor->dtype() == DType::kI64 && !node.has(kElementwise);
    if (!is_bare || tensor->rank() > 1) return print_tensor(*tensor);
    return tensor->rank() == 0 ? elements_text(*tensor) : "[" + elements_text(*tensor) + "]";
  }

  std::string node_text(const Node& node, const std::string& indent) {
    const Values outputs = node.outputs();
    const std::string results =
        join(outputs, ", ", [&](const Value* output) { return output->is_omitted() ? "_" : name_of(*output); });
    std::vector<std::string> settings;
    for (const Attribute& attribute : node.attributes()) {
      if (!is_implied(node, attribute)) settings.push_back(print_attribute(attribute));
    }
    for (const Subgraph& subgraph : node.subgraphs()) {
      settings.push_back(quoted_if_needed(subgraph.name) + "=" + graph_text(*subgraph.graph, indent));
    }
    const OpDef& op = node.op();
    const bool is_bare = op.domain.empty() || op.domain == kNeutralDomain;
    return format("{}{} = {}{}({})  # {}\n", indent, results,
                  quoted_if_needed(is_bare ? std::string(op.name) : format("{}.{}", op.domain, op.name)),
                  settings.empty() ? "" : "<" + join(settings, ", ") + ">",
                  join(node.inputs(), ", ", [&](const Value* input) { return operand_text(node, input); }),
                  join(outputs, ", ", type_text));
  }

  UniqueNames unique_;
  std::unordered_map<const Value*, std::string> names_;
};

struct DataText {
  std::string operator()(int64_t value) const { return std::to_string(value); }
  std::string operator()(float value) const { return real_text(value); }
  std::string operator()(const std::string& value) const { return in_quotes(value); }
  std::string operator()(const Tensor& value) const { return print_tensor(value); }
  std::string operator()(const OpaqueAttribute& value) const { return format("\"{} bytes\"", value.bytes.size()); }
  template <class T>
  std::string operator()(const std::vector<T>& values) const {
    return "[" + join(values, ",", *this) + "]";
  }
};

}  // namespace

std::string print_tensor(const Tensor& tensor) {
  return format("{}{}{{{}}}", tensor.dtype(), to_string(tensor.shape()),
                is_printed_whole(tensor) ? elements_text(tensor) : "...");
}

std::string print_attribute(const Attribute& attribute) {
  return quoted_if_needed(attribute.name) + "=" + std::visit(DataText{}, attribute.data);
}

std::string print_graph(const Graph& graph) { return "g " + Printer().graph_text(graph, "") + "\n"; }

}  // namespace cleave

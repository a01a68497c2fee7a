// The one file of this format that includes the JSON library.
#include "formats/torch/program.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/module_path.h"

namespace cleave::torch_format {
namespace {

using Json = nlohmann::json;
using Kind = aten::Argument::Kind;

constexpr int kSchemaMajor = 8;
constexpr int kDeepestNesting = 32;
// Stands in for a size that depends on data. It only has to differ from 0 and 1.
constexpr int64_t kMadeUpHint = 3;

const std::string& text_of(const Json& json) { return json.get_ref<const std::string&>(); }
const Json::array_t& list_of(const Json& json) { return json.get_ref<const Json::array_t&>(); }
const Json::object_t& map_of(const Json& json) { return json.get_ref<const Json::object_t&>(); }

int64_t integer_of(const Json& json) {
  if (!json.is_number_integer()) fail("it has a {} where an integer belongs", json.type_name());
  return json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX ? INT64_MAX : json.get<int64_t>();
}

const Json* optional_field(const Json& json, const char* key) {
  const auto found = json.find(key);
  return found == json.end() || found->is_null() ? nullptr : &*found;
}

std::string optional_text(const Json& json, const char* key) {
  const Json* field = optional_field(json, key);
  return field != nullptr ? text_of(*field) : "";
}

std::optional<int64_t> optional_integer(const Json& json, const char* key) {
  const Json* field = optional_field(json, key);
  return field != nullptr ? std::optional(integer_of(*field)) : std::nullopt;
}

// A union is an object with one key.
const Json::object_t::value_type& choice_of(const Json& json) {
  if (map_of(json).size() != 1) fail("it has an argument of {} kinds at once", json.size());
  return *map_of(json).begin();
}

DType dtype_of(const Json& code) {
  static const std::map<int64_t, DType> kTypes{
      {1, DType::kU8},          {2, DType::kI8},        {3, DType::kI16},     {4, DType::kI32},
      {5, DType::kI64},         {6, DType::kF16},       {7, DType::kF32},     {8, DType::kF64},
      {10, DType::kC64},        {11, DType::kC128},     {12, DType::kBool},   {13, DType::kBF16},
      {28, DType::kU16},        {29, DType::kF8E4M3FN}, {30, DType::kF8E5M2}, {31, DType::kF8E4M3FNUZ},
      {32, DType::kF8E5M2FNUZ}, {33, DType::kF8E8M0},   {34, DType::kU32},    {35, DType::kU64}};
  const auto found = kTypes.find(integer_of(code));
  if (found == kTypes.end()) fail("its element type {} is not supported", integer_of(code));
  return found->second;
}

int64_t example_of(const Json& size) {
  const auto& [tag, content] = choice_of(size);
  if (tag == "as_int") return integer_of(content);
  const Json* hint = optional_field(content, "hint");
  return hint != nullptr && hint->contains("as_int") ? integer_of(hint->at("as_int")) : kMadeUpHint;
}

TensorMeta parse_meta(const Json& json) {
  constexpr int kStridedLayout = 7;
  if (integer_of(json.at("layout")) != kStridedLayout) fail("it has a sparse or otherwise packed tensor");
  TensorMeta meta{.dtype = dtype_of(json.at("dtype"))};
  for (const Json& size : list_of(json.at("sizes"))) {
    meta.expressions.push_back(size.contains("as_expr") ? text_of(size.at("as_expr").at("expr_str")) : "");
    meta.strides.sizes.push_back(example_of(size));
    if (meta.strides.sizes.back() < 0) fail("it has a tensor of size {}", meta.strides.sizes.back());
  }
  for (const Json& step : list_of(json.at("strides"))) meta.strides.steps.push_back(example_of(step));
  if (meta.strides.steps.size() != meta.strides.sizes.size()) fail("a tensor's strides do not match its sizes");
  meta.strides.offset = example_of(json.at("storage_offset"));
  return meta;
}

double real_of(const Json& json) {
  if (!json.is_string()) return json.get<double>();
  const std::string& text = text_of(json);
  if (text != "NaN" && !text.ends_with("Infinity")) fail("\"{}\" is not a number", text);
  return text == "NaN" ? std::nan("") : text.starts_with('-') ? -HUGE_VAL : HUGE_VAL;
}

// Empty for a kind that is not one value.
std::optional<Item> parse_item(std::string_view tag, const Json& content, bool is_nested = false) {
  if (tag == "as_none" || tag == "as_device" || tag == "as_layout" || tag == "as_memory_format") return Item{};
  if (tag == "as_tensor") return Item{text_of(content.at("name"))};
  if (tag == "as_name") return Item{text_of(content)};
  if (tag == "as_int") return Item{.literal = integer_of(content)};
  if (tag == "as_float") return Item{.literal = real_of(content)};
  if (tag == "as_complex")
    return Item{.literal = real_of(content.at("real")), .imaginary = real_of(content.at("imag"))};
  if (tag == "as_bool") return Item{.literal = content.get<bool>()};
  if (is_nested || (!tag.starts_with("as_sym_") && tag != "as_optional_tensor")) return std::nullopt;
  return parse_item(choice_of(content).first, choice_of(content).second, true);
}

Body parse_body(const Json& json, int depth);

Operand parse_operand(const Json& json, int depth) {
  const auto& [tag, content] = choice_of(json);
  if (tag == "as_string") return {.kind = Kind::kText, .text = text_of(content)};
  if (tag == "as_scalar_type") return {.kind = Kind::kText, .text = std::string(format_as(dtype_of(content)))};
  if (tag == "as_graph") return {.body = std::make_shared<Body>(parse_body(content.at("graph"), depth + 1))};

  // A list's tag is the plural of its elements'.
  const bool is_list = content.is_array() && tag.ends_with('s');
  const std::string_view element_tag = std::string_view(tag).substr(0, tag.size() - (is_list ? 1 : 0));
  Operand operand{.kind = is_list ? Kind::kList : Kind::kOne};
  for (size_t i = 0; i < (is_list ? content.size() : 1); ++i) {
    const std::optional<Item> item = parse_item(element_tag, is_list ? content[i] : content);
    if (!item) return {.items = {Item{}}, .unknown_kind = tag};
    operand.items.push_back(*item);
  }
  return operand;
}

// With `spreads_lists` off, there is exactly one item for each entry.
std::vector<Item> parse_items(const Json& list, bool spreads_lists, int depth) {
  std::vector<Item> items;
  for (const Json& entry : list_of(list)) {
    std::vector<Item> found = parse_operand(entry, depth).items;
    if (!spreads_lists) found.resize(1);
    items.insert(items.end(), found.begin(), found.end());
  }
  return items;
}

// "torch.ops.aten.add.Tensor", "torch.ops.higher_order.cond" or "_operator.add".
void parse_target(std::string target, Instruction& instruction) {
  constexpr std::string_view kOperators = "torch.ops.";
  if (!target.starts_with(kOperators)) {
    instruction.library = "python";
    instruction.op = target.substr(target.rfind('.') + 1);
    return;
  }
  target.erase(0, kOperators.size());
  for (std::string* part : {&instruction.library, &instruction.op, &instruction.overload}) {
    *part = target.substr(0, target.find('.'));
    target.erase(0, part->size() + 1);
  }
}

// The stack is "key,path,class;key,path,class".
std::string module_prefix(std::string stack) {
  stack.erase(0, stack.rfind(';') + 1);
  stack.erase(0, stack.find(',') + 1);
  return module_path_with_slashes(stack.substr(0, stack.find(',')));
}

// The innermost frame of `File "model.py", line 12, in forward` that is not PyTorch's own.
std::string location_in(const std::string& trace) {
  constexpr std::string_view kFile = "File \"";
  constexpr std::string_view kLine = "\", line ";
  std::string location;
  for (size_t at = trace.find(kFile); at != std::string::npos; at = trace.find(kFile, at)) {
    const size_t end = trace.find(kLine, at);
    if (end == std::string::npos) break;
    const std::string path = trace.substr(at + kFile.size(), end - at - kFile.size());
    at = end + kLine.size();
    const std::string line = trace.substr(at, trace.find_first_not_of("0123456789", at) - at);
    if (location.empty() || path.find("/torch/") == std::string::npos)
      location = path.substr(path.rfind('/') + 1) + ":" + line;
  }
  return location;
}

Instruction parse_instruction(const Json& json, int depth) {
  Instruction instruction;
  parse_target(text_of(json.at("target")), instruction);
  const bool has_names = instruction.library != "python" && instruction.library != "higher_order";
  for (const Json& input : list_of(json.at("inputs"))) {
    instruction.operands.push_back(parse_operand(input.at("arg"), depth));
    if (has_names) instruction.operands.back().name = text_of(input.at("name"));
  }
  instruction.results = parse_items(json.at("outputs"), true, depth);
  std::string own_name = optional_text(json, "name");
  if (own_name.empty()) own_name = instruction.results.empty() ? instruction.op : instruction.results.front().name;
  const Json& metadata = json.at("metadata");
  instruction.name = module_prefix(optional_text(metadata, "nn_module_stack")) + own_name;
  instruction.location = location_in(optional_text(metadata, "stack_trace"));
  return instruction;
}

Body parse_body(const Json& json, int depth) {
  if (depth > kDeepestNesting) fail("its graphs are nested more than {} deep", kDeepestNesting);
  Body body{.inputs = parse_items(json.at("inputs"), false, depth),
            .outputs = parse_items(json.at("outputs"), false, depth)};
  for (const Json& node : list_of(json.at("nodes"))) body.instructions.push_back(parse_instruction(node, depth));
  for (const auto& [name, meta] : map_of(json.at("tensor_values"))) body.tensors[name] = parse_meta(meta);
  const auto add_numbers = [&](const char* table, DType type) {
    if (optional_field(json, table) == nullptr) return;
    for (const auto& [name, expression] : map_of(json.at(table))) body.numbers[name] = type;
  };
  add_numbers("sym_int_values", DType::kI64);
  add_numbers("sym_float_values", DType::kF64);
  add_numbers("sym_bool_values", DType::kBool);
  return body;
}

// The tree of the results is JSON inside a string, and the keys of a dictionary are JSON inside that.
std::vector<std::string> parse_output_keys(const Json& module) {
  const Json* calls = optional_field(module, "module_call_graph");
  const Json* signature = calls != nullptr && !calls->empty() ? optional_field(calls->at(0), "signature") : nullptr;
  if (signature == nullptr) return {};
  const Json tree = Json::parse(optional_text(*signature, "out_spec"), nullptr, false);
  const Json* context = tree.is_array() && tree.size() == 2 ? optional_field(tree[1], "context") : nullptr;
  if (context == nullptr || !context->is_string()) return {};
  const Json keys = Json::parse(text_of(*context), nullptr, false);
  std::vector<std::string> names;
  for (size_t i = 0; keys.is_array() && i < keys.size(); ++i) {
    const Json& child = tree[1].at("children_spec").at(i);
    if (!keys[i].is_string() || optional_field(child, "type") != nullptr) return {};
    names.push_back(text_of(keys[i]));
  }
  return names;
}

Program program_of(const Json& root) {
  const int64_t major = integer_of(root.at("schema_version").at("major"));
  if (major != kSchemaMajor) fail("its schema has version {}, and cleave reads version {}", major, kSchemaMajor);
  const Json& module = root.at("graph_module");
  Program program{.torch_version = optional_text(root, "torch_version"),
                  .body = parse_body(module.at("graph"), 0),
                  .output_keys = parse_output_keys(module)};
  for (const Json& spec : list_of(module.at("signature").at("input_specs"))) {
    const auto& [kind, content] = choice_of(spec);
    program.input_specs.push_back({kind, optional_text(content, (kind + "_name").c_str())});
  }
  for (const Json& spec : list_of(module.at("signature").at("output_specs"))) {
    const auto& [kind, content] = choice_of(spec);
    const std::string written = kind.substr(0, kind.rfind("_mutation"));
    program.output_specs.push_back({kind, optional_text(content, (written + "_name").c_str())});
  }
  if (const Json* ranges = optional_field(root, "range_constraints")) {
    for (const auto& [symbol, range] : map_of(*ranges)) {
      program.ranges[symbol] = {optional_integer(range, "min_val"), optional_integer(range, "max_val")};
    }
  }
  if (const Json* guards = optional_field(root, "guards_code")) {
    for (const Json& guard : list_of(*guards)) program.guards.push_back(text_of(guard));
  }
  if (program.input_specs.size() != program.body.inputs.size() ||
      program.output_specs.size() != program.body.outputs.size()) {
    fail("its signature does not match its graph");
  }
  return program;
}

}  // namespace

Program parse_program(std::string_view json) {
  try {
    return program_of(Json::parse(json));
  } catch (const Json::exception& error) {
    fail("its graph is damaged: {}", error.what());
  }
}

std::map<std::string, Payload> parse_payloads(std::string_view json) {
  try {
    const Json root = Json::parse(json);
    std::map<std::string, Payload> payloads;
    for (const auto& [name, entry] : map_of(root.at("config"))) {
      Payload& payload = payloads[name] = {text_of(entry.at("path_name")), entry.at("use_pickle").get<bool>()};
      if (!payload.is_pickled) payload.meta = parse_meta(entry.at("tensor_meta"));
    }
    return payloads;
  } catch (const Json::exception& error) {
    fail("its index of weights is damaged: {}", error.what());
  }
}

}  // namespace cleave::torch_format

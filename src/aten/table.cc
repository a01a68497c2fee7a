// Finds an operator's lowering, and binds arguments to its signature.
#include <algorithm>
#include <array>
#include <charconv>

#include "aten/families.h"

namespace cleave::aten {
namespace {

using Names = std::vector<std::string_view>;

Names split_text(std::string_view text, std::string_view separator) {
  Names pieces;
  while (!text.empty()) {
    pieces.push_back(text.substr(0, text.find(separator)));
    text.remove_prefix(std::min(text.size(), pieces.back().size() + separator.size()));
  }
  return pieces;
}

struct Parameter {
  Names names;
  bool is_tensor_list = false;
  std::optional<Argument> fallback;
};

struct Entry {
  Lowering lowering;
  std::string_view family;
  std::vector<Parameter> parameters;
};

Argument parse_default(std::string_view text) {
  if (text == "[]") return {.kind = Argument::Kind::kList};
  if (text == "True" || text == "False") return {.items = {text == "True"}};
  int64_t integer = 0;
  if (std::from_chars(text.begin(), text.end(), integer).ptr == text.end()) return {.items = {integer}};
  double real = 0;
  if (std::from_chars(text.begin(), text.end(), real).ptr == text.end()) return {.items = {real}};
  return {.kind = Argument::Kind::kText, .text = std::string(text)};
}

Parameter parse_parameter(std::string_view text) {
  Parameter parameter{.is_tensor_list = text.starts_with('*')};
  if (parameter.is_tensor_list) text.remove_prefix(1);
  const size_t end = text.find_first_of("=?");
  parameter.names = split_text(text.substr(0, end), "|");
  if (parameter.names.front() == "self") parameter.names.emplace_back("input");
  if (end == std::string_view::npos) return parameter;
  parameter.fallback = text[end] == '?' ? Argument{.items = {Expr()}} : parse_default(text.substr(end + 1));
  return parameter;
}

using Table = std::map<std::string, Entry, std::less<>>;

void add_family(Table& table, std::string_view family, const Lowerings& lowerings) {
  for (const Lowering& lowering : lowerings) {
    const std::string_view signature = lowering.signature;
    const size_t open = signature.find('(');
    Entry entry{lowering, family};
    for (const std::string_view text : split_text(signature.substr(open + 1, signature.size() - open - 2), ", ")) {
      entry.parameters.push_back(parse_parameter(text));
    }
    for (const std::string_view name : split_text(signature.substr(0, open), " ")) {
      if (!table.emplace(name, entry).second) bug("{} has two lowerings", name);
    }
  }
}

// ATen's operators go by their bare names, and others by "library::name".
const Table& table() {
  static const Table entries = [] {
    Table all;
#define CLEAVE_ADD(family) add_family(all, #family, family##_lowerings());
    CLEAVE_ATEN_FAMILIES(CLEAVE_ADD)
#undef CLEAVE_ADD
    return all;
  }();
  return entries;
}

const Entry* find_entry(const std::string& name, const std::string& overload) {
  auto found = table().find(name + "." + (overload.empty() ? "default" : overload));
  if (found == table().end()) found = table().find(name);
  return found == table().end() ? nullptr : &found->second;
}

// "add" for "add_", and "__and__" for "__iand__". Empty if the name is not that of an in-place operator.
std::string out_of_place_name(const std::string& name) {
  if (name.starts_with("__i") && name.ends_with("__")) return "__" + name.substr(3);
  return name.ends_with('_') && !name.ends_with("__") ? name.substr(0, name.size() - 1) : "";
}

// These say where and how PyTorch computes, not what.
bool has_no_bearing(std::string_view name) {
  constexpr std::array kNames{"cudnn_enable", "cudnn_enabled", "device",       "generator",  "implicit",
                              "layout",       "memory_format", "non_blocking", "pin_memory", "sparse_grad"};
  return std::ranges::find(kNames, name) != kNames.end();
}

// Arguments without names fill the open parameters in order. A list of tensors takes all that the others leave.
void name_by_position(const std::vector<Parameter>& parameters, std::vector<Argument>& arguments) {
  std::vector<Argument> unnamed;
  std::vector<Argument> named;
  for (Argument& argument : arguments) (argument.name.empty() ? unnamed : named).push_back(std::move(argument));
  std::vector<const Parameter*> open;
  for (const Parameter& parameter : parameters) {
    const auto fills = [&](const Argument& argument) { return std::ranges::count(parameter.names, argument.name) > 0; };
    if (std::ranges::none_of(named, fills)) open.push_back(&parameter);
  }
  size_t next = 0;
  for (size_t i = 0; i < open.size() && next < unnamed.size(); ++i) {
    Argument& argument = named.emplace_back(std::move(unnamed[next++]));
    argument.name = open[i]->names.front();
    if (!open[i]->is_tensor_list || argument.kind == Argument::Kind::kList) continue;
    argument.kind = Argument::Kind::kList;
    for (; unnamed.size() - next >= open.size() - i; ++next) argument.items = argument.items + unnamed[next].items;
  }
  for (; next < unnamed.size(); ++next) {
    if (unnamed[next].items.size() != 1 || unnamed[next].items.front()) fail("it has too many arguments");
  }
  arguments = std::move(named);
}

std::vector<Argument> bind_arguments(const std::vector<Parameter>& parameters, std::vector<Argument> given) {
  name_by_position(parameters, given);
  std::vector<Argument> bound;
  for (const Parameter& parameter : parameters) {
    const auto found = std::ranges::find_first_of(given, parameter.names, {}, &Argument::name);
    if (found == given.end() && !parameter.fallback) fail("its argument \"{}\" is missing", parameter.names.front());
    bound.push_back(found == given.end() ? *parameter.fallback : *found);
    bound.back().name = parameter.names.front();
    if (found != given.end()) given.erase(found);
  }
  for (const Argument& argument : given) {
    if (!has_no_bearing(argument.name)) fail("its argument \"{}\" is not supported", argument.name);
  }
  return bound;
}

}  // namespace

std::optional<Call> Call::bind(const std::string& name, const std::string& overload, std::vector<Argument> arguments) {
  constexpr std::string_view kAten = "aten::";
  constexpr std::string_view kCopy = "_copy";
  const std::string key = name.starts_with(kAten) ? name.substr(kAten.size()) : name;
  Call call;
  const Entry* entry = find_entry(key, overload);
  bool copies = false;
  if (entry == nullptr && key.ends_with(kCopy)) {
    entry = find_entry(key.substr(0, key.size() - kCopy.size()), overload);
    copies = true;
  } else if (entry == nullptr) {
    entry = find_entry(out_of_place_name(key), overload);
    // The likes of `unsqueeze_` change no element.
    call.is_in_place_ = entry != nullptr && (entry->lowering.traits & kView) == 0;
  }
  if (entry == nullptr) return std::nullopt;
  call.lowering_ = &entry->lowering;
  call.traits_ = copies ? entry->lowering.traits & ~(kView | kViewIfPossible | kKeepsOrder) : entry->lowering.traits;
  call.arguments_ = bind_arguments(entry->parameters, std::move(arguments));
  return call;
}

std::map<std::string, std::vector<std::string>> supported_operators() {
  std::map<std::string, std::vector<std::string>> families;
  for (const auto& [key, entry] : table()) {
    std::vector<std::string>& names = families[std::string(entry.family)];
    const std::string name = key.substr(0, key.find('.'));
    if (names.empty() || names.back() != name) names.push_back(name);
  }
  return families;
}

}  // namespace cleave::aten

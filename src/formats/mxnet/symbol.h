// The graph in NAME-symbol.json, with the differences between MXNet's releases taken out.
#pragma once

#include <compare>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "ir/attributes.h"

namespace cleave::mxnet_format {

struct Edge {
  size_t node = 0;
  size_t port = 0;
  auto operator<=>(const Edge&) const = default;
};

// Every attribute is a text, as Python prints the value. "None" is the same as absent. The getters throw Error for one
// that does not parse, or that is absent and has no fallback.
struct SymbolNode {
  bool is_variable() const { return op == "null"; }
  bool has(const std::string& key) const { return attributes.contains(key); }
  std::string text(const std::string& key, const char* fallback = nullptr) const;
  double real(const std::string& key, std::optional<double> fallback = std::nullopt) const;
  int64_t integer(const std::string& key, std::optional<int64_t> fallback = std::nullopt) const;
  bool flag(const std::string& key, bool fallback = false) const;
  // Tuples. An absent one is empty, and one number is a tuple of one.
  std::vector<double> reals(const std::string& key) const;
  Ints integers(const std::string& key) const;
  std::vector<std::optional<int64_t>> integers_or_none(const std::string& key) const;
  // With the kinds that their texts suggest, for whoever is to define an unknown operator.
  Attributes plain_attributes() const;

  // As MXNet's list_outputs has it.
  std::string output_name(size_t port) const;

  std::string name;
  std::string op;
  std::vector<Edge> inputs;
  std::map<std::string, std::string> attributes;
};

struct Symbol {
  // Each after those that it reads.
  std::vector<SymbolNode> nodes;
  std::vector<Edge> heads;
};

Symbol parse_symbol(std::string_view json);

}  // namespace cleave::mxnet_format

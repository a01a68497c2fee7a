// A target's table of the operators that its device has kernels for.
#pragma once

#include <initializer_list>
#include <map>
#include <string_view>

#include "ir/node.h"

namespace cleave {

// Gives the reason against this form of the operator, or null.
using Limit = const char* (*)(const Node&);

// A null limit has nothing against any node.
inline const char* reason_against(const Node& node, Limit limit) { return limit != nullptr ? limit(node) : nullptr; }

// `Entry` is what the target must know of an operator.
template <class Entry>
class OperatorTable {
 public:
  void add(std::initializer_list<std::string_view> names, const Entry& entry) {
    for (const std::string_view name : names) entries_.emplace(name, entry);
  }

  // By the operator's name alone. Null if it is not listed.
  const Entry* find(const Node& node) const {
    const auto found = entries_.find(node.op().name);
    return found != entries_.end() ? &found->second : nullptr;
  }

 private:
  std::map<std::string_view, Entry> entries_;
};

}  // namespace cleave

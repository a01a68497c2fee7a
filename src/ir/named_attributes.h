// Attributes spelled with their names, for nodes that no OpDef describes, such as the layers of another format.
#pragma once

#include "ir/attributes.h"

namespace cleave {

struct NamedAttribute : Attribute {
  template <class T>
  NamedAttribute(std::string_view key, T value) : Attribute(named(key, std::move(value))) {}
};

struct NamedAttributes : Attributes {
  NamedAttributes() = default;
  NamedAttributes(std::initializer_list<NamedAttribute> attributes) {
    for (const NamedAttribute& attribute : attributes) set(attribute);
  }
  // NOLINTNEXTLINE(google-explicit-constructor): a node's attributes may be passed on as they are.
  NamedAttributes(Attributes attributes) : Attributes(std::move(attributes)) {}

  NamedAttributes with(const NamedAttributes& changes) const { return Attributes::with(changes); }
};

}  // namespace cleave

// The attributes that an operator takes:
//
//   .attributes = {{attr::kAxis, 0}, required(attr::kTo), optional(attr::kEnd)}
#pragma once

#include <optional>

#include "ir/attributes.h"

namespace cleave {

struct AttributeDef {
  // An attribute with a default, which every node of the operator therefore has.
  template <class T, AttributeValue<T> V>
  AttributeDef(Attr<T> key, V value) : AttributeDef(Attribute(key, std::move(value))) {}
  explicit AttributeDef(Attribute value);
  AttributeDef(std::string_view key, size_t value_kind, bool must_be_given);

  std::string name;
  size_t kind;
  bool is_required = false;
  std::optional<Attribute> default_value;
};

template <class T>
AttributeDef required(Attr<T> key) {
  return {key.name, attribute_kind<T>(), true};
}

template <class T>
AttributeDef optional(Attr<T> key) {
  return {key.name, attribute_kind<T>(), false};
}

class AttributeSchema {
 public:
  AttributeSchema() = default;
  AttributeSchema(std::initializer_list<AttributeDef> definitions);

  // A copy that also takes these.
  AttributeSchema with(const AttributeSchema& more) const;

  bool declares(std::string_view name) const;
  Attributes declared_among(const Attributes& attributes) const;
  const Attributes& defaults() const { return defaults_; }
  // Names an attribute that is undeclared, of the wrong type, or required and missing. Empty if there is none.
  std::string violation(const Attributes& attributes) const;

 private:
  void add(const AttributeDef& definition);

  std::vector<AttributeDef> definitions_;
  Attributes defaults_;
};

}  // namespace cleave

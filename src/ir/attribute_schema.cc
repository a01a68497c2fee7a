#include "ir/attribute_schema.h"

#include <algorithm>

#include "base/error.h"

namespace cleave {

AttributeDef::AttributeDef(Attribute value)
    : name(value.name), kind(value.data.index()), default_value(std::move(value)) {}

AttributeDef::AttributeDef(std::string_view key, size_t value_kind, bool must_be_given)
    : name(key), kind(value_kind), is_required(must_be_given) {}

AttributeSchema::AttributeSchema(std::initializer_list<AttributeDef> definitions) {
  for (const AttributeDef& definition : definitions) add(definition);
}

AttributeSchema AttributeSchema::with(const AttributeSchema& more) const {
  AttributeSchema result = *this;
  for (const AttributeDef& definition : more.definitions_) result.add(definition);
  return result;
}

void AttributeSchema::add(const AttributeDef& definition) {
  definitions_.push_back(definition);
  if (definition.default_value) defaults_.set(*definition.default_value);
}

bool AttributeSchema::declares(std::string_view name) const {
  return std::ranges::find(definitions_, name, &AttributeDef::name) != definitions_.end();
}

Attributes AttributeSchema::declared_among(const Attributes& attributes) const {
  Attributes declared;
  for (const Attribute& attribute : attributes) {
    if (declares(attribute.name)) declared.set(attribute);
  }
  return declared;
}

std::string AttributeSchema::violation(const Attributes& attributes) const {
  for (const Attribute& attribute : attributes) {
    if (!declares(attribute.name)) return format("it takes no attribute \"{}\"", attribute.name);
  }
  for (const AttributeDef& definition : definitions_) {
    const Attribute* given = attributes.find(definition.name);
    if (given == nullptr && definition.is_required) return format("the attribute \"{}\" is missing", definition.name);
    if (given != nullptr && given->data.index() != definition.kind) {
      return format("the attribute \"{}\" must be {}", definition.name, describe_attribute_kind(definition.kind));
    }
  }
  return "";
}

}  // namespace cleave

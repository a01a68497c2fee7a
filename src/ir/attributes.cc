#include "ir/attributes.h"

#include <algorithm>
#include <array>
#include <bit>

#include "base/error.h"

namespace cleave {
namespace {

bool same_bits(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }

}  // namespace

Attribute Attribute::named(std::string_view name, Data data) {
  Attribute attribute;
  attribute.name = name;
  attribute.data = std::move(data);
  return attribute;
}

Attribute::Attribute() = default;
Attribute::Attribute(const Attribute&) = default;
Attribute::Attribute(Attribute&&) noexcept = default;
Attribute& Attribute::operator=(const Attribute&) = default;
Attribute& Attribute::operator=(Attribute&&) noexcept = default;
Attribute::~Attribute() = default;

bool Attribute::operator==(const Attribute& other) const {
  if (name != other.name || data.index() != other.data.index()) return false;
  if (const auto* real = std::get_if<float>(&data)) return same_bits(*real, std::get<float>(other.data));
  if (const auto* reals = std::get_if<std::vector<float>>(&data)) {
    return std::ranges::equal(*reals, std::get<std::vector<float>>(other.data), same_bits);
  }
  return data == other.data;
}

Attributes::Attributes(std::initializer_list<Attribute> attributes) {
  for (const Attribute& attribute : attributes) set(attribute);
}

const Attribute* Attributes::find(std::string_view name) const {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  return found == attributes_.end() ? nullptr : &*found;
}

template <class T>
const T& Attributes::stored(std::string_view name) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) fail("the attribute \"{}\" is missing", name);
  const T* value = std::get_if<T>(&attribute->data);
  if (value == nullptr) fail("the attribute \"{}\" must be {}", name, describe_attribute_kind(attribute_kind<T>()));
  return *value;
}

template const int64_t& Attributes::stored(std::string_view) const;
template const float& Attributes::stored(std::string_view) const;
template const std::string& Attributes::stored(std::string_view) const;
template const Ints& Attributes::stored(std::string_view) const;
template const std::vector<float>& Attributes::stored(std::string_view) const;
template const std::vector<std::string>& Attributes::stored(std::string_view) const;
template const Tensor& Attributes::stored(std::string_view) const;

void Attributes::set(Attribute attribute) {
  const auto place = std::ranges::lower_bound(attributes_, attribute.name, {}, &Attribute::name);
  if (place != attributes_.end() && place->name == attribute.name) {
    *place = std::move(attribute);
  } else {
    attributes_.insert(place, std::move(attribute));
  }
}

void Attributes::set_default(const Attribute& attribute) {
  if (find(attribute.name) == nullptr) set(attribute);
}

void Attributes::erase(std::string_view name) {
  const auto found = std::ranges::find(attributes_, name, &Attribute::name);
  if (found != attributes_.end()) attributes_.erase(found);
}

Attributes Attributes::with(const Attributes& changes) const {
  Attributes result = *this;
  for (const Attribute& change : changes) result.set(change);
  return result;
}

std::string_view describe_attribute_kind(size_t kind) {
  constexpr std::array<std::string_view, std::variant_size_v<Attribute::Data>> kDescriptions{
      "an integer",       "a float",           "a string", "a list of integers",
      "a list of floats", "a list of strings", "a tensor", "opaque"};
  return kDescriptions.at(kind);
}

}  // namespace cleave

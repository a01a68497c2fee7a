#include "ir/attributes.h"

#include <algorithm>
#include <bit>

#include "base/error.h"

namespace cleave {
namespace {

bool same_bits(float a, float b) { return std::bit_cast<uint32_t>(a) == std::bit_cast<uint32_t>(b); }

}  // namespace

Attribute::Attribute(std::string_view key, Data value) : name(key), data(std::move(value)) {}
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
const T& Attributes::get(std::string_view name, const char* kind) const {
  const Attribute* attribute = find(name);
  if (attribute == nullptr) fail("the attribute \"{}\" is missing", name);
  const T* value = std::get_if<T>(&attribute->data);
  if (value == nullptr) fail("the attribute \"{}\" must be {}", name, kind);
  return *value;
}

int64_t Attributes::integer(std::string_view name) const { return get<int64_t>(name, "an integer"); }
float Attributes::real(std::string_view name) const { return get<float>(name, "a float"); }
const std::string& Attributes::text(std::string_view name) const { return get<std::string>(name, "a string"); }
const Ints& Attributes::ints(std::string_view name) const { return get<Ints>(name, "a list of integers"); }
const Tensor& Attributes::tensor(std::string_view name) const { return get<Tensor>(name, "a tensor"); }

const std::vector<float>& Attributes::reals(std::string_view name) const {
  return get<std::vector<float>>(name, "a list of floats");
}

void Attributes::set(Attribute attribute) {
  const auto place = std::ranges::lower_bound(attributes_, attribute.name, {}, &Attribute::name);
  if (place != attributes_.end() && place->name == attribute.name) {
    *place = std::move(attribute);
  } else {
    attributes_.insert(place, std::move(attribute));
  }
}

void Attributes::set_default(const Attribute& attribute) {
  if (!has(attribute.name)) set(attribute);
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

}  // namespace cleave

// A node's named constants. Subgraphs are not attributes here: the node holds them itself.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "abi/attribute_key.h"
#include "tensor/tensor.h"

namespace cleave {

// A kind of attribute that we never look into, such as a type or a sparse tensor: its AttributeProto, serialised.
struct OpaqueAttribute {
  std::string bytes;
  bool operator==(const OpaqueAttribute&) const = default;
};

// How ONNX stores a T. It has no attribute of a boolean, an enumeration or a double.
template <class T>
using Stored = std::conditional_t<
    std::integral<T> || std::is_enum_v<T>, int64_t,
    std::conditional_t<std::floating_point<T>, float,
                       std::conditional_t<std::convertible_to<T, std::string_view>, std::string, T>>>;

// A V may be given for a key of type T. A fraction is never cut to an integer, nor a pointer read as a boolean.
template <class V, class T>
concept AttributeValue = std::convertible_to<V, T> && (std::integral<V> || !std::integral<T>);

struct Attribute {
  using Data = std::variant<int64_t, float, std::string, Ints, std::vector<float>, std::vector<std::string>, Tensor,
                            OpaqueAttribute>;

  template <class T, AttributeValue<T> V>
  Attribute(Attr<T> key, V value) : Attribute(named(key.name, static_cast<T>(std::move(value)))) {}

  // For a name that comes from a file or from text, or that goes into a file of another format.
  static Attribute named(std::string_view name, Data data);
  template <class T>
  static Attribute named(std::string_view name, T value) {
    return named(name, Data(static_cast<Stored<T>>(std::move(value))));
  }

  // Out of line: the variant's special members are slow to compile.
  Attribute(const Attribute&);
  Attribute(Attribute&&) noexcept;
  Attribute& operator=(const Attribute&);
  Attribute& operator=(Attribute&&) noexcept;
  ~Attribute();

  // Floats compare bit for bit.
  bool operator==(const Attribute& other) const;

  std::string name;
  Data data;

 private:
  Attribute();
};

// Sorted by name.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> attributes);

  // Null if there is none of that name.
  const Attribute* find(std::string_view name) const;

  template <class T>
  bool has(Attr<T> key) const {
    return find(key.name) != nullptr;
  }

  // Throws Error if it is missing or of another type. Neither can happen to one that the node's operator requires, or
  // has a default for.
  template <class T>
  decltype(auto) get(Attr<T> key) const {
    if constexpr (std::same_as<T, Stored<T>>) {
      return stored<T>(key.name);
    } else if constexpr (std::same_as<T, DType>) {
      return dtype_from_onnx(stored<int64_t>(key.name));
    } else {
      return static_cast<T>(stored<Stored<T>>(key.name));
    }
  }

  template <class T>
  T get_or(Attr<T> key, std::type_identity_t<T> fallback) const {
    if (has(key)) return get(key);
    return fallback;
  }

  void set(Attribute attribute);
  void set_default(const Attribute& attribute);
  void erase(std::string_view name);
  template <class T>
  void erase(Attr<T> key) {
    erase(key.name);
  }
  // A copy with these added or replaced.
  Attributes with(const Attributes& changes) const;

  auto begin() const { return attributes_.begin(); }
  auto end() const { return attributes_.end(); }
  bool empty() const { return attributes_.empty(); }
  bool operator==(const Attributes&) const = default;

 private:
  template <class T>
  const T& stored(std::string_view name) const;

  std::vector<Attribute> attributes_;
};

// The place of a key's type among the alternatives of Attribute::Data.
template <class T, size_t kIndex = 0>
constexpr size_t attribute_kind() {
  if constexpr (std::same_as<Stored<T>, std::variant_alternative_t<kIndex, Attribute::Data>>) {
    return kIndex;
  } else {
    return attribute_kind<T, kIndex + 1>();
  }
}

// "an integer", "a list of floats", ...
std::string_view describe_attribute_kind(size_t kind);

}  // namespace cleave

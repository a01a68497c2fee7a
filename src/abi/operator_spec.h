// How a stored operator is described. The compiler and the kernel library both read these descriptions, so the headers
// of this folder use only the standard library.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <variant>
#include <vector>

#include "abi/attribute_key.h"

namespace cleave {
// An operator's header also declares its definition and its rules, of which only the compiler knows more.
class Node;
struct OpDef;
struct Rule;
}  // namespace cleave

namespace cleave::abi {

inline constexpr std::string_view kDomain = "ai.cleave";

// Element types, by ONNX's numbers.
enum class Element : uint8_t {
  kFloat = 1,
  kUint8 = 2,
  kInt8 = 3,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10
};

// The bits of an IEEE half-precision number.
enum class Float16 : uint16_t {};

template <class T>
consteval Element element_of() {
  if constexpr (std::is_same_v<T, float>) return Element::kFloat;
  if constexpr (std::is_same_v<T, Float16>) return Element::kFloat16;
  if constexpr (std::is_same_v<T, uint8_t>) return Element::kUint8;
  if constexpr (std::is_same_v<T, int8_t>) return Element::kInt8;
  if constexpr (std::is_same_v<T, int16_t>) return Element::kInt16;
  if constexpr (std::is_same_v<T, int32_t>) return Element::kInt32;
  if constexpr (std::is_same_v<T, int64_t>) return Element::kInt64;
  if constexpr (std::is_same_v<T, bool>) return Element::kBool;
}

// An input or an output.
struct Port {
  // So that a port can index a node's inputs.
  constexpr operator size_t() const { return index; }  // NOLINT(google-explicit-constructor)

  size_t index;
  std::string_view name;
  Element element;
  bool is_required;
};

// A port whose element type is known to the C++ compiler.
template <class T>
struct PortOf : Port {};

template <class T = float>
consteval PortOf<T> required(size_t index, std::string_view name) {
  return {{index, name, element_of<T>(), true}};
}

template <class T = float>
consteval PortOf<T> optional(size_t index, std::string_view name) {
  return {{index, name, element_of<T>(), false}};
}

using Integers = std::vector<int64_t>;
using Reals = std::vector<float>;

// An attribute, and the value that it has where a node leaves it out. A list is then empty.
template <class T>
struct Setting : Attr<T> {
  using Default = std::conditional_t<std::is_same_v<T, std::string>, std::string_view,
                                     std::conditional_t<std::is_arithmetic_v<T>, T, std::monostate>>;

  constexpr Setting() = default;
  constexpr explicit Setting(std::string_view key) : Attr<T>{key} {}
  constexpr Setting(std::string_view key, Default value) : Attr<T>{key}, fallback(value), is_required(false) {}

  Default fallback{};
  bool is_required = true;
};

using AnySetting = std::variant<Setting<int64_t>, Setting<bool>, Setting<float>, Setting<std::string>,
                                Setting<Integers>, Setting<Reals>>;

struct OperatorSpec {
  // ONNX Runtime picks a kernel by this alone. The view ends in a null character.
  std::string_view name;
  // In any order, with the required ones at the lowest indices. No node has an input at an index that is not listed.
  std::span<const Port> inputs;
  std::span<const Port> outputs;
  std::span<const AnySetting> attributes;
  // Whether the runtime may give the last output the memory of the residual, if nothing else reads that.
  bool may_overwrite_residual = false;
  // If so, no ports are listed: a node has any number of inputs and outputs, of any element types.
  bool is_variadic = false;
};

// Null if there is none at this index.
constexpr const Port* port_at(std::span<const Port> ports, size_t index) {
  for (const Port& port : ports) {
    if (port.index == index) return &port;
  }
  return nullptr;
}

// One more than the highest index.
constexpr size_t port_count(std::span<const Port> ports, bool only_required = false) {
  size_t count = 0;
  for (const Port& port : ports) {
    if (port.index >= count && (port.is_required || !only_required)) count = port.index + 1;
  }
  return count;
}

// One array of Ts from single entries and from other such arrays.
template <class T, class... Parts>
consteval auto list_of(const Parts&... parts) {
  constexpr auto kSizeOf = []<class Part>(const Part* /*part*/) {
    if constexpr (std::is_convertible_v<Part, T>) {
      return size_t{1};
    } else {
      return std::tuple_size_v<Part>;
    }
  };
  constexpr size_t kCount = (kSizeOf(static_cast<const Parts*>(nullptr)) + ... + 0);
  std::array<T, kCount> list;
  size_t next = 0;
  const auto append = [&]<class Part>(const Part& part) {
    if constexpr (std::is_convertible_v<Part, T>) {
      list[next++] = T(part);
    } else {
      for (const auto& entry : part) list[next++] = T(entry);
    }
  };
  (append(parts), ...);
  return list;
}

}  // namespace cleave::abi

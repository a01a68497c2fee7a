// A node's named constants. Subgraphs are not attributes here: the node holds them itself.
#pragma once

#include <concepts>
#include <initializer_list>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "tensor/tensor.h"

namespace cleave {

// A kind of attribute that we never look into, such as a type or a sparse tensor: its AttributeProto, serialised.
struct OpaqueAttribute {
  std::string bytes;
  bool operator==(const OpaqueAttribute&) const = default;
};

struct Attribute {
  using Data = std::variant<int64_t, float, std::string, Ints, std::vector<float>, std::vector<std::string>, Tensor,
                            OpaqueAttribute>;

  Attribute(std::string_view key, Data value);
  template <std::integral T>
  Attribute(std::string_view key, T value) : Attribute(key, Data(static_cast<int64_t>(value))) {}
  template <std::floating_point T>
  Attribute(std::string_view key, T value) : Attribute(key, Data(static_cast<float>(value))) {}
  Attribute(std::string_view key, DType value) : Attribute(key, static_cast<int64_t>(value)) {}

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
};

// Sorted by name. Each getter throws Error if the attribute is missing or of another kind.
class Attributes {
 public:
  Attributes() = default;
  Attributes(std::initializer_list<Attribute> attributes);

  const Attribute* find(std::string_view name) const;
  bool has(std::string_view name) const { return find(name) != nullptr; }
  int64_t integer(std::string_view name) const;
  bool flag(std::string_view name) const { return integer(name) != 0; }
  float real(std::string_view name) const;
  const std::string& text(std::string_view name) const;
  const Ints& ints(std::string_view name) const;
  const std::vector<float>& reals(std::string_view name) const;
  const Tensor& tensor(std::string_view name) const;

  void set(Attribute attribute);
  void set_default(const Attribute& attribute);
  void erase(std::string_view name);
  // A copy with these added or replaced.
  Attributes with(const Attributes& changes) const;

  auto begin() const { return attributes_.begin(); }
  auto end() const { return attributes_.end(); }
  bool empty() const { return attributes_.empty(); }
  bool operator==(const Attributes&) const = default;

 private:
  template <class T>
  const T& get(std::string_view name, const char* kind) const;

  std::vector<Attribute> attributes_;
};

}  // namespace cleave

// TensorFlow's graphs, functions and nodes, in our own types. Only those who include messages.h need protobuf's
// headers.
#pragma once

#include <map>
#include <memory>
#include <optional>

#include "ir/attributes.h"
#include "ir/type.h"

namespace cleave::tensorflow_format {

namespace proto {
class AttrValue;
class FunctionDef;
class GraphDef;
class NodeDef;
}  // namespace proto

// An attribute that equals its default may be absent, so each getter takes the default, or gives an empty result.
class NodeDef {
 public:
  explicit NodeDef(std::shared_ptr<const proto::NodeDef> message);

  const proto::NodeDef& message() const { return *message_; }

  bool has(std::string_view key) const;
  bool has_dtype(std::string_view key) const;
  int64_t integer(std::string_view key, int64_t fallback = 0) const;
  bool flag(std::string_view key, bool fallback = false) const;
  float real(std::string_view key, float fallback) const;
  std::string text(std::string_view key, std::string_view fallback = "") const;
  DType dtype(std::string_view key, DType fallback = DType::kUnknown) const;
  Ints integers(std::string_view key) const;
  // Empty if the attribute is absent, or the rank is unknown.
  std::optional<Shape> shape(std::string_view key) const;
  std::vector<std::optional<Shape>> shapes(std::string_view key) const;
  Tensor tensor(std::string_view key) const;
  // One element of a tensor of strings, without copying the others.
  std::string string_element(std::string_view key, size_t index) const;
  std::string function(std::string_view key) const;
  std::vector<std::string> functions(std::string_view key) const;
  // Its numbers and texts, for whoever is to define an unknown operator.
  Attributes plain_attributes() const;

  std::string name;
  std::string op;
  std::vector<std::string> inputs;

 private:
  const proto::AttrValue* find(std::string_view key) const;
  // An empty value if it is absent.
  const proto::AttrValue& attribute(std::string_view key) const;

  std::shared_ptr<const proto::NodeDef> message_;
};

struct FunctionDef {
  explicit FunctionDef(const std::shared_ptr<const proto::FunctionDef>& message);

  std::vector<std::string> arguments;
  std::vector<NodeDef> nodes;
  // The tensor that each result is.
  std::vector<std::string> results;
  // The nodes that run for their effects.
  std::vector<std::string> effects;
};

class GraphDef {
 public:
  explicit GraphDef(std::shared_ptr<const proto::GraphDef> message);

  const proto::GraphDef& message() const { return *message_; }
  const std::vector<NodeDef>& nodes() const { return nodes_; }
  // With those of its functions.
  int64_t node_count() const { return node_count_; }
  int64_t producer_version() const;
  // Null if the library has none of that name.
  const FunctionDef* find_function(const std::string& name) const;

 private:
  std::shared_ptr<const proto::GraphDef> message_;
  std::vector<NodeDef> nodes_;
  int64_t node_count_ = 0;
  std::map<std::string, const proto::FunctionDef*> library_;
  // Converted when first called: most of a SavedModel's functions serve training and saving.
  mutable std::map<std::string, FunctionDef> functions_;
};

}  // namespace cleave::tensorflow_format

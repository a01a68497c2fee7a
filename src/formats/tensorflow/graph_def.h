// TensorFlow's messages for graphs, nodes, functions and tensors. text_format.cc lists their fields by name.
#pragma once

#include <optional>

#include "formats/tensorflow/message.h"
#include "ir/attributes.h"
#include "ir/type.h"

namespace cleave::tensorflow_format {

// The fields of an AttrValue, and of the list inside one.
namespace attr {
enum Field : uint8_t { kList = 1, kText, kInteger, kReal, kFlag, kType, kShape, kTensor, kListedFunction, kFunction };
}

// kUnknown for resources, variants and the like.
DType dtype_from_tensorflow(int64_t number);
int64_t dtype_to_tensorflow(DType dtype);
// From a TensorShapeProto. Empty if the rank is unknown.
std::optional<Shape> read_shape(const Message& shape);
// The same, for one that must be known in full.
Ints read_fixed_shape(const Message& shape);
Tensor read_tensor(const Message& tensor);

// An attribute that equals its default may be absent, so each getter takes the default, or gives an empty result.
struct NodeDef {
  explicit NodeDef(const Message& message);

  bool has(std::string_view key) const { return attributes.contains(key); }
  Message attribute(std::string_view key) const;
  int64_t integer(std::string_view key, int64_t fallback = 0) const;
  bool flag(std::string_view key, bool fallback = false) const;
  float real(std::string_view key, float fallback) const;
  std::string text(std::string_view key, std::string_view fallback = "") const;
  DType dtype(std::string_view key, DType fallback = DType::kUnknown) const;
  Ints integers(std::string_view key) const;
  std::string function(std::string_view key) const;
  // Its numbers and texts, for whoever is to define an unknown operator.
  Attributes plain_attributes() const;

  std::string name;
  std::string op;
  std::vector<std::string> inputs;
  std::map<std::string, Bytes, std::less<>> attributes;
};

// A NodeDef, from encoded AttrValues.
std::string encode_node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                        const std::map<std::string, std::string>& attributes);

struct FunctionDef {
  explicit FunctionDef(const Message& message);

  std::vector<std::string> arguments;
  std::vector<NodeDef> nodes;
  // The tensor that each result is.
  std::vector<std::string> results;
  // The nodes that run for their effects.
  std::vector<std::string> effects;
};

class GraphDef {
 public:
  explicit GraphDef(Message message);

  const Message& message() const { return message_; }
  const std::vector<NodeDef>& nodes() const { return nodes_; }
  // With those of its functions.
  int64_t node_count() const { return node_count_; }
  int64_t producer_version() const { return message_.message(4).integer(1); }
  // Null if the library has none of that name.
  const FunctionDef* find_function(const std::string& name) const;

 private:
  Message message_;
  std::vector<NodeDef> nodes_;
  int64_t node_count_ = 0;
  std::map<std::string, Message> library_;
  // Parsed when first called: most of a SavedModel's functions serve training and saving.
  mutable std::map<std::string, FunctionDef> functions_;
};

}  // namespace cleave::tensorflow_format

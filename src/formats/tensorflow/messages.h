// Parses TensorFlow's messages, and converts their types, shapes and tensors to ours and back.
#pragma once

#include <optional>

#include "base/bytes.h"
#include "formats/tensorflow/messages.pb.h"
#include "ir/type.h"
#include "tensor/tensor.h"

namespace cleave::tensorflow_format {

// Large tensors refer to `bytes`, and keep them alive. Throws Error if they are damaged or cut short.
void parse_binary(const Bytes& bytes, google::protobuf::Message& message);
// As in .pbtxt files. Fields that messages.proto leaves out are skipped. Throws Error with the line of a mistake.
void parse_text(std::string_view text, google::protobuf::Message& message);

// kUnknown for resources, variants and the like.
DType read_dtype(proto::DataType type);
// Empty if the rank is unknown.
std::optional<Shape> read_shape(const proto::TensorShape& shape);
// Throws Error unless every size is known.
Ints read_fixed_shape(const proto::TensorShape& shape);
Tensor read_tensor(const proto::Tensor& tensor);

proto::DataType write_dtype(DType dtype);
proto::TensorShape write_shape(const std::optional<Shape>& shape);
proto::Tensor write_tensor(const Tensor& tensor);

// Adds an attribute to the node, and returns its empty value.
proto::AttrValue& add_attribute(proto::NodeDef& node, std::string_view key);

}  // namespace cleave::tensorflow_format

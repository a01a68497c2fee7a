// Conversions between ONNX's messages and our types, tensors and attributes. Heavy: for formats/onnx only.
#pragma once

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <map>

#include "ir/attributes.h"
#include "ir/type.h"

namespace cleave::onnx_format {

// Finds tensors' bytes: in their messages, in the model file, or in data files beside it.
class TensorReader {
 public:
  // `model_path` is empty for a model that did not come from a file.
  TensorReader(Bytes model_file, std::string model_path)
      : model_file_(std::move(model_file)), model_path_(std::move(model_path)) {}

  Tensor read(const onnx::TensorProto& proto);
  Tensor read(const onnx::SparseTensorProto& proto);
  // The data files opened so far.
  std::vector<std::string> files() const;

 private:
  Bytes stored_bytes(const onnx::TensorProto& proto, size_t size);
  const Bytes& data_file(const std::string& location);

  Bytes model_file_;
  std::string model_path_;
  std::map<std::string, Bytes> files_;
  // A constant inside a function is read at every call, and must still be one weight.
  std::map<const onnx::TensorProto*, Bytes> copies_;
};

// Type, shape and name only.
void describe_tensor(const Tensor& tensor, const std::string& name, onnx::TensorProto& proto);
// With the elements.
void write_tensor(const Tensor& tensor, const std::string& name, onnx::TensorProto& proto);

// Named sizes become symbols; all others that are not fixed, fresh unknowns.
Type read_type(const onnx::TypeProto& proto);
// A size that is neither a constant nor a named symbol is left blank.
void write_type(const Type& type, onnx::TypeProto& proto);

template <class Message, class Predicate>
void remove_if(google::protobuf::RepeatedPtrField<Message>& list, const Predicate& predicate) {
  list.erase(std::remove_if(list.begin(), list.end(), predicate), list.end());
}

// To a model's or a function's.
void add_import(google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports, std::string_view domain,
                int version);

// Not for graphs.
Attribute read_attribute(const onnx::AttributeProto& proto, TensorReader& tensors);
void write_attribute(const Attribute& attribute, onnx::AttributeProto& proto);

}  // namespace cleave::onnx_format

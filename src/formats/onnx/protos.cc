#include "formats/onnx/protos.h"

#include "base/error.h"

namespace cleave::onnx_format {
namespace {

using onnx::AttributeProto;

Dim read_dim(const onnx::TensorShapeProto::Dimension& dim) {
  if (dim.has_dim_value() && dim.dim_value() >= 0) return dim.dim_value();
  // Some exporters give every free size the same placeholder name, which then says nothing of equality.
  const std::string& name = dim.dim_param();
  const bool is_placeholder = name.empty() || name == "?" || name == "None" || name == "-1" || name == "*";
  return is_placeholder ? Dim::unknown() : Dim::symbol(name);
}

struct AttributeWriter {
  AttributeProto& proto;

  void operator()(int64_t value) const {
    proto.set_type(AttributeProto::INT);
    proto.set_i(value);
  }
  void operator()(float value) const {
    proto.set_type(AttributeProto::FLOAT);
    proto.set_f(value);
  }
  void operator()(const std::string& value) const {
    proto.set_type(AttributeProto::STRING);
    proto.set_s(value);
  }
  void operator()(const Ints& values) const {
    proto.set_type(AttributeProto::INTS);
    for (const int64_t value : values) proto.add_ints(value);
  }
  void operator()(const std::vector<float>& values) const {
    proto.set_type(AttributeProto::FLOATS);
    for (const float value : values) proto.add_floats(value);
  }
  void operator()(const std::vector<std::string>& values) const {
    proto.set_type(AttributeProto::STRINGS);
    for (const std::string& value : values) proto.add_strings(value);
  }
  void operator()(const Tensor& value) const {
    proto.set_type(AttributeProto::TENSOR);
    write_tensor(value, "", *proto.mutable_t());
  }
  void operator()(const OpaqueAttribute& value) const {
    if (!proto.ParseFromString(value.bytes)) bug("an opaque attribute does not parse");
  }
};

}  // namespace

void describe_tensor(const Tensor& tensor, const std::string& name, onnx::TensorProto& proto) {
  for (const int64_t size : tensor.shape()) proto.add_dims(size);
  proto.set_data_type(static_cast<int>(tensor.dtype()));
  if (!name.empty()) proto.set_name(name);
}

void write_tensor(const Tensor& tensor, const std::string& name, onnx::TensorProto& proto) {
  describe_tensor(tensor, name, proto);
  for (const std::string& text : tensor.strings()) proto.add_string_data(text);
  if (tensor.dtype() != DType::kString) proto.set_raw_data(tensor.bytes().text());
}

Type read_type(const onnx::TypeProto& proto) {
  if (proto.value_case() == onnx::TypeProto::VALUE_NOT_SET) return {};
  if (!proto.has_tensor_type()) return {.container = proto.SerializeAsString()};
  Type type{dtype_from_onnx(proto.tensor_type().elem_type())};
  if (!proto.tensor_type().has_shape()) return type;
  type.shape.emplace();
  for (const auto& dim : proto.tensor_type().shape().dim()) type.shape->push_back(read_dim(dim));
  return type;
}

void write_type(const Type& type, onnx::TypeProto& proto) {
  if (!type.container.empty() && !proto.ParseFromString(type.container)) bug("a container type does not parse");
  if (type.dtype == DType::kUnknown) return;
  proto.mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return;
  onnx::TensorShapeProto& shape = *proto.mutable_tensor_type()->mutable_shape();
  for (const Dim size : *type.shape) {
    auto& dim = *shape.add_dim();
    if (size.is_constant()) dim.set_dim_value(size.value());
    if (size.is_symbol() && !size.has_unknown_since(0)) dim.set_dim_param(format_as(size));
  }
}

void add_import(google::protobuf::RepeatedPtrField<onnx::OperatorSetIdProto>& imports, std::string_view domain,
                int version) {
  onnx::OperatorSetIdProto& import = *imports.Add();
  import.set_domain(domain);
  import.set_version(version);
}

Attribute read_attribute(const AttributeProto& proto, TensorReader& tensors) {
  const std::string& name = proto.name();
  switch (proto.type()) {
    case AttributeProto::INT:
      return Attribute::named(name, proto.i());
    case AttributeProto::FLOAT:
      return Attribute::named(name, proto.f());
    case AttributeProto::STRING:
      return Attribute::named(name, proto.s());
    case AttributeProto::INTS:
      return Attribute::named(name, Ints(proto.ints().begin(), proto.ints().end()));
    case AttributeProto::FLOATS:
      return Attribute::named(name, std::vector<float>(proto.floats().begin(), proto.floats().end()));
    case AttributeProto::STRINGS:
      return Attribute::named(name, std::vector<std::string>(proto.strings().begin(), proto.strings().end()));
    case AttributeProto::TENSOR:
      return Attribute::named(name, tensors.read(proto.t()));
    case AttributeProto::GRAPHS:
      fail("the attribute \"{}\" is a list of graphs, which cleave cannot carry", name);
    case AttributeProto::UNDEFINED:
      fail("the attribute \"{}\" has no type", name);
    default:
      return Attribute::named(name, OpaqueAttribute{proto.SerializeAsString()});
  }
}

void write_attribute(const Attribute& attribute, AttributeProto& proto) {
  std::visit(AttributeWriter{proto}, attribute.data);
  proto.set_name(attribute.name);
}

}  // namespace cleave::onnx_format

// The one file that includes libonnx's schemas and shape inference.
#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <cctype>
#include <mutex>

#include "base/error.h"
#include "formats/onnx/lowering.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/protos.h"
#include "formats/onnx/signatures.h"

namespace cleave::onnx_format {
namespace {

const onnx::OpSchema* find_schema(std::string_view name, int opset) {
  return onnx::OpSchemaRegistry::Schema(std::string(name), std::min(opset, newest_schema_opset()), "");
}

// From "tensor(float16)". kUnknown for a container.
DType element_type_named(std::string_view text) {
  constexpr std::string_view kStart = "tensor(";
  if (!text.starts_with(kStart)) return DType::kUnknown;
  std::string name(text.substr(kStart.size(), text.size() - kStart.size() - 1));
  std::ranges::transform(name, name.begin(), [](unsigned char letter) { return std::toupper(letter); });
  onnx::TensorProto::DataType type = onnx::TensorProto::UNDEFINED;
  return onnx::TensorProto::DataType_Parse(name, &type) ? dtype_from_onnx(type) : DType::kUnknown;
}

std::vector<std::set<DType>> tensor_types(const std::vector<onnx::OpSchema::FormalParameter>& parameters) {
  std::vector<std::set<DType>> all;
  for (const auto& parameter : parameters) {
    std::set<DType>& types = all.emplace_back();
    for (const onnx::DataType type : parameter.GetTypes()) {
      types.insert(element_type_named(*type));
    }
  }
  return all;
}

Signature signature_of(const onnx::OpSchema& schema) {
  Signature signature{.min_inputs = static_cast<size_t>(schema.min_input()),
                      .max_inputs = static_cast<size_t>(schema.max_input()),
                      .min_outputs = static_cast<size_t>(schema.min_output()),
                      .max_outputs = static_cast<size_t>(schema.max_output()),
                      .is_deprecated = schema.Deprecated(),
                      .input_types = tensor_types(schema.inputs()),
                      .output_types = tensor_types(schema.outputs())};
  for (const auto& input : schema.inputs()) {
    signature.input_type_names.push_back(input.GetIsHomogeneous() ? input.GetTypeStr() : "");
  }
  TensorReader tensors({}, "");
  for (const auto& [name, attribute] : schema.attributes()) {
    signature.attribute_names.insert(name);
    if (attribute.type == onnx::AttributeProto::FLOAT || attribute.type == onnx::AttributeProto::FLOATS)
      signature.real_attribute_names.insert(name);
    if (attribute.default_value.has_type()) signature.defaults.set(read_attribute(attribute.default_value, tensors));
  }
  return signature;
}

// Runs a schema's inference on one node. Symbolic sizes travel through it under made-up names.
class NodeInference {
 public:
  explicit NodeInference(const Node& node) : types_(node.inputs().size()), data_(node.inputs().size()) {
    proto_.set_op_type(node.op().name);
    for (const Attribute& attribute : node.attributes()) write_attribute(attribute, *proto_.add_attribute());
    for (size_t i = 0; i < node.inputs().size(); ++i) add_input(node.input(i), i);
    for (const Value* output : node.outputs()) {
      proto_.add_output(output->is_omitted() ? "" : format("out{}", proto_.output_size()));
    }
  }

  Types run(const onnx::OpSchema& schema) {
    const onnx::ShapeInferenceOptions options;
    onnx::shape_inference::InferenceContextImpl context(proto_, types_by_name_, data_by_name_, {}, options);
    try {
      schema.Verify(proto_);
      schema.GetTypeAndShapeInferenceFunction()(context);
      schema.CheckInputOutputType(context);
    } catch (const std::exception&) {
      // Whether the node is valid is the runtime's to say. Only the element types found so far are kept.
      Types types = results(context);
      for (Type& type : types) type = {type.dtype};
      return types;
    }
    return results(context);
  }

 private:
  void add_input(const Value* input, size_t index) {
    const std::string name = input != nullptr ? format("in{}", index) : "";
    proto_.add_input(name);
    if (input == nullptr) return;
    Type type = input->type();
    if (type.shape) {
      for (Dim& size : *type.shape) size = size.is_constant() ? size : alias_of(size);
    }
    write_type(type, types_[index]);
    types_by_name_[name] = &types_[index];
    if (input->constant() == nullptr || !input->constant()->is_small()) return;
    write_tensor(*input->constant(), name, data_[index]);
    data_by_name_[name] = &data_[index];
  }

  Dim alias_of(Dim size) {
    auto found = std::ranges::find(sizes_, size);
    if (found == sizes_.end()) found = sizes_.insert(found, size);
    return aliases_.emplace_back(Dim::symbol(format("cleave#{}", found - sizes_.begin())), size).first;
  }

  Types results(onnx::shape_inference::InferenceContextImpl& context) const {
    Types types;
    for (size_t i = 0; i < context.getNumOutputs(); ++i) {
      Type& type = types.emplace_back(read_type(*context.getOutputType(i)));
      if (!type.shape) continue;
      for (Dim& size : *type.shape) {
        const auto alias = std::ranges::find(aliases_, size, &std::pair<Dim, Dim>::first);
        if (!size.is_constant()) size = alias != aliases_.end() ? alias->second : Dim::unknown();
      }
    }
    return types;
  }

  onnx::NodeProto proto_;
  std::vector<onnx::TypeProto> types_;
  std::vector<onnx::TensorProto> data_;
  std::unordered_map<std::string, onnx::TypeProto*> types_by_name_;
  std::unordered_map<std::string, const onnx::TensorProto*> data_by_name_;
  std::vector<Dim> sizes_;
  std::vector<std::pair<Dim, Dim>> aliases_;
};

// A container's element sizes carry the made-up names, which mean nothing at the next node.
void forget_size_names(onnx::TypeProto& type) {
  if (type.has_sequence_type()) forget_size_names(*type.mutable_sequence_type()->mutable_elem_type());
  if (type.has_optional_type()) forget_size_names(*type.mutable_optional_type()->mutable_elem_type());
  if (!type.has_tensor_type() || !type.tensor_type().has_shape()) return;
  for (auto& dim : *type.mutable_tensor_type()->mutable_shape()->mutable_dim()) {
    if (dim.has_dim_param()) dim.clear_dim_param();
  }
}

class OnnxSchemas final : public Schemas {
 public:
  Types infer(const Node& node) const override {
    const onnx::OpSchema* schema = node.op().domain.empty() ? find_schema(node.op().name, INT32_MAX) : nullptr;
    const auto is_untyped = [](const Value* input) {
      return input != nullptr && input->dtype() == DType::kUnknown && input->type().container.empty();
    };
    if (schema == nullptr || !node.subgraphs().empty() || std::ranges::any_of(node.inputs(), is_untyped)) return {};
    Types types = NodeInference(node).run(*schema);
    for (Type& type : types) {
      onnx::TypeProto container;
      if (type.container.empty() || !container.ParseFromString(type.container)) continue;
      forget_size_names(container);
      type.container = container.SerializeAsString();
    }
    return types;
  }

  std::string why_unwritable(const Node& node, int opset) const override {
    try {
      check_types(node, spell(node, opset), opset);
      return "";
    } catch (const Error& error) {
      return error.what();
    }
  }
};

}  // namespace

void Signature::check_types_agree(const Values& inputs) const {
  std::map<std::string_view, DType> chosen;
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& parameter = input_type_names.at(std::min(i, input_type_names.size() - 1));
    const DType dtype = inputs[i] != nullptr ? inputs[i]->dtype() : DType::kUnknown;
    if (parameter.empty() || dtype == DType::kUnknown) continue;
    const DType first = chosen.try_emplace(parameter, dtype).first->second;
    if (first != dtype) fail("its inputs are of {} and of {}, but must be of one type", first, dtype);
  }
}

int newest_schema_opset() {
  static const int newest = onnx::OpSchemaRegistry::DomainToVersionRange::Instance().Map().at("").second;
  return newest;
}

const Signature* find_signature(std::string_view name, int opset) {
  const onnx::OpSchema* schema = find_schema(name, opset);
  if (schema == nullptr) return nullptr;
  static std::mutex mutex;
  static std::map<const onnx::OpSchema*, Signature> signatures;
  const std::scoped_lock lock(mutex);
  const auto found = signatures.find(schema);
  return found != signatures.end() ? &found->second : &(signatures[schema] = signature_of(*schema));
}

std::shared_ptr<const Schemas> schemas() { return std::make_shared<OnnxSchemas>(); }

}  // namespace cleave::onnx_format

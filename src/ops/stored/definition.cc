#include "ops/stored/definition.h"

namespace cleave {
namespace {

static_assert(abi::kDomain == kCleaveDomain);

std::vector<const OpDef*>& registered() {
  static std::vector<const OpDef*> operators;
  return operators;
}

template <class T>
AttributeDef definition_of(const abi::Setting<T>& setting) {
  const Attr<T> key = setting;
  if (setting.is_required) return required(key);
  if constexpr (std::is_same_v<typename abi::Setting<T>::Default, std::monostate>) {
    return optional(key);
  } else {
    return {key, T(setting.fallback)};
  }
}

}  // namespace

void check_ports(const Node& node, const abi::OperatorSpec& spec) {
  for (size_t index = 0; index < node.inputs().size(); ++index) {
    const Value* input = node.input(index);
    if (input == nullptr) continue;
    const abi::Port* port = abi::port_at(spec.inputs, index);
    if (port == nullptr) fail("it can have no input at place {}", index);
    const DType wanted = dtype_from_onnx(static_cast<int>(port->element));
    if (input->dtype() != wanted && input->dtype() != DType::kUnknown)
      fail("{} is {}, expected {}", port->name, input->dtype(), wanted);
  }
  // Bodies multiply such sizes, which must not overflow.
  for (const abi::AnySetting& setting : spec.attributes) {
    const auto* key = std::get_if<abi::Setting<int64_t>>(&setting);
    if (key == nullptr || !node.has(*key)) continue;
    if (const int64_t value = node.get(*key); value < INT32_MIN || value > INT32_MAX)
      fail("{} is {}, which is out of range", key->name, value);
  }
}

OpDef with_spec(const abi::OperatorSpec& spec, OpDef definition) {
  definition.name = spec.name;
  definition.domain = abi::kDomain;
  definition.min_inputs = static_cast<int>(abi::port_count(spec.inputs, /*only_required=*/true));
  definition.max_inputs = static_cast<int>(abi::port_count(spec.inputs));
  for (const abi::AnySetting& setting : spec.attributes) {
    const AttributeDef attribute = std::visit([](const auto& typed) { return definition_of(typed); }, setting);
    definition.attributes = definition.attributes.with({attribute});
  }
  return definition;
}

StoredOperators::StoredOperators(std::initializer_list<const OpDef*> operators) {
  registered().insert(registered().end(), operators);
}

const std::vector<const OpDef*>& StoredOperators::all() { return registered(); }

Values inputs_with(Values inputs, size_t index, Value* value) {
  inputs.resize(std::max(inputs.size(), index + 1));
  inputs[index] = value;
  return inputs;
}

}  // namespace cleave

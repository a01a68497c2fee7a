// What an adapter can ask about its node when the model loads.
#include "oplib/runtime_api.h"

namespace cleave::oplib {
namespace {

template <class T, class Getter>
bool read_list(Getter getter, const OrtKernelInfo* info, const std::string& name, T& list) {
  size_t size = 0;
  if (!succeeded(getter(info, name.c_str(), nullptr, &size))) return false;
  list.resize(size);
  check(getter(info, name.c_str(), list.data(), &size));
  return true;
}

}  // namespace

size_t Attributes::input_count() const {
  size_t count = 0;
  check(api().KernelInfo_GetInputCount(info_, &count));
  return count;
}

size_t Attributes::output_count() const {
  size_t count = 0;
  check(api().KernelInfo_GetOutputCount(info_, &count));
  return count;
}

Attributes Attributes::with_operands(abi::Integers operands) const {
  Attributes step = *this;
  step.operands_ = std::move(operands);
  return step;
}

const void* Attributes::constant_input(size_t index, AnyInput& input) const {
  if (operands_) {
    if (index >= operands_->size() || (*operands_)[index] < 0) return nullptr;
    index = static_cast<size_t>((*operands_)[index]);
  }
  if (index >= input_count()) return nullptr;
  int is_constant = 0;
  const OrtValue* value = nullptr;
  check(api().KernelInfoGetConstantInput_tensor(info_, index, &is_constant, &value));
  return is_constant != 0 ? open_tensor(value, input) : nullptr;
}

bool Attributes::read(const std::string& name, int64_t& value) const {
  return succeeded(api().KernelInfoGetAttribute_int64(info_, name.c_str(), &value));
}

bool Attributes::read(const std::string& name, bool& value) const {
  int64_t number = 0;
  const bool is_found = read(name, number);
  value = number != 0;
  return is_found;
}

bool Attributes::read(const std::string& name, float& value) const {
  return succeeded(api().KernelInfoGetAttribute_float(info_, name.c_str(), &value));
}

bool Attributes::read(const std::string& name, std::string& value) const {
  if (!read_list(api().KernelInfoGetAttribute_string, info_, name, value)) return false;
  value.pop_back();  // The null character.
  return true;
}

bool Attributes::read(const std::string& name, abi::Integers& value) const {
  return read_list(api().KernelInfoGetAttributeArray_int64, info_, name, value);
}

bool Attributes::read(const std::string& name, abi::Reals& value) const {
  return read_list(api().KernelInfoGetAttributeArray_float, info_, name, value);
}

}  // namespace cleave::oplib

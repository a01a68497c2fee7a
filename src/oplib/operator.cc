#include "oplib/operator.h"

namespace cleave::oplib {

std::string to_string(const Ints& list) {
  std::string text = "[";
  for (const int64_t entry : list) {
    if (text.size() > 1) text += ',';
    text += std::to_string(entry);
  }
  return text + "]";
}

void fail(const std::string& message) { throw std::invalid_argument(message); }

const float* Input::with_shape(const Ints& expected) const {
  if (is_present && shape != expected) reject(to_string(expected));
  return data;
}

void Input::reject(const std::string& expected) const {
  fail(std::string(name) + " is " + to_string(shape) + ", expected " + expected);
}

Input Call::required_input(size_t index, const char* name) const {
  Input found = input(index, name);
  if (!found.is_present) fail(std::string(name) + " is missing");
  return found;
}

}  // namespace cleave::oplib

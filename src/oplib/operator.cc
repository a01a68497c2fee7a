#include "oplib/operator.h"

#include <algorithm>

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

void Input::check_volume() const {
  constexpr int64_t kLargestVolume = int64_t{1} << 36;
  int64_t volume = 1;
  for (const int64_t size : shape) {
    if (size > kLargestVolume / volume) reject("smaller sizes");
    volume *= std::max<int64_t>(size, 1);
  }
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

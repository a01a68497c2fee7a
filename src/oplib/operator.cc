#include "oplib/operator.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace cleave::oplib {
namespace {

constinit const Registration* newest_registration = nullptr;

}  // namespace

std::string to_string(const Ints& list) {
  std::string text = "[";
  for (const int64_t entry : list) {
    if (text.size() > 1) text += ',';
    text += std::to_string(entry);
  }
  return text + "]";
}

void fail(const std::string& message) { throw std::invalid_argument(message); }

void AnyInput::check_shape(const Ints& expected) const {
  if (is_present && shape != expected) reject(to_string(expected));
}

void AnyInput::check_volume() const {
  constexpr int64_t kLargestVolume = int64_t{1} << 36;
  int64_t volume = 1;
  for (const int64_t size : shape) {
    if (size > kLargestVolume / volume) reject("smaller sizes");
    volume *= std::max<int64_t>(size, 1);
  }
}

void AnyInput::reject(const std::string& expected) const {
  fail(std::string(name) + " is " + to_string(shape) + ", expected " + expected);
}

bool Invocation::dwarf_denormals(std::initializer_list<abi::PortOf<float>> factors) const {
  // A product of three such numbers is still 2^36 times any denormal.
  constexpr float kLargeEnough = 0x1p-30F;
  return std::ranges::all_of(factors, [&](const abi::PortOf<float>& port) {
    const Input factor = input(port);
    const int64_t count = std::reduce(factor.shape.begin(), factor.shape.end(), int64_t{1}, std::multiplies());
    // The search nearly always ends within the first few elements.
    return !factor.is_present ||
           std::any_of(factor.data, factor.data + count, [](float x) { return std::abs(x) >= kLargeEnough; });
  });
}

Registration::Registration(const abi::OperatorSpec& operator_spec, Factory factory) noexcept
    : spec(operator_spec), make(factory), next(std::exchange(newest_registration, this)) {}

const Registration* Registration::first() { return newest_registration; }

}  // namespace cleave::oplib

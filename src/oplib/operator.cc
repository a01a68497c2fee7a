#include "oplib/operator.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <utility>

namespace cleave::oplib {
namespace {

constinit const Registration* newest_registration = nullptr;

// The search nearly always ends at once. It goes by blocks, which the compiler vectorises, for the tensors of zeros.
bool dwarfs_denormals(const float* floats, int64_t count) {
  // A product of three such numbers is still 2^36 times any denormal.
  const auto is_large = [](float x) { return std::abs(x) >= 0x1p-30F; };
  if (count > 0 && is_large(floats[0])) return true;
  constexpr int kBlock = 16;
  for (; count >= kBlock; count -= kBlock, floats += kBlock) {
    int large = 0;
    for (int i = 0; i < kBlock; ++i) large += static_cast<int>(is_large(floats[i]));
    if (large > 0) return true;
  }
  return std::any_of(floats, floats + count, is_large);
}

}  // namespace

std::string to_string(const Ints& list) {
  std::string text = "[";
  for (const int64_t entry : list) {
    if (text.size() > 1) text += ',';
    text += std::to_string(entry);
  }
  return text + "]";
}

int64_t product(const Ints& sizes) { return std::reduce(sizes.begin(), sizes.end(), int64_t{1}, std::multiplies()); }

int64_t bytes_of(abi::Element element) {
  using enum abi::Element;
  switch (element) {
    case kBool:
    case kInt8:
    case kUint8:
      return 1;
    case kFloat16:
    case kInt16:
      return 2;
    case kFloat:
    case kInt32:
      return 4;
    case kInt64:
      return 8;
  }
  return 0;
}

void fail(const std::string& message) { throw std::invalid_argument(message); }

void AnyInput::check_shape(const Ints& expected) const {
  if (is_present && shape != expected) reject(to_string(expected));
}

void AnyInput::check_volume() const {
  constexpr int64_t kLargestVolume = int64_t{1} << 36;
  int64_t volume = 1;
  for (const int64_t size : shape) {
    if (__builtin_mul_overflow(volume, std::max<int64_t>(size, 1), &volume) || volume > kLargestVolume)
      reject("smaller sizes");
  }
}

void AnyInput::reject(const std::string& expected) const {
  fail(std::string(name) + " is " + to_string(shape) + ", expected " + expected);
}

const void* Invocation::read_input(const abi::Port& port, AnyInput& input) const {
  const void* data = tensors_.read_input(port.index, input);
  input.name = port.name;
  if (!input.is_present) return nullptr;
  if (input.element != port.element) fail(std::string(port.name) + " has the wrong element type");
  input.check_volume();
  return data;
}

kernels::Denormals Invocation::denormals_beside(std::initializer_list<abi::PortOf<float>> factors) const {
  const bool are_dwarfed = std::ranges::all_of(factors, [&](const abi::PortOf<float>& port) {
    const Input factor = input(port);
    return !factor.is_present || dwarfs_denormals(factor.data, factor.count());
  });
  return are_dwarfed ? kernels::Denormals::kFlushed : kernels::Denormals::kKept;
}

Registration::Registration(const abi::OperatorSpec& operator_spec, Factory factory) noexcept
    : spec(operator_spec), make(factory), next(std::exchange(newest_registration, this)) {}

const Registration* Registration::first() { return newest_registration; }

}  // namespace cleave::oplib

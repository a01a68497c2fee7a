// A dense, row-major tensor in the host's memory. Copies of an Array share its elements.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cleave/error.h"

namespace cleave {

// Numbered as in ONNX.
enum class ElementType : uint8_t {
  kFloat32 = 1,
  kUInt8 = 2,
  kInt8 = 3,
  kUInt16 = 4,
  kInt16 = 5,
  kInt32 = 6,
  kInt64 = 7,
  kBool = 9,
  kFloat16 = 10,
  kFloat64 = 11,
  kUInt32 = 12,
  kUInt64 = 13,
  kComplex64 = 14,
  kComplex128 = 15,
  kBFloat16 = 16,
};

template <class T>
struct ElementTypeOf;
template <>
struct ElementTypeOf<float> : std::integral_constant<ElementType, ElementType::kFloat32> {};
template <>
struct ElementTypeOf<double> : std::integral_constant<ElementType, ElementType::kFloat64> {};
template <>
struct ElementTypeOf<uint8_t> : std::integral_constant<ElementType, ElementType::kUInt8> {};
template <>
struct ElementTypeOf<int32_t> : std::integral_constant<ElementType, ElementType::kInt32> {};
template <>
struct ElementTypeOf<int64_t> : std::integral_constant<ElementType, ElementType::kInt64> {};

struct CLEAVE_API Array {
  ElementType type = ElementType::kFloat32;
  std::vector<int64_t> shape;
  const void* data = nullptr;
  // Keeps `data` alive. It may be null in an input that outlives the call.
  std::shared_ptr<const void> owner;

  // Takes the elements over. Throws Error if their number does not fit the shape.
  template <class T>
  static Array of(std::vector<T> elements, std::vector<int64_t> shape) {
    const auto kept = std::make_shared<const std::vector<T>>(std::move(elements));
    Array array{ElementTypeOf<T>::value, std::move(shape), kept->data(), kept};
    if (array.size() != kept->size()) throw Error("the number of elements does not fit the shape");
    return array;
  }

  // The number of elements. Throws Error for a negative or overflowing shape.
  size_t size() const;

  // Throws Error if they are of another type.
  template <class T>
  std::span<const T> elements() const {
    if (type != ElementTypeOf<T>::value) throw Error("the array's elements are of another type");
    return {static_cast<const T*>(data), size()};
  }
};

}  // namespace cleave

// Passes cleave::Array to and from Python without copies: anything with DLPack or a buffer in, NumPy arrays out.
#pragma once

#include <nanobind/ndarray.h>

#include <algorithm>
#include <array>

#include "cleave/array.h"

namespace cleave::python {

namespace dlpack = nanobind::dlpack;

struct TypePair {
  ElementType ours;
  dlpack::dtype_code code;
  uint8_t bits;

  dlpack::dtype theirs() const { return {static_cast<uint8_t>(code), bits, 1}; }
};

inline constexpr auto kTypes = std::to_array<TypePair>({
    {ElementType::kFloat32, dlpack::dtype_code::Float, 32},
    {ElementType::kInt64, dlpack::dtype_code::Int, 64},
    {ElementType::kInt32, dlpack::dtype_code::Int, 32},
    {ElementType::kInt16, dlpack::dtype_code::Int, 16},
    {ElementType::kInt8, dlpack::dtype_code::Int, 8},
    {ElementType::kUInt64, dlpack::dtype_code::UInt, 64},
    {ElementType::kUInt32, dlpack::dtype_code::UInt, 32},
    {ElementType::kUInt16, dlpack::dtype_code::UInt, 16},
    {ElementType::kUInt8, dlpack::dtype_code::UInt, 8},
    {ElementType::kBool, dlpack::dtype_code::Bool, 8},
    {ElementType::kFloat16, dlpack::dtype_code::Float, 16},
    {ElementType::kFloat64, dlpack::dtype_code::Float, 64},
    {ElementType::kBFloat16, dlpack::dtype_code::Bfloat, 16},
    {ElementType::kComplex64, dlpack::dtype_code::Complex, 64},
    {ElementType::kComplex128, dlpack::dtype_code::Complex, 128},
});

}  // namespace cleave::python

// NOLINTBEGIN(readability-identifier-naming): nanobind asks for these names.
template <>
struct nanobind::detail::type_caster<cleave::Array> {
  NB_TYPE_CASTER(cleave::Array, const_name("numpy.ndarray"))

  bool from_python(handle source, uint32_t flags, cleanup_list* cleanup) noexcept {
    using View = ndarray<ro, c_contig, device::cpu>;
    make_caster<View> caster;
    if (source.is_none() || !caster.from_python(source, flags, cleanup)) return false;
    const auto view = std::make_shared<const View>(std::move(caster.value));
    const auto* pair = std::ranges::find(cleave::python::kTypes, view->dtype(), &cleave::python::TypePair::theirs);
    if (pair == cleave::python::kTypes.end()) return false;
    value = {pair->ours, {view->shape_ptr(), view->shape_ptr() + view->ndim()}, view->data(), view};
    return true;
  }

  static handle from_cpp(const cleave::Array& array, rv_policy /*policy*/, cleanup_list* cleanup) noexcept {
    using Owner = std::shared_ptr<const void>;
    if (array.type == cleave::ElementType::kBFloat16) {
      PyErr_SetString(PyExc_TypeError, "a result is of type bfloat16, which NumPy does not have");
      return {};
    }
    const auto* pair = std::ranges::find(cleave::python::kTypes, array.type, &cleave::python::TypePair::ours);
    const capsule owner(new Owner(array.owner), [](void* held) noexcept { delete static_cast<Owner*>(held); });
    const std::vector<size_t> shape(array.shape.begin(), array.shape.end());
    // Nobody else holds a result's memory, so Python may write to it.
    const ndarray<numpy> result(const_cast<void*>(array.data), shape.size(), shape.data(), owner, nullptr,
                                pair->theirs());
    return make_caster<ndarray<numpy>>::from_cpp(result, rv_policy::reference, cleanup);
  }
};
// NOLINTEND(readability-identifier-naming)

// Takes a Python string as os.fsencode does, so that a file name that is not UTF-8 keeps its bytes.
#pragma once

#include <nanobind/nanobind.h>

#include <string>

namespace cleave::python {

struct OsString {
  std::string bytes;
};

}  // namespace cleave::python

// NOLINTBEGIN(readability-identifier-naming): nanobind asks for these names.
template <>
struct nanobind::detail::type_caster<cleave::python::OsString> {
  NB_TYPE_CASTER(cleave::python::OsString, const_name("str"))

  bool from_python(handle source, uint32_t /*flags*/, cleanup_list* /*cleanup*/) noexcept {
    const auto encoded = steal<bytes>(PyUnicode_EncodeFSDefault(source.ptr()));
    if (!encoded.is_valid()) {
      PyErr_Clear();
      return false;
    }
    value.bytes.assign(encoded.c_str(), encoded.size());
    return true;
  }

  static handle from_cpp(const cleave::python::OsString& text, rv_policy /*policy*/,
                         cleanup_list* /*cleanup*/) noexcept {
    return PyUnicode_DecodeFSDefaultAndSize(text.bytes.data(), std::ssize(text.bytes));
  }
};
// NOLINTEND(readability-identifier-naming)

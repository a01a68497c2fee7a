// The name of an attribute, with the type of its value.
#pragma once

#include <string_view>

namespace cleave {

template <class T>
struct Attr {
  using Value = T;

  std::string_view name;
};

}  // namespace cleave

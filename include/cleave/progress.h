// How long work tells its caller where it is.
#pragma once

#include <functional>
#include <string_view>

namespace cleave {

// `share` runs from 0 to 1 within an activity, and is negative where it is not known. May be empty.
using Progress = std::function<void(std::string_view activity, double share)>;

}  // namespace cleave

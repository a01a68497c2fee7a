// The release's number. The build reads it from here.
#pragma once

namespace cleave {

inline constexpr const char* kVersion = "0.1.0";

}  // namespace cleave

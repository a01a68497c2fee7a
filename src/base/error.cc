#include "base/error.h"

#include <fmt/format.h>

#include <cerrno>
#include <system_error>

namespace cleave {

std::string format_message(fmt::string_view pattern, fmt::format_args args) { return fmt::vformat(pattern, args); }

void fail_with_errno(const std::string& message) { fail("{}: {}", message, std::generic_category().message(errno)); }

}  // namespace cleave

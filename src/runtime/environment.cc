#include "runtime/environment.h"

#include <algorithm>
#include <array>
#include <cerrno>
#include <string>
#include <system_error>

#include "base/output.h"

namespace cleave {

void throw_if_environmental(const Error& error) {
  // Other libraries' errors reach us only as text.
  const auto text_of = [](int code) { return std::generic_category().message(code); };
  const std::array<std::string, 7> signs{text_of(ENOSPC),
                                         text_of(EDQUOT),
                                         text_of(EFBIG),
                                         text_of(ENOMEM),
                                         text_of(EMFILE),
                                         "std::bad_alloc",
                                         "Failed to allocate memory"};
  const std::string message = error.what();
  const auto is_mentioned = [&](const std::string& sign) { return message.find(sign) != std::string::npos; };
  if (dynamic_cast<const EnvironmentError*>(&error) != nullptr || std::ranges::any_of(signs, is_mentioned))
    throw EnvironmentError(message);
}

void require_temporary_folder() {
  try {
    const TemporaryFolder probe;
  } catch (const std::runtime_error& error) {
    throw EnvironmentError(std::string(error.what()) + "; set TMPDIR to a folder that can be written");
  }
}

}  // namespace cleave

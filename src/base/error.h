// Throws cleave's exceptions with formatted messages.
#pragma once

#include <fmt/base.h>

#include <string>
#include <string_view>
#include <utility>

#include "cleave/error.h"

namespace cleave {

// The model may well be valid, but cleave cannot do or prove what was asked. It is the only exception that makes a rule
// decline. Outside a rule it is an Error like any other.
class Decline : public Error {
 public:
  using Error::Error;
};

// A fault of the machine or the installation. It says nothing about a model, so no verdict or decline may absorb one.
class EnvironmentError : public Error {
 public:
  using Error::Error;
};

std::string format_message(fmt::string_view pattern, fmt::format_args args);

// fmt::format, without fmt's heavy header in every file.
template <class... Args>
std::string format(fmt::format_string<Args...> pattern, Args&&... args) {
  return format_message(pattern.get(), fmt::make_format_args(args...));
}

template <class... Args>
[[noreturn]] void fail(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Error(format_message(pattern.get(), fmt::make_format_args(args...)));
}

template <class... Args>
[[noreturn]] void throw_decline(fmt::format_string<Args...> pattern, Args&&... args) {
  throw Decline(format_message(pattern.get(), fmt::make_format_args(args...)));
}

template <class... Args>
[[noreturn]] void fail_usage(fmt::format_string<Args...> pattern, Args&&... args) {
  throw UsageError(format_message(pattern.get(), fmt::make_format_args(args...)));
}

template <class... Args>
[[noreturn]] void bug(fmt::format_string<Args...> pattern, Args&&... args) {
  throw InternalError(format_message(pattern.get(), fmt::make_format_args(args...)));
}

// Throws Error with the text of errno after the message.
[[noreturn]] void fail_with_errno(const std::string& message);

// The base of fmt::formatter for each of our types that has a `format_as` function. fmt/base.h does not look for one.
struct TextFormatter {
  static constexpr const char* parse(fmt::format_parse_context& context) { return context.begin(); }
  template <class T>
  static fmt::format_context::iterator format(const T& value, fmt::format_context& context) {
    return fmt::format_to(context.out(), "{}", std::string_view(format_as(value)));
  }
};

}  // namespace cleave

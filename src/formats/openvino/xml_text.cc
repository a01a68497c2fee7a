#include "formats/openvino/xml_text.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_replace.h>
#include <utf8_validity.h>

#include <algorithm>

namespace cleave::openvino_format {

std::string as_xml_text(std::string_view text) {
  std::string result;
  while (!text.empty()) {
    const size_t valid = utf8_range::SpanStructurallyValid(text);
    result += text.substr(0, valid);
    if (valid < text.size()) result += '_';
    text.remove_prefix(std::min(valid + 1, text.size()));
  }
  const auto is_forbidden = [](unsigned char letter) {
    return letter < ' ' && letter != '\t' && letter != '\n' && letter != '\r';
  };
  std::ranges::replace_if(result, is_forbidden, '_');
  return result;
}

bool is_xml_name(std::string_view name) {
  const auto may_start = [](char letter) { return absl::ascii_isalpha(letter) || letter == '_'; };
  const auto may_follow = [&](char letter) {
    return may_start(letter) || absl::ascii_isdigit(letter) || letter == '-' || letter == '.';
  };
  return !name.empty() && may_start(name.front()) && std::ranges::all_of(name, may_follow);
}

std::string escape_size_name(std::string_view name) {
  return absl::StrReplaceAll(name, {{"%", "%25"}, {",", "%2C"}, {";", "%3B"}, {"?", "%3F"}});
}

std::string unescape_size_name(std::string_view escaped) {
  return absl::StrReplaceAll(escaped, {{"%25", "%"}, {"%2C", ","}, {"%3B", ";"}, {"%3F", "?"}});
}

}  // namespace cleave::openvino_format

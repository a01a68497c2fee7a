// Puts a model's names into XML, which cannot hold every string, and takes them out again.
#pragma once

#include <string>
#include <string_view>

namespace cleave::openvino_format {

// With "_" for control characters, and for bytes that are not UTF-8.
std::string as_xml_text(std::string_view text);
bool is_xml_name(std::string_view name);

// For the list of dimensions, in which "," and ";" separate and "?" is a size without a name.
std::string escape_size_name(std::string_view name);
std::string unescape_size_name(std::string_view escaped);

}  // namespace cleave::openvino_format

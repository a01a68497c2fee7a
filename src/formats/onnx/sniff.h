// Recognises files that are often mistaken for ONNX models.
#pragma once

#include <string>
#include <string_view>

namespace cleave::onnx_format {

// What the file is instead and what to do, as the rest of a sentence about it; empty if it may be a model.
std::string why_not_onnx(std::string_view contents);

bool is_git_lfs_pointer(std::string_view contents);
// By its byte-order mark.
bool is_utf16(std::string_view contents);

}  // namespace cleave::onnx_format

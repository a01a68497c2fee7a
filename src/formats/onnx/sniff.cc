#include "formats/onnx/sniff.h"

#include <algorithm>
#include <cctype>

#include "formats/onnx/wire.h"

namespace cleave::onnx_format {
namespace {

bool has_at(std::string_view contents, size_t offset, std::string_view magic) {
  return contents.size() >= offset && contents.substr(offset).starts_with(magic);
}

bool is_text(std::string_view contents) {
  return std::ranges::all_of(contents.substr(0, 256), [](char letter) {
    const auto byte = static_cast<unsigned char>(letter);
    return byte >= ' ' || std::isspace(byte) != 0;
  });
}

std::string_view other_format(std::string_view contents) {
  if (has_at(contents, 0, "PK\x03\x04")) return "a zip archive, such as a PyTorch, Keras or NumPy file";
  if (has_at(contents, 0, "\x1F\x8B")) return "compressed with gzip";
  if (has_at(contents, 0, "\x89HDF")) return "an HDF5 file, such as Keras saves";
  if (has_at(contents, 0, "\x93NUMPY")) return "a NumPy array";
  if (has_at(contents, 0, "GGUF")) return "a GGUF file";
  if (has_at(contents, 4, "TFL3")) return "a TensorFlow Lite model";
  if (has_at(contents, 4, "ORTM")) return "in ONNX Runtime's own .ort format";
  if (has_at(contents, 7, std::string_view("\0{\"", 3))) return "a safetensors file, which holds weights but no graph";
  if (has_at(contents, 0, "\x80\x02") || has_at(contents, 0, "\x80\x04")) return "a Python pickle";
  if (is_utf16(contents)) return "text in UTF-16; save it as UTF-8";
  if (is_text(contents)) return contents.starts_with('<') ? "an HTML or XML page (did a download fail?)" : "text";
  return "";
}

}  // namespace

bool is_utf16(std::string_view contents) {
  return contents.starts_with("\xFF\xFE") || contents.starts_with("\xFE\xFF");
}

bool is_git_lfs_pointer(std::string_view contents) { return contents.starts_with("version https://git-lfs"); }

std::string why_not_onnx(std::string_view contents) {
  if (contents.empty()) return "is empty";
  if (is_git_lfs_pointer(contents)) return "is a Git LFS pointer, not the model; fetch that with `git lfs pull`";
  if (const std::string_view other = other_format(contents); !other.empty()) {
    return "is not an ONNX model: it is " + std::string(other);
  }
  return contents.front() == kIrVersionTag ? "" : "is not an ONNX model: it does not start with an IR version";
}

}  // namespace cleave::onnx_format

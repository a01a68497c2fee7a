#include <algorithm>
#include <charconv>
#include <cstring>
#include <filesystem>

#include "base/error.h"
#include "base/limits.h"
#include "base/links.h"
#include "base/output.h"
#include "formats/common/file_kind.h"
#include "formats/onnx/data_files.h"
#include "formats/onnx/inline_weights.h"
#include "formats/onnx/protos.h"

namespace cleave::onnx_format {
namespace {

uint64_t parse_size(std::string_view text) {
  uint64_t value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || end != text.data() + text.size()) fail("\"{}\" is not a valid offset or length", text);
  return value;
}

// The low `width` bytes of each number.
template <class Field>
Bytes narrowed(const Field& field, size_t width) {
  return Bytes::make(field.size() * width, [&](std::span<std::byte> out) {
    for (int i = 0; i < field.size(); ++i) std::memcpy(out.data() + i * width, &field.Get(i), width);
  });
}

Bytes typed_field_bytes(const onnx::TensorProto& proto, DType dtype) {
  const size_t width = std::max(bit_width(dtype) / 8, 1);
  switch (dtype) {
    case DType::kF32:
    case DType::kC64:
      return narrowed(proto.float_data(), sizeof(float));
    case DType::kF64:
    case DType::kC128:
      return narrowed(proto.double_data(), sizeof(double));
    case DType::kI64:
      return narrowed(proto.int64_data(), width);
    case DType::kU32:
    case DType::kU64:
      return narrowed(proto.uint64_data(), width);
    default:
      return narrowed(proto.int32_data(), width);
  }
}

Bytes part_of(const Bytes& file, uint64_t offset, uint64_t length, std::string_view what) {
  if (offset > file.size() || length > file.size() - offset) {
    fail("{} is truncated: it has {} bytes, but {} are wanted at offset {}", what, file.size(), length, offset);
  }
  return file.slice(offset, length);
}

}  // namespace

const Bytes& TensorReader::data_file(const std::string& location) {
  if (const auto found = files_.find(location); found != files_.end()) return found->second;
  if (model_path_.empty()) fail("its data is in the file {}, but the model was not read from a folder", location);
  const std::filesystem::path relative(location);
  if (location.empty() || relative.is_absolute() || std::ranges::count(relative, "..") > 0) {
    fail("its data file \"{}\" is not inside the model's folder", location);
  }
  const std::string path = folder_of(model_path_) + "/" + location;
  std::error_code ignored;
  if (!std::filesystem::exists(path, ignored)) fail("its data file {} is missing; keep it beside the model", path);
  if (!lies_with_model(path, model_path_)) refuse_link(path);
  const Bytes bytes = map_file(path);
  if (is_git_lfs_pointer(bytes)) fail("its data file {} is a Git LFS pointer; run `git lfs pull`", path);
  return files_[location] = bytes;
}

Bytes TensorReader::stored_bytes(const onnx::TensorProto& proto, size_t size) {
  std::map<std::string_view, std::string_view> entries;
  for (const auto& entry : proto.external_data()) {
    if (!entries.emplace(entry.key(), entry.value()).second) fail("its data is given twice");
  }
  if (proto.data_location() == onnx::TensorProto::EXTERNAL) {
    const std::string location(entries["location"]);
    const uint64_t offset = entries.contains("offset") ? parse_size(entries["offset"]) : 0;
    const uint64_t stated = entries.contains("length") ? parse_size(entries["length"]) : 0;
    const Bytes& file = data_file(location);
    const std::string_view checksum = entries["checksum"];
    if (checksum.starts_with(kChecksumPrefix) && !file.text().ends_with(checksum))
      fail("its data file {} holds another model's weights, or is truncated", location);
    return part_of(file, offset, stated != 0 ? stated : size, "its data file " + location);
  }
  if (const std::string_view place = entries[kInlineKey]; !place.empty()) {
    const size_t space = place.find(' ');
    return part_of(model_file_, parse_size(place.substr(0, space)), parse_size(place.substr(space + 1)), "the file");
  }
  if (const auto copied = copies_.find(&proto); copied != copies_.end()) return copied->second;
  const Bytes bytes = proto.has_raw_data() ? Bytes::copy_of(proto.raw_data().data(), proto.raw_data().size())
                                           : typed_field_bytes(proto, dtype_from_onnx(proto.data_type()));
  if (bytes.size() > Tensor::kSmallBytes) copies_.emplace(&proto, bytes);
  return bytes;
}

Tensor TensorReader::read(const onnx::TensorProto& proto) {
  try {
    const DType dtype = dtype_from_onnx(proto.data_type());
    const Ints shape(proto.dims().begin(), proto.dims().end());
    if (dtype == DType::kString)
      return Tensor::of_strings(shape, {proto.string_data().begin(), proto.string_data().end()});
    return {dtype, shape, stored_bytes(proto, byte_size_of(dtype, shape))};
  } catch (const Error& error) {
    fail("tensor \"{}\": {}", proto.name(), error.what());
  }
}

Tensor TensorReader::read(const onnx::SparseTensorProto& proto) {
  const Tensor values = read(proto.values());
  const Tensor indices = read(proto.indices());
  const Ints shape(proto.dims().begin(), proto.dims().end());
  const Ints strides_of = indices.rank() == 2 ? shape : Ints{product(shape)};
  const int64_t width = bit_width(values.dtype()) / 8;
  if (width == 0 || !is_integer(indices.dtype()) || indices.count() != values.count() * std::ssize(strides_of) ||
      byte_size_of(values.dtype(), shape) > kLargestExpandedBytes) {
    fail("the sparse tensor \"{}\" is malformed, or too large", proto.values().name());
  }
  const Ints coordinates = indices.to_ints();
  Ints places(values.count(), 0);
  for (size_t i = 0; i < coordinates.size(); ++i) {
    const int64_t size = strides_of[i % strides_of.size()];
    if (coordinates[i] < 0 || coordinates[i] >= size) fail("an index of \"{}\" is out of range", proto.values().name());
    int64_t& place = places[i / strides_of.size()];
    place = place * size + coordinates[i];
  }
  return Tensor::recipe("scatter", values.dtype(), shape, {values, indices}, [=](auto sources, auto out) {
    std::ranges::fill(out, std::byte{0});
    const Bytes bytes = sources[0].bytes();
    for (size_t i = 0; i < places.size(); ++i) std::copy_n(bytes.data() + i * width, width, &out[places[i] * width]);
  });
}

std::vector<std::string> TensorReader::files() const {
  std::vector<std::string> paths;
  for (const auto& [location, bytes] : files_) paths.push_back(folder_of(model_path_) + "/" + location);
  return paths;
}

}  // namespace cleave::onnx_format

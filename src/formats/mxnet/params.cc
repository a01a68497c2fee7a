#include "formats/mxnet/params.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "base/limits.h"
#include "tensor/elements.h"

namespace cleave::mxnet_format {
namespace {

constexpr uint64_t kFileMagic = 0x112;
// An array that starts with none of these is of the oldest kind, and starts with its rank.
enum Version : uint32_t { kWideSizes = 0xF993FAC8, kWithStorageKind, kNumPyShapes };
enum Storage : int32_t { kDense, kSparseRows, kCompressedRows };

// In the order of MXNet's numbers.
constexpr auto kTypes = std::to_array<std::pair<std::string_view, DType>>({{"float32", DType::kF32},
                                                                           {"float64", DType::kF64},
                                                                           {"float16", DType::kF16},
                                                                           {"uint8", DType::kU8},
                                                                           {"int32", DType::kI32},
                                                                           {"int8", DType::kI8},
                                                                           {"int64", DType::kI64},
                                                                           {"bool", DType::kBool},
                                                                           {"int16", DType::kI16},
                                                                           {"uint16", DType::kU16},
                                                                           {"uint32", DType::kU32},
                                                                           {"uint64", DType::kU64},
                                                                           {"bfloat16", DType::kBF16}});

// `positions` says, for each run of `run_bytes` in `values`, which run of the result it is.
Tensor densified(const Tensor& values, const Ints& shape, const Ints& positions, size_t run_bytes) {
  const size_t size = byte_size_of(values.dtype(), shape);
  if (size > kLargestExpandedBytes) fail("a sparse array of shape {} is too large to fill out", to_string(shape));
  if (positions.size() * run_bytes != values.byte_size()) fail("a sparse array's indices do not fit its values");
  for (const int64_t position : positions) {
    if (position < 0 || run_bytes == 0 || static_cast<size_t>(position) >= size / run_bytes)
      fail("a sparse array has an index out of range");
  }
  const auto fill = [run_bytes](std::span<const Tensor> sources, std::span<std::byte> out) {
    std::ranges::fill(out, std::byte{0});
    const Bytes stored = sources[0].bytes();
    const Ints places = sources[1].to_ints();
    for (size_t i = 0; i < places.size(); ++i)
      std::memcpy(&out[places[i] * run_bytes], stored.data() + i * run_bytes, run_bytes);
  };
  return Tensor::recipe("densified", values.dtype(), shape, {values, Tensor::list(positions)}, fill);
}

Ints compressed_positions(const Ints& shape, const Ints& row_starts, Ints columns) {
  const bool is_whole = shape.size() == 2 && std::ssize(row_starts) - 1 == shape[0] && !row_starts.empty() &&
                        row_starts.front() == 0 && row_starts.back() == std::ssize(columns) &&
                        std::ranges::is_sorted(row_starts);
  if (!is_whole) fail("a sparse array's rows do not fit its shape");
  for (int64_t row = 0; row < shape[0]; ++row) {
    for (int64_t i = row_starts[row]; i < row_starts[row + 1]; ++i) {
      if (columns[i] < 0 || columns[i] >= shape[1]) fail("a sparse array has an index out of range");
      columns[i] += product(Ints{row, shape[1]});
    }
  }
  return columns;
}

class ParamsReader {
 public:
  explicit ParamsReader(Bytes file) : file_(std::move(file)) {}

  NamedTensors read() {
    if (number<uint64_t>() != kFileMagic) fail("it is not a file of MXNet's arrays");
    number<uint64_t>();
    std::vector<std::optional<Tensor>> arrays;
    for (auto count = number<uint64_t>(); count > 0; --count) arrays.push_back(array());
    if (number<uint64_t>() != arrays.size()) fail("its arrays have no names");
    NamedTensors named;
    for (const std::optional<Tensor>& tensor : arrays) {
      const Bytes name = take(number<uint64_t>());
      if (tensor) named.emplace_back(name.text(), *tensor);
    }
    return named;
  }

 private:
  Bytes take(uint64_t size) {
    if (size > file_.size() - offset_)
      fail("it is damaged or cut short: {} bytes are wanted at byte {}", size, offset_);
    return file_.slice(std::exchange(offset_, offset_ + size), size);
  }

  template <class T>
  T number() {
    return load_element<T>(take(sizeof(T)).data(), 0);
  }

  template <class Size>
  Ints sizes(int64_t rank) {
    if (rank < 0 || rank > kMostAxes) fail("it is damaged: an array has the rank {}", rank);
    Ints shape(rank);
    for (int64_t& size : shape) size = number<Size>();
    return shape;
  }

  DType type() { return dtype_from_mxnet(std::to_string(number<int32_t>())); }
  Tensor elements(DType dtype, const Ints& shape) { return {dtype, shape, take(byte_size_of(dtype, shape))}; }

  std::optional<Tensor> array() {
    const auto version = number<uint32_t>();
    const bool is_oldest = version < kWideSizes || version > kNumPyShapes;
    const int32_t storage = is_oldest || version == kWideSizes ? kDense : number<int32_t>();
    const bool is_sparse = storage == kSparseRows || storage == kCompressedRows;
    const Ints stored_shape = is_sparse ? sizes<int64_t>(number<int32_t>()) : Ints{};
    const int64_t rank = is_oldest ? int64_t{version} : number<int32_t>();
    if (rank == (version == kNumPyShapes ? -1 : 0)) return std::nullopt;
    const Ints shape = is_oldest ? sizes<uint32_t>(rank) : sizes<int64_t>(rank);
    take(2 * sizeof(int32_t));  // The device that held it.
    const DType dtype = type();
    if (is_sparse) return sparse_array(storage == kSparseRows ? 1 : 2, dtype, shape, stored_shape);
    if (storage != kDense) fail("an array has the unknown storage kind {}", storage);
    return elements(dtype, shape);
  }

  Tensor sparse_array(size_t index_count, DType dtype, const Ints& shape, const Ints& stored_shape) {
    std::vector<std::pair<DType, Ints>> layouts;
    while (layouts.size() < index_count) {
      const DType index_type = type();
      if (!is_integer(index_type) || shape.empty()) fail("it is damaged: a sparse array has indices of {}", index_type);
      layouts.emplace_back(index_type, sizes<int64_t>(number<int32_t>()));
    }
    const Tensor values = elements(dtype, stored_shape);
    const Ints first = elements(layouts[0].first, layouts[0].second).to_ints();
    if (index_count == 1) return densified(values, shape, first, byte_size_of(dtype, std::span(shape).subspan(1)));
    const Ints columns = elements(layouts[1].first, layouts[1].second).to_ints();
    return densified(values, shape, columns.empty() ? columns : compressed_positions(shape, first, columns),
                     bit_width(dtype) / 8);
  }

  Bytes file_;
  size_t offset_ = 0;
};

template <class T>
void append(std::string& file, T number) {
  file.append(reinterpret_cast<const char*>(&number), sizeof(T));
}

}  // namespace

DType dtype_from_mxnet(std::string_view name) {
  for (size_t number = 0; number < kTypes.size(); ++number) {
    if (name == kTypes[number].first || name == std::to_string(number)) return kTypes[number].second;
  }
  fail("MXNet has no element type {}", name);
}

NamedTensors read_params(const std::string& path) {
  const Bytes file = map_file(path);
  if (file.text().starts_with("PK")) return read_npz(path);  // As MXNet 2 writes them.
  try {
    return ParamsReader(file).read();
  } catch (const Error& error) {
    fail("cannot read {}: {}", path, error.what());
  }
}

std::string encode_params(const NamedTensors& arrays) {
  std::string file;
  for (const uint64_t word : {kFileMagic, uint64_t{0}, arrays.size()}) append(file, word);
  for (const auto& [name, array] : arrays) {
    const auto* type = std::ranges::find(kTypes, array.dtype(), &std::pair<std::string_view, DType>::second);
    if (type == kTypes.end()) fail("MXNet has no element type {}", array.dtype());
    append<uint32_t>(file, array.rank() == 0 ? kNumPyShapes : kWithStorageKind);
    append<int32_t>(file, kDense);
    append<int32_t>(file, array.rank());
    for (const int64_t size : array.shape()) append(file, size);
    constexpr int32_t kCpu = 1;
    for (const int32_t word : {kCpu, 0, static_cast<int32_t>(type - kTypes.begin())}) append(file, word);
    file += array.bytes().text();
  }
  append<uint64_t>(file, arrays.size());
  for (const auto& [name, array] : arrays) {
    append<uint64_t>(file, name.size());
    file += name;
  }
  return file;
}

}  // namespace cleave::mxnet_format

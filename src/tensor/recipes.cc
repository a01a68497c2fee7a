#include "tensor/recipes.h"

#include <algorithm>
#include <cstring>
#include <functional>

#include "base/error.h"
#include "tensor/elements.h"

namespace cleave {
namespace {

Ints contiguous_strides(const Ints& shape) {
  Ints strides(shape.size(), 1);
  for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) strides[axis] = strides[axis + 1] * shape[axis + 1];
  return strides;
}

// The strides with which a tensor of shape `from` is read as one of shape `to`.
Ints broadcast_strides(const Ints& from, const Ints& to) {
  if (from.size() > to.size()) fail("{} does not broadcast to {}", to_string(from), to_string(to));
  const size_t missing = to.size() - from.size();
  const Ints own = contiguous_strides(from);
  Ints strides(to.size(), 0);
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (from[axis] == 1) continue;
    if (from[axis] != to[missing + axis]) fail("{} does not broadcast to {}", to_string(from), to_string(to));
    strides[missing + axis] = own[axis];
  }
  return strides;
}

// A run of consecutive elements of a result, and where it lies in a strided source.
struct Run {
  int64_t index;
  int64_t length;
  int64_t source_index;
  int64_t source_stride;
};

template <class Visit>
void for_each_run(const Ints& full_shape, const Ints& full_strides, const Visit& visit) {
  // Axes that continue each other in the source are merged, which makes the runs long.
  Ints shape{1};
  Ints strides{0};
  for (size_t axis = 0; axis < full_shape.size(); ++axis) {
    if (full_shape[axis] == 1) continue;
    if (shape.back() == 1 || strides.back() == full_strides[axis] * full_shape[axis]) {
      shape.back() *= full_shape[axis];
      strides.back() = full_strides[axis];
    } else {
      shape.push_back(full_shape[axis]);
      strides.push_back(full_strides[axis]);
    }
  }
  const int64_t count = product(shape);
  Ints position(shape.size(), 0);
  for (Run run{0, shape.back(), 0, strides.back()}; run.index < count; run.index += run.length) {
    visit(run);
    for (int64_t axis = std::ssize(shape) - 2; axis >= 0; --axis) {
      run.source_index += strides[axis];
      if (++position[axis] < shape[axis]) break;
      run.source_index -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
}

// For a result whose first axis is the source's last. Taking several rows at once uses more of each cache line read.
template <size_t kWidth>
void copy_interleaved_rows(const std::byte* source, const Ints& shape, const Ints& strides, std::byte* out) {
  constexpr int64_t kRows = 8;
  const Ints row_shape(shape.begin() + 1, shape.end());
  const Ints row_strides(strides.begin() + 1, strides.end());
  const int64_t row_bytes = product(row_shape) * kWidth;
  for (int64_t first = 0; first < shape[0]; first += kRows) {
    const int64_t rows = std::min(kRows, shape[0] - first);
    for_each_run(row_shape, row_strides, [&](const Run run) {
      for (int64_t i = 0; i < run.length; ++i) {
        const std::byte* from = source + (first + run.source_index + i * run.source_stride) * kWidth;
        std::byte* to = out + first * row_bytes + (run.index + i) * kWidth;
        for (int64_t row = 0; row < rows; ++row) std::memcpy(to + row * row_bytes, from + row * kWidth, kWidth);
      }
    });
  }
}

template <size_t kWidth>
void copy_strided(const std::byte* source, const Ints& shape, const Ints& strides, std::byte* out) {
  if (shape.size() > 1 && strides[0] == 1 && strides.back() > 1)
    return copy_interleaved_rows<kWidth>(source, shape, strides, out);
  for_each_run(shape, strides, [&](const Run run) {
    const std::byte* from = source + run.source_index * kWidth;
    std::byte* to = out + run.index * kWidth;
    if (run.source_stride == 1) {
      std::memcpy(to, from, run.length * kWidth);
      return;
    }
    for (int64_t i = 0; i < run.length; ++i)
      std::memcpy(to + i * kWidth, from + i * run.source_stride * kWidth, kWidth);
  });
}

auto strided_copier(DType type) {
  switch (bit_width(type)) {
    case 8:
      return copy_strided<1>;
    case 16:
      return copy_strided<2>;
    case 32:
      return copy_strided<4>;
    case 64:
      return copy_strided<8>;
    case 128:
      return copy_strided<16>;
    default:
      throw_decline("elements of type {} cannot be moved one by one", type);
  }
}

Tensor strided_view(const Tensor& tensor, const Ints& shape, const Ints& strides, int64_t first) {
  const auto copy = strided_copier(tensor.dtype());
  const int64_t offset = product(shape) == 0 ? 0 : first * bit_width(tensor.dtype()) / 8;
  const std::string name = format("view {} {} {}", to_string(shape), to_string(strides), first);
  return Tensor::recipe(name, tensor.dtype(), shape, {tensor}, [=](auto sources, auto out) {
    copy(sources[0].bytes().data() + offset, shape, strides, out.data());
  });
}

template <class Combine>
Tensor combined(const char* name, const Tensor& tensor, const Tensor& other, Combine combine) {
  const Ints strides = broadcast_strides(other.shape(), tensor.shape());
  return Tensor::recipe(name, tensor.dtype(), tensor.shape(), {tensor, other}, [=](auto sources, auto out) {
    const Bytes bytes = sources[0].bytes();
    const std::vector<double> operands = sources[1].to_doubles();
    visit_numeric(sources[0].dtype(), [&]<class T>(T) {
      if constexpr (!std::is_integral_v<T>) {
        for_each_run(sources[0].shape(), strides, [&](const Run run) {
          for (int64_t i = 0; i < run.length; ++i) {
            const auto element = static_cast<double>(load_element<T>(bytes.data(), run.index + i));
            const double operand = operands[run.source_index + i * run.source_stride];
            store_element(out.data(), run.index + i, static_cast<T>(combine(element, operand)));
          }
        });
      }
    });
  });
}

void require_float(DType type) {
  if (!is_float(type)) throw_decline("arithmetic on weights needs a float type, not {}", type);
}

}  // namespace

bool has_whole_byte_elements(DType type) { return bit_width(type) >= 8; }

Tensor transposed(const Tensor& tensor, const Ints& perm) {
  if (std::ranges::is_sorted(perm)) return tensor;
  return strided_view(tensor, pick(tensor.shape(), perm), pick(contiguous_strides(tensor.shape()), perm), 0);
}

Tensor concatenated(std::span<const Tensor> parts, int64_t axis) {
  Ints shape = parts.front().shape();
  shape.at(axis) = 0;
  for (const Tensor& part : parts) shape[axis] += part.shape().at(axis);
  const int64_t rows = product(std::span(shape).first(axis));
  const auto fill = [rows](std::span<const Tensor> sources, std::span<std::byte> out) {
    if (out.empty()) return;
    const size_t row_bytes = out.size() / rows;
    size_t column = 0;
    for (const Tensor& source : sources) {
      const Bytes bytes = source.bytes();
      const size_t width = bytes.size() / rows;
      for (int64_t row = 0; row < rows; ++row) {
        std::copy_n(bytes.data() + row * width, width, out.data() + row * row_bytes + column);
      }
      column += width;
    }
  };
  return Tensor::recipe(format("concat {}", axis), parts.front().dtype(), shape, {parts.begin(), parts.end()}, fill);
}

Tensor sliced(const Tensor& tensor, int64_t axis, int64_t begin, int64_t end) {
  Ints shape = tensor.shape();
  if (begin < 0 || begin > end || end > shape.at(axis)) fail("cannot slice {}:{} of {}", begin, end, to_string(shape));
  const Ints strides = contiguous_strides(shape);
  shape[axis] = end - begin;
  return strided_view(tensor, shape, strides, begin * strides[axis]);
}

Tensor broadcast_to(const Tensor& tensor, const Ints& shape) {
  if (tensor.shape() == shape) return tensor;
  return strided_view(tensor, shape, broadcast_strides(tensor.shape(), shape), 0);
}

Tensor multiplied(const Tensor& tensor, const Tensor& other) {
  require_float(tensor.dtype());
  return combined("multiply", tensor, other, std::multiplies<>());
}

Tensor added(const Tensor& tensor, const Tensor& other) {
  require_float(tensor.dtype());
  return combined("add", tensor, other, std::plus<>());
}

bool is_finite(const Tensor& tensor) {
  const Bytes bytes = tensor.bytes();
  return visit_numeric(tensor.dtype(), [&]<class T>(T) {
    for (int64_t i = 0; i < tensor.count(); ++i) {
      if (!std::isfinite(static_cast<double>(load_element<T>(bytes.data(), i)))) return false;
    }
    return true;
  });
}

namespace {

// Rounds to the nearest, ties to even.
uint16_t half_bits_of(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  const float magnitude = std::abs(value);
  const uint32_t sign = bits >> 16U & 0x8000U;
  if (!(magnitude < 65520)) return sign | (std::isnan(value) ? 0x7E00U : 0x7C00U);
  // Adding 2^13 times the exponent's power rounds to fp16's spacing, and leaves the significand in the low bits.
  const uint32_t exponent = std::max(bits >> 23U & 0xFFU, 113U);
  const uint32_t rounder = (exponent + 13) << 23U;
  const uint32_t significand = std::bit_cast<uint32_t>(magnitude + std::bit_cast<float>(rounder)) - rounder;
  return sign | (((exponent - 113) << 10U) + significand);
}

// Whole models go between these two types. False for any others.
bool convert_common_floats(const Tensor& source, DType type, std::byte* out) {
  const bool narrows = source.dtype() == DType::kF32 && type == DType::kF16;
  const bool widens = source.dtype() == DType::kF16 && type == DType::kF32;
  if (!narrows && !widens) return false;
  const Bytes bytes = source.bytes();
  if (narrows) {
    for (int64_t i = 0; i < source.count(); ++i)
      store_element(out, i, half_bits_of(load_element<float>(bytes.data(), i)));
    return true;
  }
  static const std::vector<float> widened = [] {
    std::vector<float> table(1U << 16U);
    for (size_t bits = 0; bits < table.size(); ++bits)
      table[bits] = static_cast<float>(static_cast<double>(std::bit_cast<Half>(static_cast<uint16_t>(bits))));
    return table;
  }();
  for (int64_t i = 0; i < source.count(); ++i) store_element(out, i, widened[load_element<uint16_t>(bytes.data(), i)]);
  return true;
}

}  // namespace

Tensor converted(const Tensor& tensor, DType type) {
  require_float(type);
  if (tensor.dtype() == type) return tensor;
  return Tensor::recipe("convert", type, tensor.shape(), {tensor}, [type](auto sources, auto out) {
    if (convert_common_floats(sources[0], type, out.data())) return;
    // In pieces, since a whole weight as doubles would be the largest thing in memory.
    constexpr int64_t kPiece = 1 << 16;
    const Tensor& source = sources[0];
    const Bytes bytes = source.bytes();
    const int64_t width = bit_width(source.dtype()) / 8;
    for (int64_t first = 0; first < source.count(); first += kPiece) {
      const int64_t count = std::min(kPiece, source.count() - first);
      const Tensor piece(source.dtype(), {count}, bytes.slice(first * width, count * width));
      const Bytes result = Tensor::of_doubles(type, {count}, piece.to_doubles()).bytes();
      std::copy_n(result.data(), result.size(), out.data() + first * bit_width(type) / 8);
    }
  });
}

}  // namespace cleave

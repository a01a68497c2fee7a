#include "api/arrays.h"

#include "base/error.h"

namespace cleave {

size_t Array::size() const { return byte_size_of(DType::kU8, shape); }

Tensor as_tensor(const Array& array) {
  const DType dtype = dtype_from_onnx(static_cast<int64_t>(array.type));
  const size_t size = byte_size_of(dtype, array.shape);
  if (array.data == nullptr && size > 0) fail("an array of shape {} has no data", to_string(array.shape));
  return {dtype, array.shape, Bytes(array.owner, {static_cast<const std::byte*>(array.data), size})};
}

Array as_array(const Tensor& tensor) {
  const DType dtype = tensor.dtype();
  if (dtype == DType::kString || dtype > DType::kBF16) fail("an array cannot hold elements of type {}", dtype);
  const auto bytes = std::make_shared<const Bytes>(tensor.bytes());
  return {static_cast<ElementType>(dtype), tensor.shape(), bytes->data(), bytes};
}

}  // namespace cleave

#include "formats/torch/weights.h"

#include <algorithm>

#include "aten/complex.h"
#include "base/limits.h"

namespace cleave::torch_format {
namespace {

bool is_contiguous(const aten::Strides& strides) {
  int64_t step = 1;
  for (size_t axis = strides.sizes.size(); axis-- > 0; step *= strides.sizes[axis]) {
    if (strides.sizes[axis] != 1 && strides.steps[axis] != step) return false;
  }
  return true;
}

// One more than the furthest element that the tensor reads.
int64_t extent_of(const aten::Strides& strides) {
  Dim end = Dim(strides.offset) + 1;
  for (size_t axis = 0; axis < strides.sizes.size(); ++axis)
    end = end + Dim(strides.sizes[axis] - 1) * strides.steps[axis];
  const bool goes_back =
      strides.offset < 0 || std::ranges::any_of(strides.steps, [](int64_t step) { return step < 0; });
  if (goes_back || !end.is_constant()) fail("its strides are {} from {}", to_string(strides.steps), strides.offset);
  return end.value();
}

Tensor gathered(const Tensor& storage, const aten::Strides& strides) {
  const std::string name = format("strided {} {}", to_string(strides.steps), strides.offset);
  const size_t width = bit_width(storage.dtype()) / 8;
  return Tensor::recipe(name, storage.dtype(), strides.sizes, {storage}, [=](auto sources, auto out) {
    const Bytes bytes = sources[0].bytes();
    for (size_t index = 0; index < out.size() / width; ++index) {
      auto rest = static_cast<int64_t>(index);
      int64_t place = strides.offset;
      for (size_t axis = strides.sizes.size(); axis-- > 0; rest /= strides.sizes[axis]) {
        place += rest % strides.sizes[axis] * strides.steps[axis];
      }
      std::copy_n(bytes.data() + place * width, width, out.data() + index * width);
    }
  });
}

// A payload is a whole storage, of which the tensor may be any strided view.
Tensor view_of(const Bytes& storage, const TensorMeta& meta) {
  const aten::Strides& strides = meta.strides;
  const size_t size = byte_size_of(meta.dtype, strides.sizes);
  if (size == 0) return {meta.dtype, strides.sizes, Bytes()};
  if (storage.size() == 0) fail("it has no data; was the model exported with fake or meta tensors?");
  const int64_t extent = extent_of(strides);
  const size_t needed = byte_size_of(meta.dtype, Ints{extent});
  if (needed > storage.size()) fail("it needs {} bytes, but {} are stored", needed, storage.size());
  if (is_contiguous(strides)) return {meta.dtype, strides.sizes, storage.slice(needed - size, size)};

  // A stride of 0 repeats elements, so a few bytes could ask for any amount of memory.
  if (size > storage.size() + kLargestExpandedBytes) fail("it repeats {} bytes to make {}", storage.size(), size);
  return gathered({meta.dtype, {extent}, storage.slice(0, needed)}, strides);
}

Tensor as_pairs(const Tensor& complex) {
  Ints shape = complex.shape();
  shape.push_back(2);
  return {aten::type_of_parts(complex.dtype()), shape, complex.bytes()};
}

}  // namespace

Weights::Weights(Archive& archive, const std::string& model_name) : archive_(archive) {
  for (const std::string_view kind : {"weights", "constants"}) {
    const std::string index = format("data/{0}/{1}_{0}_config.json", kind, model_name);
    if (!archive.has(index)) continue;
    for (auto& [name, payload] : parse_payloads(archive.read(index).text())) {
      payload.path = format("data/{}/{}", kind, payload.path);
      payloads_[name] = std::move(payload);
    }
  }
}

Tensor Weights::read(const std::string& name) {
  const auto found = payloads_.find(name);
  if (found == payloads_.end()) fail("the weight \"{}\" is not in the archive", name);
  const Payload& payload = found->second;
  if (payload.is_pickled) {
    fail("the weight \"{}\" is a pickled tensor subclass; turn it into plain tensors before exporting", name);
  }
  try {
    const Tensor tensor = view_of(archive_.read(payload.path), payload.meta);
    return aten::is_complex(tensor.dtype()) ? as_pairs(tensor) : tensor;
  } catch (const Error& error) {
    fail("the weight \"{}\": {}", name, error.what());
  }
}

}  // namespace cleave::torch_format

#include "formats/openvino/weights.h"

#include <algorithm>

#include "formats/common/names.h"
#include "tensor/half_range.h"
#include "tensor/recipes.h"

namespace cleave::openvino_format {

Weights::Weights(const Graph& graph, const WriteOptions& options, const Append& append)
    : options_(options), append_(append) {
  for (const Value* constant : constants_of(graph))
    source_bytes_ += static_cast<double>(constant->constant()->byte_size());
}

// A few numbers, such as an epsilon or a scale, are not worth their rounding. Nor are those that a step depends on.
bool Weights::may_compress(const Value& constant) const {
  constexpr int64_t kFewestElements = 16;
  if (!options_.compresses_weights || constant.dtype() != DType::kF32 || constant.constant()->count() < kFewestElements)
    return false;
  return std::ranges::none_of(constant.uses(), [&](const Use& use) {
    const bool is_exempt = options_.keeps_fp32 && !use.user->is_return() && options_.keeps_fp32(*use.user);
    return is_exempt ||
           is_among(use.user->op().name, "FakeQuantize Equal NotEqual Less LessEqual Greater GreaterEqual Convert");
  });
}

const StoredWeight& Weights::store(const Value& constant) {
  if (const auto found = stored_.find(&constant); found != stored_.end()) return found->second;
  const Tensor& source = *constant.constant();
  Tensor tensor(source.dtype(), source.shape(), source.bytes());  // Evaluated once, for both the test and the file.
  if (may_compress(constant) && fits_half_precision(tensor)) tensor = converted(tensor, DType::kF16);

  // OpenVINO maps the file, and its kernels read large weights in place.
  const size_t alignment = tensor.is_small() ? 8 : 64;
  const std::string gap((alignment - size_ % alignment) % alignment, '\0');
  append_(gap);
  append_(tensor.bytes().text());
  const StoredWeight weight{tensor.dtype(), size_ + gap.size(), tensor.byte_size()};
  size_ = weight.offset + weight.size;
  finished_bytes_ += static_cast<double>(source.byte_size());
  if (options_.progress && !tensor.is_small()) options_.progress(finished_bytes_ / source_bytes_);
  return stored_[&constant] = weight;
}

}  // namespace cleave::openvino_format

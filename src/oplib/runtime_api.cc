#include "oplib/runtime_api.h"

#include <atomic>

#include "abi/release.h"

namespace cleave::oplib {
namespace {

// From this one on, a tensor's shape can be read without three allocations.
constexpr uint32_t kVersionWithShapeViews = 24;

std::atomic<const OrtApi*> adopted_api;
std::atomic<bool> has_shape_views;

}  // namespace

bool adopt_api(const OrtApiBase& base) {
  // Asking a runtime for a newer API than it has prints a complaint.
  has_shape_views = abi::minor_version_of(base.GetVersionString()) >= kVersionWithShapeViews;
  const OrtApi* found = base.GetApi(has_shape_views ? kVersionWithShapeViews : kApiVersion);
  if (found != nullptr) adopted_api = found;
  return found != nullptr;
}

const OrtApi& api() { return *adopted_api.load(std::memory_order_relaxed); }

bool succeeded(OrtStatus* status) {
  if (status != nullptr) api().ReleaseStatus(status);
  return status == nullptr;
}

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owner(status, api().ReleaseStatus);
  fail(api().GetErrorMessage(status));
}

void* open_tensor(const OrtValue* value, AnyInput& tensor) {
  ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  size_t rank = 0;
  if (has_shape_views.load(std::memory_order_relaxed)) {
    const int64_t* sizes = nullptr;
    check(api().GetTensorElementTypeAndShapeDataReference(value, &type, &sizes, &rank));
    tensor.shape.assign(sizes, sizes + rank);
  } else {
    OrtTensorTypeAndShapeInfo* info = nullptr;
    check(api().GetTensorTypeAndShape(value, &info));
    const std::unique_ptr<OrtTensorTypeAndShapeInfo, void (*)(OrtTensorTypeAndShapeInfo*)> owner(
        info, api().ReleaseTensorTypeAndShapeInfo);
    check(api().GetTensorElementType(info, &type));
    check(api().GetDimensionsCount(info, &rank));
    tensor.shape.resize(rank);
    check(api().GetDimensions(info, tensor.shape.data(), rank));
  }
  tensor.is_present = true;
  tensor.element = static_cast<abi::Element>(type);
  void* data = nullptr;
  // The getter for const values came later than kApiVersion.
  check(api().GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return data;
}

}  // namespace cleave::oplib

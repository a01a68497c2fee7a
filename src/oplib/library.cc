// The boundary with ONNX Runtime, and the only file that knows its API. No exception crosses it.
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <atomic>
#include <exception>
#include <functional>
#include <numeric>

#include "kernels/machine.h"
#include "oplib/handover.h"
#include "oplib/operator.h"

namespace cleave::oplib {
namespace {

constexpr const char* kDomain = "ai.cleave";
// The oldest version of the API that has all that is used here.
constexpr uint32_t kApiVersion = 17;

std::atomic<const OrtApi*> registered_api;
const OrtApi& api() { return *registered_api.load(std::memory_order_relaxed); }

bool succeeded(OrtStatus* status) {
  if (status != nullptr) api().ReleaseStatus(status);
  return status == nullptr;
}

void check(OrtStatus* status) {
  if (status == nullptr) return;
  const std::unique_ptr<OrtStatus, void (*)(OrtStatus*)> owner(status, api().ReleaseStatus);
  fail(api().GetErrorMessage(status));
}

template <class Action>
OrtStatus* status_of(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const std::exception& error) {
    return api().CreateStatus(ORT_INVALID_ARGUMENT, error.what());
  } catch (...) {
    return api().CreateStatus(ORT_FAIL, "an unknown exception");
  }
}

struct Kernel {
  std::unique_ptr<Operator> adapter;
  kernels::InstructionSet instruction_set;
};

class CustomOp : public OrtCustomOp {
 public:
  explicit CustomOp(const OperatorSpec& spec) : OrtCustomOp{}, spec_(&spec) {
    version = kApiVersion;
    GetName = [](const OrtCustomOp* op) { return spec_of(op).name; };
    GetExecutionProviderType = [](const OrtCustomOp*) { return "CPUExecutionProvider"; };
    GetInputTypeCount = [](const OrtCustomOp* op) { return spec_of(op).inputs; };
    GetOutputTypeCount = [](const OrtCustomOp* op) { return spec_of(op).outputs; };
    GetInputType = [](const OrtCustomOp* op, size_t index) {
      const bool is_int16 = (spec_of(op).int16_inputs >> index & 1U) != 0;
      return is_int16 ? ONNX_TENSOR_ELEMENT_DATA_TYPE_INT16 : ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
    };
    GetOutputType = [](const OrtCustomOp*, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT; };
    GetInputCharacteristic = [](const OrtCustomOp* op, size_t index) {
      return index < spec_of(op).required_inputs ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };
    GetOutputCharacteristic = [](const OrtCustomOp*, size_t index) {
      return index == 0 ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
    };
    GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
    GetStartVersion = [](const OrtCustomOp*) { return 1; };
    GetEndVersion = [](const OrtCustomOp*) { return INT32_MAX; };
    CreateKernelV2 = create;
    KernelComputeV2 = compute;
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }

 private:
  static const OperatorSpec& spec_of(const OrtCustomOp* op) { return *static_cast<const CustomOp*>(op)->spec_; }

  static OrtStatus* create(const OrtCustomOp* op, const OrtApi* /*api*/, const OrtKernelInfo* info, void** kernel) {
    *kernel = nullptr;
    return status_of(
        [&] { *kernel = new Kernel{spec_of(op).make(Attributes(info)), kernels::choose_instruction_set()}; });
  }

  static OrtStatus* compute(void* erased, OrtKernelContext* context) {
    const Kernel& kernel = *static_cast<const Kernel*>(erased);
    return status_of([&] { kernel.adapter->run(Call(context, kernel.instruction_set)); });
  }

  const OperatorSpec* spec_;
};

// One domain serves every session, and must outlive them all.
OrtCustomOpDomain* domain() {
#define CLEAVE_CUSTOM_OP(name) CustomOp(name),
  static const std::vector<CustomOp> kOps{CLEAVE_LIBRARY_OPERATORS(CLEAVE_CUSTOM_OP)};
#undef CLEAVE_CUSTOM_OP
  static OrtCustomOpDomain* const shared = [] {
    OrtCustomOpDomain* made = nullptr;
    check(api().CreateCustomOpDomain(kDomain, &made));
    for (const CustomOp& op : kOps) check(api().CustomOpDomain_Add(made, &op));
    return made;
  }();
  return shared;
}

Ints shape_of(const OrtValue* value) {
  OrtTensorTypeAndShapeInfo* info = nullptr;
  check(api().GetTensorTypeAndShape(value, &info));
  const std::unique_ptr<OrtTensorTypeAndShapeInfo, void (*)(OrtTensorTypeAndShapeInfo*)> owner(
      info, api().ReleaseTensorTypeAndShapeInfo);
  size_t rank = 0;
  check(api().GetDimensionsCount(info, &rank));
  Ints shape(rank);
  check(api().GetDimensions(info, shape.data(), rank));
  return shape;
}

float* data_of(const OrtValue* value) {
  void* data = nullptr;
  // The getter for const values came later than kApiVersion.
  check(api().GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return static_cast<float*>(data);
}

}  // namespace

int64_t Attributes::integer(const char* name, int64_t fallback) const {
  int64_t value = 0;
  return succeeded(api().KernelInfoGetAttribute_int64(info_, name, &value)) ? value : fallback;
}

float Attributes::real(const char* name, float fallback) const {
  float value = 0;
  return succeeded(api().KernelInfoGetAttribute_float(info_, name, &value)) ? value : fallback;
}

std::string Attributes::text(const char* name, const char* fallback) const {
  size_t size_with_null = 0;
  if (!succeeded(api().KernelInfoGetAttribute_string(info_, name, nullptr, &size_with_null))) return fallback;
  std::string value(size_with_null, '\0');
  check(api().KernelInfoGetAttribute_string(info_, name, value.data(), &size_with_null));
  value.pop_back();
  return value;
}

Ints Attributes::ints(const char* name, const Ints& fallback) const {
  size_t size = 0;
  if (!succeeded(api().KernelInfoGetAttributeArray_int64(info_, name, nullptr, &size))) return fallback;
  Ints values(size);
  check(api().KernelInfoGetAttributeArray_int64(info_, name, values.data(), &size));
  return values;
}

Input Call::input(size_t index, const char* name) const {
  size_t count = 0;
  check(api().KernelContext_GetInputCount(context_, &count));
  const OrtValue* value = nullptr;
  if (index < count) check(api().KernelContext_GetInput(context_, index, &value));
  if (value == nullptr) return {.name = name};
  Input found{.name = name, .is_present = true, .data = data_of(value), .shape = shape_of(value)};
  found.check_volume();
  return found;
}

float* Call::output(const Ints& shape, size_t index) const {
  OrtValue* value = nullptr;
  check(api().KernelContext_GetOutput(context_, index, shape.data(), shape.size(), &value));
  if (value == nullptr || std::ranges::count(shape, 0) > 0) return nullptr;
  float* data = data_of(value);
  kernels::prefer_huge_pages(data, std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  return data;
}

void Call::parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const {
  if (count <= 1) {
    if (count == 1) task(0);
    return;
  }
  struct Loop {
    kernels::FunctionRef<void(int64_t)> task;
    std::atomic_flag has_failed;
    std::exception_ptr first_failure;
    // The pool's fork and join. They are apart, so that a race between two tasks is still found.
    Handover start;
    Handover end;
  } loop{.task = task};
  const auto run_task = [](void* erased, size_t index) noexcept {
    Loop& shared = *static_cast<Loop*>(erased);
    shared.start.take();
    try {
      shared.task(static_cast<int64_t>(index));
    } catch (...) {
      if (!shared.has_failed.test_and_set()) shared.first_failure = std::current_exception();
    }
    shared.end.give();
  };
  loop.start.give();
  check(api().KernelContext_ParallelFor(context_, run_task, static_cast<size_t>(count), /*num_batch=*/0, &loop));
  loop.end.take();
  if (loop.first_failure) std::rethrow_exception(loop.first_failure);
}

// ONNX Runtime does not tell the size of its pool.
int64_t Call::width() const { return kernels::machine().processors; }

}  // namespace cleave::oplib

extern "C" {

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime looks for this name.
[[gnu::visibility("default")]] OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  namespace oplib = cleave::oplib;
  const OrtApi* api = base->GetApi(oplib::kApiVersion);
  if (api == nullptr) return base->GetApi(1)->CreateStatus(ORT_FAIL, "cleave's kernels need a newer ONNX Runtime");
  oplib::registered_api = api;
  return oplib::status_of([&] {
    cleave::kernels::choose_instruction_set();  // Reports a wrong CLEAVE_ISA at once.
    // A memory pattern is one more block beside all that the first run took, which nearly doubles the peak.
    oplib::check(api->DisableMemPattern(options));
    oplib::check(api->AddCustomOpDomain(options, oplib::domain()));
  });
}

// The instruction set that a session opened now would use.
[[gnu::visibility("default")]] const char* cleave_instruction_set() {
  try {
    return cleave::kernels::choose_instruction_set().name;
  } catch (const std::exception&) {
    return "none: CLEAVE_ISA names no instruction set";
  }
}
}

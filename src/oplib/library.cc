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
constexpr const char* kTilesKey = "ai.cleave.tiles";
constexpr const char* kRegisteredKey = "ai.cleave.registered";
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
  kernels::Tiles tiles;
};

// The session's entry kTilesKey. A file is checked on one machine and run on others, so a check asks for both extremes.
enum class TileUse : uint8_t { kWhereFaster, kNever, kAlways };

kernels::Tiles tiles_for(const Attributes& attributes, const kernels::InstructionSet& set, TileUse use) {
  if (attributes.integer("tiles", 0) != 1 || use == TileUse::kNever) return {};
  if (use == TileUse::kWhereFaster) return {set.tiles};
  return {set.tiles != kernels::Tiles::kNone ? set.tiles : kernels::Tiles::kEmulated, /*at_any_size=*/true};
}

class CustomOp : public OrtCustomOp {
 public:
  CustomOp(const OperatorSpec& spec, TileUse tile_use) : OrtCustomOp{}, spec_(&spec), tile_use_(tile_use) {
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
    return status_of([&] {
      const Attributes attributes(info);
      const kernels::InstructionSet set = kernels::choose_instruction_set();
      const TileUse tile_use = static_cast<const CustomOp*>(op)->tile_use_;
      *kernel = new Kernel{spec_of(op).make(attributes), set, tiles_for(attributes, set, tile_use)};
    });
  }

  static OrtStatus* compute(void* erased, OrtKernelContext* context) {
    const Kernel& kernel = *static_cast<const Kernel*>(erased);
    return status_of([&] { kernel.adapter->run(Call(context, kernel.instruction_set, kernel.tiles)); });
  }

  const OperatorSpec* spec_;
  TileUse tile_use_;
};

// One domain serves every session that has the same setting, and must outlive them all.
template <TileUse kTileUse>
OrtCustomOpDomain* domain() {
#define CLEAVE_CUSTOM_OP(name) CustomOp(name, kTileUse),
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

// Empty if the session has no such entry.
std::string config_entry(const OrtSessionOptions* options, const char* key) {
  size_t size_with_null = 0;
  if (!succeeded(api().GetSessionConfigEntry(options, key, nullptr, &size_with_null))) return "";
  std::string value(size_with_null, '\0');
  check(api().GetSessionConfigEntry(options, key, value.data(), &size_with_null));
  value.pop_back();
  return value;
}

OrtCustomOpDomain* domain_for(const OrtSessionOptions* options) {
  const std::string wanted = config_entry(options, kTilesKey);
  if (wanted.empty()) return domain<TileUse::kWhereFaster>();
  if (wanted == "never") return domain<TileUse::kNever>();
  if (wanted == "always") return domain<TileUse::kAlways>();
  fail(std::string(kTilesKey) + " is \"" + wanted + "\", expected always or never");
}

void register_with(OrtSessionOptions* options) {
  kernels::choose_instruction_set();  // Reports a wrong CLEAVE_ISA at once.
  // ONNX Runtime would refuse the same operators a second time.
  if (!config_entry(options, kRegisteredKey).empty()) return;
  // A memory pattern is one more block beside all that the first run took, which nearly doubles the peak.
  check(api().DisableMemPattern(options));
  check(api().AddCustomOpDomain(options, domain_for(options)));
  check(api().AddSessionConfigEntry(options, kRegisteredKey, "1"));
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
  return oplib::status_of([&] { oplib::register_with(options); });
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

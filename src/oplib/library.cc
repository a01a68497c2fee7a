// The boundary with ONNX Runtime, and the only file that knows its API. No exception crosses it.
#include <onnxruntime_c_api.h>

#include <algorithm>
#include <atomic>
#include <charconv>
#include <deque>
#include <exception>
#include <functional>
#include <map>
#include <mutex>
#include <numeric>

#include "abi/release.h"
#include "kernels/denormals.h"
#include "kernels/machine.h"
#include "oplib/handover.h"
#include "oplib/operator.h"
#include "oplib/pool_size.h"

namespace cleave::oplib {
namespace {

constexpr const char* kTilesKey = "ai.cleave.tiles";
constexpr const char* kThreadsKey = "ai.cleave.threads";
constexpr const char* kRegisteredKey = "ai.cleave.registered";
// The oldest version of the API that has all that is used here.
constexpr uint32_t kApiVersion = 18;

// From this one on, a tensor's shape can be read without three allocations.
constexpr uint32_t kVersionWithShapeViews = 24;

std::atomic<const OrtApi*> registered_api;
std::atomic<bool> has_shape_views;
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

// The session's entry kTilesKey. A file is checked on one machine and run on others, so a check asks for both extremes.
enum class TileUse : uint8_t { kWhereFaster, kNever, kAlways };

// What a session's config entries say.
struct SessionSettings {
  auto operator<=>(const SessionSettings&) const = default;

  TileUse tile_use = TileUse::kWhereFaster;
  // 0 if it does not say.
  int64_t threads = 0;
};

kernels::Tiles tiles_for(const kernels::InstructionSet& set, TileUse use) {
  if (use == TileUse::kNever) return {};
  if (use == TileUse::kWhereFaster) return {set.tiles};
  return {set.tiles != kernels::Tiles::kNone ? set.tiles : kernels::Tiles::kEmulated, /*at_any_size=*/true};
}

// Each session has a logger of its own, which is all that tells a kernel which session it is in.
const void* session_of(const OrtKernelInfo* info) {
  const OrtLogger* logger = nullptr;
  return succeeded(api().KernelInfo_GetLogger(info, &logger)) ? logger : nullptr;
}

struct Kernel {
  std::unique_ptr<Operator> adapter;
  kernels::Build build;
  kernels::Extensions extensions;
  std::shared_ptr<PoolSize> pool;
};

ONNXTensorElementDataType type_at(std::span<const abi::Port> ports, size_t index) {
  const abi::Port* port = abi::port_at(ports, index);
  return static_cast<ONNXTensorElementDataType>(port != nullptr ? port->element : abi::Element::kFloat);
}

OrtCustomOpInputOutputCharacteristic characteristic_at(std::span<const abi::Port> ports, size_t index) {
  return index < abi::port_count(ports, /*only_required=*/true) ? INPUT_OUTPUT_REQUIRED : INPUT_OUTPUT_OPTIONAL;
}

class CustomOp : public OrtCustomOp {
 public:
  CustomOp(const Registration& registration, SessionSettings settings)
      : OrtCustomOp{}, registration_(&registration), settings_(settings) {
    version = kApiVersion;
    GetName = [](const OrtCustomOp* op) { return spec_of(op).name.data(); };
    GetExecutionProviderType = [](const OrtCustomOp*) { return "CPUExecutionProvider"; };
    GetInputTypeCount = [](const OrtCustomOp* op) { return abi::port_count(spec_of(op).inputs); };
    GetOutputTypeCount = [](const OrtCustomOp* op) { return abi::port_count(spec_of(op).outputs); };
    GetInputType = [](const OrtCustomOp* op, size_t index) { return type_at(spec_of(op).inputs, index); };
    GetOutputType = [](const OrtCustomOp* op, size_t index) { return type_at(spec_of(op).outputs, index); };
    GetInputCharacteristic = [](const OrtCustomOp* op, size_t index) {
      return characteristic_at(spec_of(op).inputs, index);
    };
    GetOutputCharacteristic = [](const OrtCustomOp* op, size_t index) {
      return characteristic_at(spec_of(op).outputs, index);
    };
    GetInputMemoryType = [](const OrtCustomOp*, size_t) { return OrtMemTypeDefault; };
    GetStartVersion = [](const OrtCustomOp*) { return 1; };
    GetEndVersion = [](const OrtCustomOp*) { return INT32_MAX; };
    if (registration.spec.may_overwrite_residual) allow_overwriting(abi::port_count(registration.spec.outputs) - 1);
    CreateKernelV2 = create;
    KernelComputeV2 = compute;
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }

 private:
  static const CustomOp& self(const OrtCustomOp* op) { return *static_cast<const CustomOp*>(op); }
  static const abi::OperatorSpec& spec_of(const OrtCustomOp* op) { return self(op).registration_->spec; }

  template <int kOutput>
  static size_t pair_with_residual(int** inputs, int** outputs) {
    static int residual = abi::epilogue::kResidual.index;
    static int output = kOutput;
    *inputs = &residual;
    *outputs = &output;
    return 1;
  }

  // The runtime does not tell this callback which operator it asks about.
  void allow_overwriting(size_t output) {
    GetMayInplace = std::array{pair_with_residual<0>, pair_with_residual<1>, pair_with_residual<2>}.at(output);
    ReleaseMayInplace = [](int* /*inputs*/, int* /*outputs*/) {};
  }

  static OrtStatus* create(const OrtCustomOp* op, const OrtApi* /*api*/, const OrtKernelInfo* info, void** kernel) {
    *kernel = nullptr;
    return status_of([&] {
      const kernels::InstructionSet set = kernels::choose_instruction_set();
      const SessionSettings& settings = self(op).settings_;
      *kernel = new Kernel{.adapter = self(op).registration_->make(Attributes(info)),
                           .build = set.build,
                           .extensions = {set.dot_products, tiles_for(set, settings.tile_use)},
                           .pool = PoolSize::of_session(session_of(info), settings.threads)};
    });
  }

  static OrtStatus* compute(void* erased, OrtKernelContext* context) {
    const Kernel& kernel = *static_cast<const Kernel*>(erased);
    return status_of([&] { kernel.adapter->run(Invocation(context, kernel.build, kernel.extensions, *kernel.pool)); });
  }

  const Registration* registration_;
  SessionSettings settings_;
};

// One domain serves every session that has the same settings, and must outlive them all.
OrtCustomOpDomain* domain_for(SessionSettings settings) {
  static std::mutex mutex;
  // Never destroyed, because a session may still be open when the program exits.
  static auto& ops = *new std::deque<CustomOp>;
  static auto& domains = *new std::map<SessionSettings, OrtCustomOpDomain*>;
  const std::scoped_lock lock(mutex);
  if (const auto found = domains.find(settings); found != domains.end()) return found->second;
  OrtCustomOpDomain* made = nullptr;
  check(api().CreateCustomOpDomain(std::string(abi::kDomain).c_str(), &made));
  for (const Registration* each = Registration::first(); each != nullptr; each = each->next)
    check(api().CustomOpDomain_Add(made, &ops.emplace_back(*each, settings)));
  return domains[settings] = made;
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

TileUse parse_tile_use(const std::string& entry) {
  if (entry.empty()) return TileUse::kWhereFaster;
  if (entry == "never") return TileUse::kNever;
  if (entry == "always") return TileUse::kAlways;
  fail(std::string(kTilesKey) + " is \"" + entry + "\", expected always or never");
}

int64_t parse_threads(const std::string& entry) {
  int64_t threads = 0;
  const char* end = entry.data() + entry.size();
  if (!entry.empty() && (std::from_chars(entry.data(), end, threads).ptr != end || threads < 1))
    fail(std::string(kThreadsKey) + " is \"" + entry + "\", expected a number from 1 on");
  return threads;
}

SessionSettings settings_of(const OrtSessionOptions* options) {
  return {parse_tile_use(config_entry(options, kTilesKey)), parse_threads(config_entry(options, kThreadsKey))};
}

void register_with(OrtSessionOptions* options) {
  kernels::choose_instruction_set();  // Reports a wrong CLEAVE_ISA at once.
  // ONNX Runtime would refuse the same operators a second time.
  if (!config_entry(options, kRegisteredKey).empty()) return;
  // A memory pattern is one more block beside all that the first run took, which nearly doubles the peak.
  check(api().DisableMemPattern(options));
  check(api().AddCustomOpDomain(options, domain_for(settings_of(options))));
  check(api().AddSessionConfigEntry(options, kRegisteredKey, "1"));
}

Ints shape_of(const OrtValue* value) {
  if (has_shape_views.load(std::memory_order_relaxed)) {
    ONNXTensorElementDataType type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
    const int64_t* sizes = nullptr;
    size_t rank = 0;
    check(api().GetTensorElementTypeAndShapeDataReference(value, &type, &sizes, &rank));
    return {sizes, sizes + rank};
  }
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

void* data_of(const OrtValue* value) {
  void* data = nullptr;
  // The getter for const values came later than kApiVersion.
  check(api().GetTensorMutableData(const_cast<OrtValue*>(value), &data));
  return data;
}

template <class T, class Getter>
bool read_list(Getter getter, const OrtKernelInfo* info, const std::string& name, T& list) {
  size_t size = 0;
  if (!succeeded(getter(info, name.c_str(), nullptr, &size))) return false;
  list.resize(size);
  check(getter(info, name.c_str(), list.data(), &size));
  return true;
}

}  // namespace

bool Attributes::read(const std::string& name, int64_t& value) const {
  return succeeded(api().KernelInfoGetAttribute_int64(info_, name.c_str(), &value));
}

bool Attributes::read(const std::string& name, bool& value) const {
  int64_t number = 0;
  const bool is_found = read(name, number);
  value = number != 0;
  return is_found;
}

bool Attributes::read(const std::string& name, float& value) const {
  return succeeded(api().KernelInfoGetAttribute_float(info_, name.c_str(), &value));
}

bool Attributes::read(const std::string& name, std::string& value) const {
  if (!read_list(api().KernelInfoGetAttribute_string, info_, name, value)) return false;
  value.pop_back();  // The null character.
  return true;
}

bool Attributes::read(const std::string& name, abi::Integers& value) const {
  return read_list(api().KernelInfoGetAttributeArray_int64, info_, name, value);
}

bool Attributes::read(const std::string& name, abi::Reals& value) const {
  return read_list(api().KernelInfoGetAttributeArray_float, info_, name, value);
}

const void* Invocation::read_input(const abi::Port& port, AnyInput& input) const {
  input.name = port.name;
  size_t count = 0;
  check(api().KernelContext_GetInputCount(context_, &count));
  const OrtValue* value = nullptr;
  if (port.index < count) check(api().KernelContext_GetInput(context_, port.index, &value));
  if (value == nullptr) return nullptr;
  input.is_present = true;
  input.shape = shape_of(value);
  input.check_volume();
  return data_of(value);
}

void* Invocation::make_output(const abi::Port& port, const Ints& shape, size_t element_bytes) const {
  OrtValue* value = nullptr;
  check(api().KernelContext_GetOutput(context_, port.index, shape.data(), shape.size(), &value));
  if (value == nullptr || std::ranges::count(shape, 0) > 0) return nullptr;
  void* data = data_of(value);
  kernels::prefer_huge_pages(data,
                             element_bytes * std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
  return data;
}

void Invocation::parallel_for(int64_t count, kernels::FunctionRef<void(int64_t)> task) const {
  if (count <= 1) {
    if (count == 1) task(0);
    return;
  }
  struct Loop {
    kernels::FunctionRef<void(int64_t)> task;
    kernels::Denormals denormals;
    std::atomic_flag has_failed;
    std::exception_ptr first_failure;
    // The pool's fork and join. They are apart, so that a race between two tasks is still found.
    Handover start;
    Handover end;
  } loop{.task = task, .denormals = kernels::DenormalScope::current()};
  const auto run_task = [](void* erased, size_t index) noexcept {
    Loop& shared = *static_cast<Loop*>(erased);
    shared.start.take();
    try {
      const kernels::DenormalScope as_the_caller(shared.denormals);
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

int64_t Invocation::width() const {
  if (width_ == 0) width_ = pool_.estimate(*this);
  return width_;
}

}  // namespace cleave::oplib

#ifdef _WIN32
#define CLEAVE_EXPORT [[gnu::dllexport]]
#else
#define CLEAVE_EXPORT [[gnu::visibility("default")]]
#endif

extern "C" {

// NOLINTNEXTLINE(readability-identifier-naming): ONNX Runtime looks for this name.
CLEAVE_EXPORT OrtStatus* RegisterCustomOps(OrtSessionOptions* options, const OrtApiBase* base) {
  namespace oplib = cleave::oplib;
  // Asking a runtime for a newer API than it has prints a complaint.
  oplib::has_shape_views = cleave::abi::minor_version_of(base->GetVersionString()) >= oplib::kVersionWithShapeViews;
  const OrtApi* api = base->GetApi(oplib::has_shape_views ? oplib::kVersionWithShapeViews : oplib::kApiVersion);
  if (api == nullptr) return base->GetApi(1)->CreateStatus(ORT_FAIL, "cleave's kernels need a newer ONNX Runtime");
  oplib::registered_api = api;
  return oplib::status_of([&] { oplib::register_with(options); });
}

// The instruction set that a session opened now would use.
CLEAVE_EXPORT const char* cleave_instruction_set() {
  try {
    return cleave::kernels::choose_instruction_set().name;
  } catch (const std::exception&) {
    return "none: CLEAVE_ISA names no instruction set";
  }
}
}

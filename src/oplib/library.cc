// Registers the operators with ONNX Runtime, which then calls them through here. No exception crosses this boundary.
#include <charconv>
#include <deque>
#include <exception>
#include <map>
#include <mutex>

#include "oplib/runtime_api.h"
#include "oplib/runtime_call.h"

namespace cleave::oplib {
namespace {

constexpr const char* kTilesKey = "ai.cleave.tiles";
constexpr const char* kPairsKey = "ai.cleave.pairs";
constexpr const char* kThreadsKey = "ai.cleave.threads";
constexpr const char* kRegisteredKey = "ai.cleave.registered";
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

// The session's entry kTilesKey or kPairsKey. A file is checked on one machine and run on others, so a check asks for
// both extremes.
enum class Use : uint8_t { kWhereFaster, kNever, kAlways };

// What a session's config entries say.
struct SessionSettings {
  auto operator<=>(const SessionSettings&) const = default;

  Use tile_use = Use::kWhereFaster;
  Use pair_use = Use::kWhereFaster;
  // 0 if it does not say.
  int64_t threads = 0;
};

kernels::Tiles tiles_for(const kernels::InstructionSet& set, Use use) {
  if (use == Use::kNever) return {};
  if (use == Use::kWhereFaster) return {set.tiles};
  return {set.tiles != kernels::Tiles::kNone ? set.tiles : kernels::Tiles::kEmulated, /*at_any_size=*/true};
}

kernels::Pairs pairs_for(const kernels::InstructionSet& set, Use use) {
  if (use == Use::kWhereFaster) return set.pairs;
  return use == Use::kNever ? kernels::Pairs::kNever : kernels::Pairs::kAtAnySize;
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
    if (registration.spec.is_variadic) allow_any_ports();
    if (registration.spec.may_overwrite_residual) allow_overwriting(abi::port_count(registration.spec.outputs) - 1);
    CreateKernelV2 = create;
    KernelComputeV2 = compute;
    KernelDestroy = [](void* kernel) { delete static_cast<Kernel*>(kernel); };
  }

 private:
  static const CustomOp& self(const OrtCustomOp* op) { return *static_cast<const CustomOp*>(op); }
  static const abi::OperatorSpec& spec_of(const OrtCustomOp* op) { return self(op).registration_->spec; }

  void allow_any_ports() {
    GetInputTypeCount = GetOutputTypeCount = [](const OrtCustomOp*) { return size_t{1}; };
    GetInputType = GetOutputType = [](const OrtCustomOp*, size_t) { return ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED; };
    GetInputCharacteristic = GetOutputCharacteristic = [](const OrtCustomOp*, size_t) { return INPUT_OUTPUT_VARIADIC; };
    GetVariadicInputMinArity = GetVariadicOutputMinArity = [](const OrtCustomOp*) { return 1; };
    GetVariadicInputHomogeneity = GetVariadicOutputHomogeneity = [](const OrtCustomOp*) { return 0; };
  }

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
      *kernel = new Kernel{
          .adapter = self(op).registration_->make(Attributes(info)),
          .build = set.build,
          .extensions = {set.dot_products, tiles_for(set, settings.tile_use), pairs_for(set, settings.pair_use)},
          .pool = PoolSize::of_session(session_of(info), settings.threads)};
    });
  }

  static OrtStatus* compute(void* erased, OrtKernelContext* context) {
    const Kernel& kernel = *static_cast<const Kernel*>(erased);
    return status_of([&] {
      const RuntimeTensors tensors(context);
      const RuntimeThreads threads(context, *kernel.pool);
      kernel.adapter->run({tensors, threads, kernel.build, kernel.extensions});
    });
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

Use read_use(const OrtSessionOptions* options, const char* key) {
  const std::string entry = config_entry(options, key);
  if (entry.empty()) return Use::kWhereFaster;
  if (entry == "never") return Use::kNever;
  if (entry == "always") return Use::kAlways;
  fail(std::string(key) + " is \"" + entry + "\", expected always or never");
}

int64_t parse_threads(const std::string& entry) {
  int64_t threads = 0;
  const char* end = entry.data() + entry.size();
  if (!entry.empty() && (std::from_chars(entry.data(), end, threads).ptr != end || threads < 1))
    fail(std::string(kThreadsKey) + " is \"" + entry + "\", expected a number from 1 on");
  return threads;
}

SessionSettings settings_of(const OrtSessionOptions* options) {
  return {read_use(options, kTilesKey), read_use(options, kPairsKey),
          parse_threads(config_entry(options, kThreadsKey))};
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

}  // namespace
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
  if (!oplib::adopt_api(*base))
    return base->GetApi(1)->CreateStatus(ORT_FAIL, "cleave's kernels need a newer ONNX Runtime");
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

// Whether that session would pair float products.
CLEAVE_EXPORT bool cleave_pairs_products() {
  try {
    return cleave::kernels::choose_instruction_set().pairs != cleave::kernels::Pairs::kNever;
  } catch (const std::exception&) {
    return false;
  }
}
}

#include "runtime/session.h"

#include <dlfcn.h>
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstdlib>
#include <future>
#include <mutex>

#include "base/error.h"
#include "runtime/engine.h"
#include "runtime/environment.h"
#include "runtime/libraries.h"
#include "runtime/plugins.h"

namespace cleave {
namespace {

struct Runtime {
  std::string version;
  Ort::Env env;
};

Runtime* load_runtime() try {
  ::setenv("ORT_DISABLE_TELEMETRY", "1", /*replace=*/0);
  const std::string path = onnxruntime_library_path();
  void* library = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr)
    fail("cannot open ONNX Runtime ({}); set CLEAVE_ORT_LIB to its libonnxruntime.so", ::dlerror());
  const auto get_base = reinterpret_cast<const OrtApiBase* (*)()>(::dlsym(library, "OrtGetApiBase"));
  if (get_base == nullptr) fail("{} is not ONNX Runtime", path);
  const std::string version = get_base()->GetVersionString();
  const OrtApi* api = get_base()->GetApi(ORT_API_VERSION);
  // Earlier releases ignore a function's overload, and so run the wrong bodies for our operators.
  constexpr int kOldestRelease = 27;
  const bool is_too_old =
      api == nullptr || (version.starts_with("1.") && std::stoi(version.substr(2)) < kOldestRelease);
  if (is_too_old) fail("{} is ONNX Runtime {}; cleave needs 1.{} or later", path, version, kOldestRelease);
  Ort::InitApi(api);
  // Errors reach the user as exceptions, so the log would only repeat them.
  return new Runtime{version, Ort::Env(ORT_LOGGING_LEVEL_FATAL, "cleave")};
} catch (const Error& error) {
  throw EnvironmentError(error.what());
}

Runtime& runtime() {
  static Runtime* const loaded = load_runtime();  // Never destroyed: sessions may outlive every static.
  return *loaded;
}

template <class Action>
auto translating_errors(const Action& action) {
  runtime();
  try {
    return action();
  } catch (const Ort::Exception& error) {
    std::string message = error.what();
    message.erase(message.find_last_not_of(" \n") + 1);
    throw Error(message);
  }
}

// Empty for the CPU.
std::optional<int> cuda_index(const std::string& device) {
  if (device == "cpu") return std::nullopt;
  if (device == "cuda") return 0;
  constexpr std::string_view kPrefix = "cuda:";
  int index = -1;
  const char* end = device.data() + device.size();
  if (!device.starts_with(kPrefix) || std::from_chars(device.data() + kPrefix.size(), end, index).ptr != end ||
      index < 0)
    fail_usage("the device is \"{}\", expected cpu, cuda, cuda:N, htp or the name of a --provider", device);
  return index;
}

void use_cuda(Ort::SessionOptions& options, int index) {
  if (std::ranges::count(Ort::GetAvailableProviders(), "CUDAExecutionProvider") == 0) {
    fail("this ONNX Runtime ({}) has no CUDA provider; install onnxruntime-gpu, or set CLEAVE_ORT_LIB to its library",
         onnxruntime_library_path());
  }
  Ort::CUDAProviderOptions cuda;
  cuda.Update({{"device_id", std::to_string(index)}});
  options.AppendExecutionProvider_CUDA_V2(*cuda);
}

// A library is registered once, and its devices are those that this adds.
std::vector<Ort::ConstEpDevice> devices_of(const std::string& library) {
  static std::mutex mutex;
  static std::map<std::string, std::vector<Ort::ConstEpDevice>> known;
  const std::scoped_lock lock(mutex);
  if (known.contains(library)) return known.at(library);
  Ort::Env& environment = runtime().env;
  const size_t earlier = environment.GetEpDevices().size();
  // ONNX Runtime's own rewrites know Qualcomm's provider by this name.
  const bool is_qnn = library.ends_with("providers_qnn.so");
  const std::string name = is_qnn ? "QNNExecutionProvider" : format("plugin{}", known.size());
  environment.RegisterExecutionProviderLibrary(name.c_str(), library);
  const std::vector<Ort::ConstEpDevice> all = environment.GetEpDevices();
  return known[library] = {all.begin() + static_cast<ptrdiff_t>(earlier), all.end()};
}

void use_plugin(Ort::SessionOptions& options, const Plugin& plugin) {
  const std::vector<Ort::ConstEpDevice> devices = devices_of(plugin.library);
  if (devices.empty()) fail("{} finds no device on this machine", plugin.library);
  // A plugin counts on the optimiser to fold constants and to change layouts.
  options.SetGraphOptimizationLevel(ORT_ENABLE_ALL);
  for (const auto& [key, value] : plugin.settings) options.AddConfigEntry(key.c_str(), value.c_str());
  const std::unordered_map<std::string, std::string> settings(plugin.options.begin(), plugin.options.end());
  options.AppendExecutionProvider_V2(runtime().env, {devices.front()}, settings);
}

void use_shared_arena(Ort::SessionOptions& options) {
  static std::once_flag made;
  std::call_once(made, [] {
    runtime().env.CreateAndRegisterAllocator(Ort::MemoryInfo::CreateCpu(OrtArenaAllocator, OrtMemTypeDefault), nullptr);
  });
  options.AddConfigEntry("session.use_env_allocators", "1");
}

void use_kernels(Ort::SessionOptions& options) try {
  options.RegisterCustomOpsLibrary(kernel_library_path().c_str());
} catch (const std::exception& error) {
  throw EnvironmentError(format("cannot use the kernel library: {}", error.what()));
}

Ort::SessionOptions to_ort(const SessionOptions& options) {
  Ort::SessionOptions result;
  result.SetGraphOptimizationLevel(options.optimise ? ORT_ENABLE_ALL : ORT_DISABLE_ALL);
  result.SetIntraOpNumThreads(options.threads);
  result.SetLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
  // Otherwise a name that ends in .ort would decide how the file is read.
  result.AddConfigEntry("session.load_model_format", "ONNX");
  std::map<std::string, std::string> config = options.config;
  if (options.frugal) {
    config.try_emplace("session.disable_prepacking", "1");
    result.DisableCpuMemArena();
    result.DisableMemPattern();
  }
  for (const auto& [key, value] : config) result.AddConfigEntry(key.c_str(), value.c_str());
  if (options.shares_arena) use_shared_arena(result);
  if (const std::optional<Plugin> plugin = plugin_for(options)) {
    use_plugin(result, *plugin);
  } else if (const auto index = cuda_index(options.device)) {
    use_cuda(result, *index);
  }
  if (options.kernels) use_kernels(result);
  if (!options.profile_prefix.empty()) result.EnableProfiling(options.profile_prefix.c_str());
  return result;
}

// The C API numbers the element types as ONNX does, but for these. The last is newer than our header.
constexpr auto kRenumberedTypes = std::to_array<std::pair<DType, int>>({
    {DType::kU2, ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT2},
    {DType::kI2, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2},
    {DType::kF8E8M0, ONNX_TENSOR_ELEMENT_DATA_TYPE_INT2 + 1},
});

ONNXTensorElementDataType to_ort(DType dtype) {
  for (const auto& [ours, theirs] : kRenumberedTypes) {
    if (ours == dtype) return static_cast<ONNXTensorElementDataType>(theirs);
  }
  return static_cast<ONNXTensorElementDataType>(dtype);
}

DType to_dtype(ONNXTensorElementDataType type) {
  for (const auto& [ours, theirs] : kRenumberedTypes) {
    if (theirs == type) return ours;
  }
  return dtype_from_onnx(type);
}

// `storage` keeps the bytes alive, since the value only points to them.
Ort::Value to_ort(const Tensor& tensor, Bytes& storage) {
  const ONNXTensorElementDataType type = to_ort(tensor.dtype());
  const Ints& shape = tensor.shape();
  if (tensor.dtype() == DType::kString) {
    Ort::Value value = Ort::Value::CreateTensor(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size(), type);
    for (size_t i = 0; i < tensor.strings().size(); ++i) {
      // By its length, since a string may hold a zero byte.
      const std::string& text = tensor.strings()[i];
      std::ranges::copy(text, value.GetResizedStringTensorElementBuffer(i, text.size()));
    }
    return value;
  }
  storage = tensor.bytes();
  const uintptr_t alignment = std::max(bit_width(tensor.dtype()) / 8, 1);
  if (storage.size() == 0 || reinterpret_cast<uintptr_t>(storage.data()) % alignment != 0) {
    storage = Bytes::copy_of(storage.data(), storage.size());
  }
  // ONNX Runtime does not write to inputs.
  return Ort::Value::CreateTensor(Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault),
                                  const_cast<std::byte*>(storage.data()), storage.size(), shape.data(), shape.size(),
                                  type);
}

Tensor to_tensor(const Ort::Value& value) {
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const DType dtype = to_dtype(info.GetElementType());
  if (dtype == DType::kString) {
    std::vector<std::string> strings;
    for (size_t i = 0; i < info.GetElementCount(); ++i) strings.push_back(value.GetStringTensorElement(i));
    return Tensor::of_strings(info.GetShape(), strings);
  }
  // Copied, because an output may alias an input, or memory that ends with the session.
  return {dtype, info.GetShape(), Bytes::copy_of(value.GetTensorRawData(), byte_size_of(dtype, info.GetShape()))};
}

// Empty if it must be copied: an output may be one of the inputs, which the caller is free to reuse.
std::optional<Tensor> shared_tensor(Ort::Value& value, std::span<const Bytes> inputs,
                                    const std::shared_ptr<const void>& session) {
  if (value == nullptr || !value.HasValue() || !value.IsTensor()) return std::nullopt;
  const Ort::TensorTypeAndShapeInfo info = value.GetTensorTypeAndShapeInfo();
  const DType dtype = to_dtype(info.GetElementType());
  if (dtype == DType::kString || info.GetElementCount() == 0) return std::nullopt;
  const auto* data = static_cast<const std::byte*>(value.GetTensorRawData());
  if (std::ranges::count(inputs, data, &Bytes::data) > 0) return std::nullopt;
  const Ints shape = info.GetShape();
  const auto owner = std::make_shared<std::pair<std::shared_ptr<const void>, Ort::Value>>(session, std::move(value));
  return Tensor(dtype, shape, Bytes(owner, {data, byte_size_of(dtype, shape)}));
}

using NamedTensors = std::vector<std::pair<std::string, Tensor>>;

void append_tensors(const Ort::Value& value, const std::string& name, NamedTensors& tensors) {
  if (value == nullptr || !value.HasValue()) return;
  if (value.IsTensor()) {
    tensors.emplace_back(name, to_tensor(value));
    return;
  }
  constexpr std::array kPartsOfAMap{"keys", "values"};
  const bool is_map = value.GetTypeInfo().GetONNXType() == ONNX_TYPE_MAP;
  for (size_t i = 0; i < value.GetCount(); ++i) {
    const std::string part = is_map ? format("{}.{}", name, kPartsOfAMap.at(i)) : format("{}.{}", name, i);
    append_tensors(value.GetValue(static_cast<int>(i), Ort::AllocatorWithDefaultOptions()), part, tensors);
  }
}

template <class Run>
std::vector<Ort::Value> within_limit(double seconds, Ort::RunOptions& options, const Run& run) {
  if (seconds == 0) return run();
  std::future<std::vector<Ort::Value>> outputs = std::async(std::launch::async, run);
  if (outputs.wait_for(std::chrono::duration<double>(seconds)) == std::future_status::ready) return outputs.get();
  options.SetTerminate();
  outputs.wait();
  throw TimeoutError(format("it was still running after {:g} s", seconds));
}

}  // namespace

struct RuntimeSession::State {
  State(Ort::Session opened, const SessionOptions& options)
      : session(std::move(opened)),
        output_names(session.GetOutputNames()),
        seconds_per_run(options.seconds_per_run),
        gpu(plugin_for(options) ? std::nullopt : cuda_index(options.device)),
        shares_outputs(options.shares_outputs) {}

  // For each output, its tensors.
  static std::vector<NamedTensors> run(const std::shared_ptr<State>& state, const Feed& feed);

  Ort::Session session;
  std::vector<std::string> output_names;
  double seconds_per_run;
  std::optional<int> gpu;
  bool shares_outputs;
};

RuntimeSession::RuntimeSession(std::shared_ptr<State> state) : state_(std::move(state)) {}
RuntimeSession::RuntimeSession(RuntimeSession&&) noexcept = default;
RuntimeSession::~RuntimeSession() = default;

RuntimeSession RuntimeSession::open_file(const std::string& path, const SessionOptions& options) {
  std::optional<SilencedOutput> silence;
  if (plugin_for(options)) silence.emplace();
  return translating_errors([&] {
    return RuntimeSession(std::make_shared<State>(Ort::Session(runtime().env, path.c_str(), to_ort(options)), options));
  });
}

RuntimeSession RuntimeSession::open_bytes(std::string_view model, const SessionOptions& options) {
  return translating_errors([&] {
    Ort::Session session(runtime().env, model.data(), model.size(), to_ort(options));
    return RuntimeSession(std::make_shared<State>(std::move(session), options));
  });
}

std::string RuntimeSession::fault_in_graph(std::string_view model) {
  Ort::Env& environment = runtime().env;
  Ort::SessionOptions options = to_ort(literal_session());
  options.AddConfigEntry("session.strict_shape_type_inference", "1");
  try {
    const Ort::Session session(environment, model.data(), model.size(), options);
    return "";
  } catch (const Ort::Exception& error) {
    return error.GetOrtErrorCode() == ORT_NOT_IMPLEMENTED ? "" : error.what();
  }
}

const std::vector<std::string>& RuntimeSession::output_names() const {
  return engine_ != nullptr ? engine_->output_names() : state_->output_names;
}

std::vector<NamedTensors> RuntimeSession::State::run(const std::shared_ptr<State>& state, const Feed& feed) {
  return translating_errors([&] {
    std::vector<Bytes> storage(feed.size());
    std::vector<const char*> input_names;
    std::vector<Ort::Value> inputs;
    for (const auto& [name, tensor] : feed) {
      input_names.push_back(name.c_str());
      inputs.push_back(to_ort(tensor, storage[inputs.size()]));
    }
    std::vector<const char*> names;
    for (const std::string& name : state->output_names) names.push_back(name.c_str());

    Ort::RunOptions options;
    options.SetRunLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    std::vector<Ort::Value> outputs = within_limit(state->seconds_per_run, options, [&] {
      return state->session.Run(options, input_names.data(), inputs.data(), inputs.size(), names.data(), names.size());
    });
    std::vector<NamedTensors> results(outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (const auto shared = state->shares_outputs ? shared_tensor(outputs[i], storage, state) : std::nullopt) {
        results[i].emplace_back(state->output_names[i], *shared);
      } else {
        append_tensors(outputs[i], state->output_names[i], results[i]);
      }
    }
    return results;
  });
}

std::vector<std::vector<Tensor>> RuntimeSession::run_values(const Feed& feed) const {
  if (engine_ != nullptr) return engine_->run_values(feed);
  std::vector<std::vector<Tensor>> outputs;
  for (NamedTensors& parts : State::run(state_, feed)) {
    std::vector<Tensor>& tensors = outputs.emplace_back();
    for (auto& [name, tensor] : parts) tensors.push_back(std::move(tensor));
  }
  return outputs;
}

NamedTensors RuntimeSession::run_named(const Feed& feed) const {
  NamedTensors tensors;
  if (engine_ != nullptr) {
    for (const Tensor& tensor : run(feed)) tensors.emplace_back(output_names()[tensors.size()], tensor);
  } else {
    for (const NamedTensors& parts : State::run(state_, feed))
      tensors.insert(tensors.end(), parts.begin(), parts.end());
  }
  return tensors;
}

std::vector<Tensor> RuntimeSession::run(const Feed& feed) const {
  std::vector<Tensor> tensors;
  for (const std::vector<Tensor>& output : run_values(feed)) {
    if (output.size() != 1) fail("the output \"{}\" is not one tensor", output_names()[tensors.size()]);
    tensors.push_back(output.front());
  }
  return tensors;
}

std::function<void()> RuntimeSession::bind(const Feed& feed) const {
  if (engine_ != nullptr) return engine_->bind(feed);
  // The binding is released first: its values point into the storage, and into the session's memory.
  struct Bound {
    std::shared_ptr<State> state;
    std::vector<Bytes> storage;
    Ort::IoBinding binding;
  };
  const auto bound = translating_errors([&] {
    auto made =
        std::make_shared<Bound>(Bound{state_, std::vector<Bytes>(feed.size()), Ort::IoBinding(state_->session)});
    auto storage = made->storage.begin();
    for (const auto& [name, tensor] : feed) made->binding.BindInput(name.c_str(), to_ort(tensor, *storage++));
    made->binding.SynchronizeInputs();
    return made;
  });
  return [bound] {
    State* state = bound->state.get();
    translating_errors([&] {
      const Ort::MemoryInfo place(state->gpu ? "Cuda" : "Cpu", OrtDeviceAllocator, state->gpu.value_or(0),
                                  OrtMemTypeDefault);
      // Anew for each run, since an output's shape may depend on chance.
      bound->binding.ClearBoundOutputs();
      for (const std::string& name : state->output_names) bound->binding.BindOutput(name.c_str(), place);
      state->session.Run(Ort::RunOptions(), bound->binding);
      bound->binding.SynchronizeOutputs();
    });
  };
}

std::string RuntimeSession::finish_profile() {
  if (engine_ != nullptr) return engine_->finish_profile();
  return translating_errors(
      [&] { return std::string(state_->session.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get()); });
}

void require_device(const std::string& device) {
  translating_errors([&] { to_ort(SessionOptions{.device = device}); });
}

void require_kernels() {
  translating_errors([] { to_ort(SessionOptions{.kernels = true}); });
}

std::string onnxruntime_version() { return runtime().version; }

std::vector<std::string> execution_providers() { return translating_errors(Ort::GetAvailableProviders); }

}  // namespace cleave

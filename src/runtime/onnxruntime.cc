// ONNX Runtime as an Engine.
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <array>
#include <future>
#include <mutex>

#include "abi/release.h"
#include "base/error.h"
#include "base/os/file.h"
#include "runtime/cuda.h"
#include "runtime/engine.h"
#include "runtime/environment.h"
#include "runtime/libraries.h"
#include "runtime/plugins.h"
#include "runtime/session.h"

namespace cleave {
namespace {

struct Runtime {
  std::string version;
  Ort::Env env;
};

Runtime* load_runtime() try {
  const std::string path = onnxruntime_library_path();
  const auto get_base = open_onnxruntime_library().find<const OrtApiBase*()>("OrtGetApiBase");
  if (get_base == nullptr) fail("{} is not ONNX Runtime", path);
  const std::string version = get_base()->GetVersionString();
  const OrtApi* api = get_base()->GetApi(ORT_API_VERSION);
  // Earlier releases ignore a function's overload, and so run the wrong bodies for our operators.
  constexpr uint32_t kOldestRelease = 27;
  const bool is_too_old =
      api == nullptr || (version.starts_with("1.") && abi::minor_version_of(version) < kOldestRelease);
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

// Empty unless ONNX Runtime's own CUDA provider runs the model.
std::optional<int> cuda_index(const Device& device) {
  return device.is(Device::Kind::kCuda) && !device.provider ? std::optional(device.index) : std::nullopt;
}

void use_cuda(Ort::SessionOptions& options, int index, bool uses_tf32) {
  if (std::ranges::count(Ort::GetAvailableProviders(), "CUDAExecutionProvider") == 0) {
    fail("this ONNX Runtime ({}) has no CUDA provider; install onnxruntime-gpu, or set CLEAVE_ORT_LIB to its library",
         onnxruntime_library_path());
  }
  open_cuda_libraries();
  try {
    Ort::CUDAProviderOptions cuda;
    cuda.Update({{"device_id", std::to_string(index)}, {"use_tf32", uses_tf32 ? "1" : "0"}});
    options.AppendExecutionProvider_CUDA_V2(*cuda);
  } catch (const Ort::Exception& error) {
    fail("cannot start the CUDA provider, which needs NVIDIA's driver, CUDA 13 and cuDNN 9: {}", error.what());
  }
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
  // ONNX Runtime does not tell a kernel how many threads its session has.
  if (options.threads > 0) config.try_emplace("ai.cleave.threads", std::to_string(options.threads));
  if (options.frugal) {
    config.try_emplace("session.disable_prepacking", "1");
    result.DisableCpuMemArena();
    result.DisableMemPattern();
  }
  if (!options.reuses_buffers) {
    // The C API has no switch for that alone. This mode implies it, and needs two threads, but nodes still run in turn.
    result.SetExecutionMode(ORT_PARALLEL);
    result.SetInterOpNumThreads(2);
    config.try_emplace("session.inter_op.allow_spinning", "0");
  }
  // Packing may change what a GPU computes: only then does NhwcConv learn that its weights are channels-last.
  if (cuda_index(options.device) || options.device.is(Device::Kind::kWebGpu))
    config.erase("session.disable_prepacking");
  for (const auto& [key, value] : config) result.AddConfigEntry(key.c_str(), value.c_str());
  if (options.shares_arena) use_shared_arena(result);
  if (const std::optional<Plugin> plugin = plugin_for(options)) {
    use_plugin(result, *plugin);
  } else if (const auto index = cuda_index(options.device)) {
    use_cuda(result, *index, !config.contains(kUseTf32) || config.at(kUseTf32) != "0");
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

void append_tensors(const Ort::Value& value, const std::string& name, Engine::Output& tensors) {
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

class OnnxRuntime final : public Engine, public std::enable_shared_from_this<OnnxRuntime> {
 public:
  OnnxRuntime(Ort::Session session, const SessionOptions& options)
      : session_(std::move(session)),
        output_names_(session_.GetOutputNames()),
        seconds_per_run_(options.seconds_per_run),
        gpu_(cuda_index(options.device)),
        shares_outputs_(options.shares_outputs) {}

  const std::vector<std::string>& output_names() const override { return output_names_; }

  std::vector<Output> run(const Feed& feed) override {
    return translating_errors([&] {
      std::vector<Bytes> storage(feed.size());
      std::vector<Ort::Value> values = compute(feed, storage);
      std::vector<Output> outputs(values.size());
      for (size_t i = 0; i < values.size(); ++i) {
        const auto shared = shares_outputs_ ? shared_tensor(values[i], storage, shared_from_this()) : std::nullopt;
        if (shared) {
          outputs[i].emplace_back(output_names_[i], *shared);
        } else {
          append_tensors(values[i], output_names_[i], outputs[i]);
        }
      }
      return outputs;
    });
  }

  std::function<void()> bind(const Feed& feed) override {
    // The binding is released first: its values point into the storage, and into the session's memory.
    struct Bound {
      std::shared_ptr<OnnxRuntime> engine;
      std::vector<Bytes> storage;
      Ort::IoBinding binding;
    };
    const auto bound = translating_errors([&] {
      auto made =
          std::make_shared<Bound>(Bound{shared_from_this(), std::vector<Bytes>(feed.size()), Ort::IoBinding(session_)});
      auto storage = made->storage.begin();
      for (const auto& [name, tensor] : feed) made->binding.BindInput(name.c_str(), to_ort(tensor, *storage++));
      made->binding.SynchronizeInputs();
      return made;
    });
    return [bound] { translating_errors([&] { bound->engine->compute(bound->binding); }); };
  }

  std::string finish_profile() override {
    return translating_errors(
        [&] { return std::string(session_.EndProfilingAllocated(Ort::AllocatorWithDefaultOptions()).get()); });
  }

 private:
  // `storage` has a place for each input.
  std::vector<Ort::Value> compute(const Feed& feed, std::vector<Bytes>& storage) {
    std::vector<const char*> input_names;
    std::vector<Ort::Value> inputs;
    for (const auto& [name, tensor] : feed) {
      input_names.push_back(name.c_str());
      inputs.push_back(to_ort(tensor, storage[inputs.size()]));
    }
    std::vector<const char*> names;
    for (const std::string& name : output_names_) names.push_back(name.c_str());

    Ort::RunOptions options;
    options.SetRunLogSeverityLevel(ORT_LOGGING_LEVEL_FATAL);
    return within_limit(seconds_per_run_, options, [&] {
      return session_.Run(options, input_names.data(), inputs.data(), inputs.size(), names.data(), names.size());
    });
  }

  void compute(Ort::IoBinding& binding) {
    const Ort::MemoryInfo place(gpu_ ? "Cuda" : "Cpu", OrtDeviceAllocator, gpu_.value_or(0), OrtMemTypeDefault);
    // Anew for each run, since an output's shape may depend on chance.
    binding.ClearBoundOutputs();
    for (const std::string& name : output_names_) binding.BindOutput(name.c_str(), place);
    session_.Run(Ort::RunOptions(), binding);
    binding.SynchronizeOutputs();
  }

  Ort::Session session_;
  std::vector<std::string> output_names_;
  double seconds_per_run_;
  std::optional<int> gpu_;
  bool shares_outputs_;
};

}  // namespace

RuntimeSession RuntimeSession::open_file(const std::string& path, const SessionOptions& options) {
  std::optional<os::SilencedOutput> silence;  // Qualcomm's libraries print whatever the log level.
  if (plugin_for(options)) silence.emplace();
  return translating_errors([&] {
    Ort::Session session(runtime().env, path.c_str(), to_ort(options));
    return RuntimeSession(std::make_shared<OnnxRuntime>(std::move(session), options));
  });
}

RuntimeSession RuntimeSession::open_bytes(std::string_view model, const SessionOptions& options) {
  return translating_errors([&] {
    Ort::Session session(runtime().env, model.data(), model.size(), to_ort(options));
    return RuntimeSession(std::make_shared<OnnxRuntime>(std::move(session), options));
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

void require_device(const Device& device) {
  translating_errors([&] { to_ort(SessionOptions{.device = device}); });
}

void require_kernels() {
  translating_errors([] { to_ort(SessionOptions{.kernels = true}); });
}

std::string onnxruntime_version() { return runtime().version; }

std::vector<std::string> execution_providers() { return translating_errors(Ort::GetAvailableProviders); }

}  // namespace cleave

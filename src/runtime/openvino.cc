#include "runtime/openvino.h"

#include <cstring>
#include <mutex>

#include "base/output.h"
#include "runtime/engine.h"
#include "runtime/environment.h"
#include "runtime/libraries.h"
#include "runtime/profile.h"

namespace cleave {
namespace {

// The few structures of the C API that are passed by value. They have been the same since 2023.
struct OvShape {
  int64_t rank;
  int64_t* dims;
};
struct OvNodeProfile {
  int status;
  int64_t real_microseconds;
  int64_t cpu_microseconds;
  const char* name;
  const char* kernel;
  const char* type;
};
struct OvProfile {
  OvNodeProfile* nodes;
  size_t size;
};

class Library {
 public:
  static const Library& instance() {
    static const Library library;
    return library;
  }

  const std::string& fault() const { return fault_; }

  template <class Function>
  Function* function(const char* name) const {
    Function* found = library_ ? library_->find<Function>(name) : nullptr;
    if (found == nullptr)
      throw EnvironmentError(
          format("{} is not OpenVINO's C library, or is too old: it has no {}", openvino_library_path(), name));
    return found;
  }

  // Every function of the API that can fail returns 0 if it did not.
  void check(int status) const {
    if (status == 0) return;
    const char* text = function<const char*()>("ov_get_last_err_msg")();
    std::string message = text != nullptr ? text : "it gave no reason";
    function<void(const char*)>("ov_free")(text);
    fail("OpenVINO: {}", message.substr(0, message.find_last_not_of(" \n") + 1));
  }

 private:
  Library() {
    try {
      library_.emplace(openvino_library_path());
    } catch (const Error& error) {
      fault_ = error.what();
    }
  }

  std::optional<os::SharedLibrary> library_;
  std::string fault_;
};

template <class... Args>
void call(const char* name, Args... args) {
  const Library& library = Library::instance();
  library.check(library.function<int(Args...)>(name)(args...));
}

using Handle = std::unique_ptr<void, void (*)(void*)>;

// Calls a function whose last parameter receives a new object.
template <class... Args>
Handle make(const char* release, const char* name, Args... args) {
  void* made = nullptr;
  call(name, args..., &made);
  return {made, Library::instance().function<void(void*)>(release)};
}

Handle compile(const std::string& path, const SessionOptions& options) {
  static void* const core = make("ov_core_free", "ov_core_create").release();  // Sessions may outlive every static.
  const Library& library = Library::instance();
  const std::string threads = std::to_string(options.threads);
  // By default it may compute in bf16, and round the input of a product with compressed weights to bytes.
  constexpr size_t kPropertyWords = 8;
  void* model = nullptr;
  library.check(library.function<int(void*, const char*, const char*, size_t, void**, ...)>(
      "ov_core_compile_model_from_file")(core, path.c_str(), "CPU", kPropertyWords, &model, "INFERENCE_PRECISION_HINT",
                                         "f32", "DYNAMIC_QUANTIZATION_GROUP_SIZE", "0", "INFERENCE_NUM_THREADS",
                                         threads.c_str(), "PERF_COUNT", options.profile_prefix.empty() ? "NO" : "YES"));
  return {model, library.function<void(void*)>("ov_compiled_model_free")};
}

class OpenVino final : public Engine {
 public:
  OpenVino(const std::string& path, const std::vector<std::pair<std::string, DType>>& outputs,
           const SessionOptions& options)
      : options_(options),
        model_(compile(path, options)),
        request_(make("ov_infer_request_free", "ov_compiled_model_create_infer_request", model_.get())) {
    for (const auto& [name, dtype] : outputs) {
      output_names_.push_back(name);
      output_types_.push_back(dtype);
    }
  }

  const std::vector<std::string>& output_names() const override { return output_names_; }

  std::vector<Output> run(const Feed& feed) override {
    const std::scoped_lock lock(mutex_);
    set_inputs(feed);
    run_within_limit();
    std::vector<Output> results;
    for (size_t i = 0; i < output_types_.size(); ++i) results.push_back({{output_names_[i], output(i)}});
    return results;
  }

  std::function<void()> bind(const Feed& feed) override {
    set_inputs(feed);
    return [this] { call("ov_infer_request_infer", request_.get()); };
  }

  // In the form of ONNX Runtime's trace.
  std::string finish_profile() override {
    constexpr int kExecuted = 2;
    OvProfile profile{};
    call("ov_infer_request_get_profiling_info", request_.get(), &profile);
    std::string path = options_.profile_prefix + ".json";
    std::vector<std::pair<std::string, double>> times;
    for (const OvNodeProfile& node : std::span(profile.nodes, profile.size)) {
      if (node.status == kExecuted) times.emplace_back(node.type, static_cast<double>(node.real_microseconds) / 1000);
    }
    write_trace(times, path);
    Library::instance().function<void(OvProfile*)>("ov_profiling_info_list_free")(&profile);
    return path;
  }

 private:
  static std::span<std::byte> bytes_of(const Handle& tensor) {
    size_t size = 0;
    void* data = nullptr;
    call("ov_tensor_get_byte_size", tensor.get(), &size);
    if (size > 0) call("ov_tensor_data", tensor.get(), &data);
    return {static_cast<std::byte*>(data), size};
  }

  // Into the request's own tensors: the numbers of the element types have changed between releases.
  void set_inputs(const Feed& feed) {
    for (const auto& [name, value] : feed) {
      const Handle tensor = make("ov_tensor_free", "ov_infer_request_get_tensor", request_.get(), name.c_str());
      Ints sizes = value.shape();
      call("ov_tensor_set_shape", tensor.get(), OvShape{value.rank(), sizes.data()});
      const std::span<std::byte> room = bytes_of(tensor);
      if (room.size() != value.byte_size()) fail("the input \"{}\" is not of type {}", name, value.dtype());
      if (!room.empty()) std::memcpy(room.data(), value.bytes().data(), room.size());
    }
  }

  // On one thread, a synchronous call does not report a run that fails.
  void run_within_limit() {
    call("ov_infer_request_start_async", request_.get());
    if (options_.seconds_per_run == 0) return call("ov_infer_request_wait", request_.get());
    constexpr int kNotReady = -9;
    const Library& library = Library::instance();
    const auto milliseconds = static_cast<int64_t>(1000 * options_.seconds_per_run);
    const int status = library.function<int(void*, int64_t)>("ov_infer_request_wait_for")(request_.get(), milliseconds);
    if (status != kNotReady) return library.check(status);
    call("ov_infer_request_cancel", request_.get());
    throw TimeoutError(format("it was still running after {:g} s", options_.seconds_per_run));
  }

  Tensor output(size_t index) const {
    const Handle tensor = make("ov_tensor_free", "ov_infer_request_get_output_tensor_by_index", request_.get(), index);
    // The API has no shape of rank 0, and reports an error for a scalar's.
    const Library& library = Library::instance();
    size_t count = 0;
    call("ov_tensor_get_size", tensor.get(), &count);
    OvShape shape{};
    const int status = library.function<int(void*, OvShape*)>("ov_tensor_get_shape")(tensor.get(), &shape);
    if (count != 1) library.check(status);
    const Ints sizes(shape.dims, shape.dims + shape.rank);
    if (shape.rank > 0) call("ov_shape_free", &shape);
    const std::span<std::byte> bytes = bytes_of(tensor);
    return {output_types_[index], sizes, Bytes::copy_of(bytes.data(), bytes.size())};
  }

  SessionOptions options_;
  Handle model_;
  Handle request_;
  std::vector<std::string> output_names_;
  std::vector<DType> output_types_;
  std::mutex mutex_;
};

}  // namespace

std::string why_no_openvino() { return Library::instance().fault(); }

RuntimeSession open_in_openvino(const std::string& path, const std::vector<std::pair<std::string, DType>>& outputs,
                                const SessionOptions& options) {
  if (!options.device.is_cpu()) fail_usage("OpenVINO IR runs here only on the device cpu");
  if (const std::string fault = why_no_openvino(); !fault.empty()) {
    throw EnvironmentError(format(
        "running {} needs OpenVINO; install cleave-ml[openvino], or set CLEAVE_OPENVINO_LIB to libopenvino_c.so ({})",
        path, fault));
  }
  return RuntimeSession(std::make_shared<OpenVino>(path, outputs, options));
}

}  // namespace cleave

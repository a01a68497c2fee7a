// ops::op, on which the named operations are built.
#include <mutex>

#include "api/arrays.h"
#include "cleave/ops.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/signatures.h"
#include "ir/builder.h"
#include "ops/ops.h"
#include "runtime/registry.h"

namespace cleave::ops {
namespace {

// The newest that every ONNX Runtime we run on has all the kernels for.
constexpr int kOpset = 22;

using Inputs = std::vector<std::optional<Array>>;
using Settled = std::map<std::string, Attribute>;

class SharedRegistry {
 public:
  static SharedRegistry& instance() {
    static auto* const shared = new SharedRegistry;  // Never destroyed: another thread may be in a call at exit.
    return *shared;
  }

  std::shared_ptr<OperatorRegistry> get() const {
    const std::scoped_lock lock(mutex_);
    return registry_;
  }

  void reset(const Settings& settings) {
    const std::scoped_lock lock(mutex_);
    registry_ = make(settings);
  }

 private:
  // Without an arena, since each of many sessions would keep the most that it ever needed.
  static std::shared_ptr<OperatorRegistry> make(const Settings& settings) {
    return std::make_shared<OperatorRegistry>(SessionOptions{
        .device = Device::parse(settings.device), .frugal = true, .shares_outputs = true, .threads = settings.threads});
  }

  mutable std::mutex mutex_;
  std::shared_ptr<OperatorRegistry> registry_ = make({});
};

class KeyWriter {
 public:
  template <class Number>
    requires std::is_scalar_v<Number>
  void operator()(Number number) {
    key.append(reinterpret_cast<const char*>(&number), sizeof(number));
  }
  void operator()(std::string_view text) {
    (*this)(text.size());
    key += text;
  }
  template <class Item>
  void operator()(const std::vector<Item>& items) {
    (*this)(items.size());
    for (const Item& item : items) (*this)(item);
  }
  void operator()(const Array& array) {
    (*this)(array.type);
    (*this)(array.shape);
    (*this)(as_tensor(array).bytes().text());
  }

  std::string key;
};

std::string key_of(const std::string& name, const Inputs& inputs, const Settled& attributes, size_t output_count) {
  KeyWriter write;
  write(name);
  write(output_count);
  write(inputs.size());
  for (const std::optional<Array>& input : inputs) write(input ? static_cast<int>(input->type) : 0);
  for (const auto& [key, value] : attributes) {
    write(key);
    write(value.index());
    std::visit(std::ref(write), value);
  }
  return std::move(write.key);
}

// `wants_reals` turns whole numbers into floats, so that alpha=1 means what it says.
struct ToOurs {
  using Data = cleave::Attribute::Data;

  Data operator()(int64_t number) const { return wants_reals ? Data(static_cast<float>(number)) : Data(number); }
  Data operator()(double number) const { return static_cast<float>(number); }
  Data operator()(const std::string& text) const { return text; }
  Data operator()(const std::vector<std::string>& texts) const { return texts; }
  Data operator()(const Ints& numbers) const { return wants_reals ? Data(as_floats(numbers)) : Data(numbers); }
  Data operator()(const std::vector<double>& numbers) const { return as_floats(numbers); }
  Data operator()(const Array& array) const { return as_tensor(array); }

  static std::vector<float> as_floats(const auto& numbers) { return {numbers.begin(), numbers.end()}; }

  bool wants_reals;
};

std::string model_of(const std::string& name, const Inputs& inputs, const Settled& given, size_t output_count) {
  const size_t dot = name.rfind('.');
  const std::string domain = dot == std::string::npos ? "" : name.substr(0, dot);
  const onnx_format::Signature* signature = domain.empty() ? onnx_format::find_signature(name, kOpset) : nullptr;
  if (domain.empty() && signature == nullptr) fail("ONNX's opset {} has no such operator", kOpset);
  if (output_count == 0) output_count = signature != nullptr ? std::max<size_t>(signature->min_outputs, 1) : 1;

  Model model(kOpset, onnx_format::schemas());
  Graph& graph = model.graph();
  Values operands;
  for (const std::optional<Array>& input : inputs) {
    const Port port{format("x{}", operands.size())};
    operands.push_back(input ? graph.add_input(port, {as_tensor(*input).dtype()}) : nullptr);
  }
  Attributes attributes;
  for (const auto& [key, value] : given) {
    const bool wants_reals = signature != nullptr && signature->real_attribute_names.contains(key);
    attributes.set(cleave::Attribute::named(key, std::visit(ToOurs{wants_reals}, value)));
  }
  // Opaque, so that it reaches the runtime as it was given.
  const Node& node =
      GraphBuilder(graph).add_node({opaque_op(domain, name.substr(dot + 1)), operands, attributes, output_count});
  for (Value* output : node.outputs()) graph.add_output({format("y{}", output->output_index())}, output);
  return onnx_format::write_bytes(model);
}

// A Split's outputs follow from its operands.
size_t implied_output_count(const std::string& name, const Inputs& inputs, const Settled& attributes) {
  if (name != "Split") return 0;
  if (inputs.size() > 1 && inputs[1]) return inputs[1].value().size();
  const auto count = attributes.find("num_outputs");
  const int64_t* number = count != attributes.end() ? std::get_if<int64_t>(&count->second) : nullptr;
  return number != nullptr ? static_cast<size_t>(*number) : 0;
}

}  // namespace

void configure(const Settings& settings) {
  if (settings.threads < 0) fail_usage("the number of threads is negative");
  require_device(Device::parse(settings.device));
  SharedRegistry::instance().reset(settings);
}

size_t session_count() { return SharedRegistry::instance().get()->session_count(); }

std::vector<Array> op(const std::string& name, const Inputs& inputs, const Settled& attributes,
                      size_t output_count) try {
  constexpr size_t kMostOutputs = 1 << 16;
  if (output_count == 0) output_count = implied_output_count(name, inputs, attributes);
  if (output_count > kMostOutputs) fail("the number of outputs is out of range");
  const std::shared_ptr<const RuntimeSession> session = SharedRegistry::instance().get()->session_for(
      key_of(name, inputs, attributes, output_count), [&] { return model_of(name, inputs, attributes, output_count); });
  Feed feed;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (const std::optional<Array>& input = inputs[i]) feed.emplace("x" + std::to_string(i), as_tensor(*input));
  }
  std::vector<Array> outputs;
  for (const Tensor& output : session->run(feed)) outputs.push_back(as_array(output));
  return outputs;
} catch (const Error& error) {
  fail("{}: {}", name, error.what());
}

}  // namespace cleave::ops

#include "formats/tensorflow/graph_def.h"

#include <algorithm>
#include <array>

#include "base/limits.h"
#include "tensor/recipes.h"

namespace cleave::tensorflow_format {
namespace {

// The quantised types come last, so that a type is written as its plain kind.
constexpr auto kTypes = std::to_array<std::pair<int64_t, DType>>({{1, DType::kF32},
                                                                  {2, DType::kF64},
                                                                  {3, DType::kI32},
                                                                  {4, DType::kU8},
                                                                  {5, DType::kI16},
                                                                  {6, DType::kI8},
                                                                  {7, DType::kString},
                                                                  {9, DType::kI64},
                                                                  {10, DType::kBool},
                                                                  {14, DType::kBF16},
                                                                  {17, DType::kU16},
                                                                  {19, DType::kF16},
                                                                  {22, DType::kU32},
                                                                  {23, DType::kU64},
                                                                  {11, DType::kI8},
                                                                  {12, DType::kU8},
                                                                  {13, DType::kI32},
                                                                  {15, DType::kI16},
                                                                  {16, DType::kU16}});

int field_of_elements(DType dtype) {
  constexpr auto kFields = std::to_array<std::pair<DType, int>>({{DType::kF32, 5},
                                                                 {DType::kF64, 6},
                                                                 {DType::kI64, 10},
                                                                 {DType::kBool, 11},
                                                                 {DType::kF16, 13},
                                                                 {DType::kBF16, 13},
                                                                 {DType::kU32, 16},
                                                                 {DType::kU64, 17}});
  constexpr int kOtherIntegers = 7;
  const auto* found = std::ranges::find(kFields, dtype, &std::pair<DType, int>::first);
  return found != kFields.end() ? found->second : kOtherIntegers;
}

// The elements of the typed list, as a vector.
Tensor listed_elements(const Message& tensor, DType dtype) {
  const int field = field_of_elements(dtype);
  if (dtype == DType::kF32 || dtype == DType::kF64) {
    const Bytes bytes = tensor.fixed(field);
    return {dtype, {static_cast<int64_t>(bytes.size() * 8 / bit_width(dtype))}, bytes};
  }
  const Ints values = tensor.integers(field);
  const Ints shape{std::ssize(values)};
  // 16-bit floats are listed as their bits.
  return {dtype, shape, Tensor::of_ints(is_float(dtype) ? DType::kU16 : dtype, shape, values).bytes()};
}

}  // namespace

DType dtype_from_tensorflow(int64_t number) {
  constexpr int64_t kReferenceOffset = 100;
  const auto* found = std::ranges::find(kTypes, number % kReferenceOffset, &std::pair<int64_t, DType>::first);
  return found != kTypes.end() ? found->second : DType::kUnknown;
}

int64_t dtype_to_tensorflow(DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &std::pair<int64_t, DType>::second);
  if (found == kTypes.end()) fail("TensorFlow has no type {}", dtype);
  return found->first;
}

std::optional<Shape> read_shape(const Message& shape) {
  if (shape.integer(3) != 0) return std::nullopt;
  Shape sizes;
  for (const Message& dim : shape.messages(2)) sizes.push_back(dim.integer(1) < 0 ? Dim::unknown() : dim.integer(1));
  return sizes;
}

Ints read_fixed_shape(const Message& shape) {
  const auto sizes = read_shape(shape);
  const auto fixed = sizes ? to_ints(*sizes) : std::nullopt;
  if (!fixed) fail("a tensor has no definite shape");
  return *fixed;
}

Tensor read_tensor(const Message& tensor) {
  const DType dtype = dtype_from_tensorflow(tensor.integer(1));
  const Ints shape = read_fixed_shape(tensor.message(2));
  const int64_t count = product(shape);
  if (dtype == DType::kUnknown) fail("tensors of TensorFlow's type {} are not supported", tensor.integer(1));
  if (dtype == DType::kString) {
    std::vector<std::string> strings = tensor.texts(8);
    constexpr int64_t kMostRepeats = 1 << 16;
    if (count - std::ssize(strings) > kMostRepeats) fail("a tensor has {} of its {} strings", strings.size(), count);
    strings.resize(count, strings.empty() ? "" : std::string(strings.back()));
    return Tensor::of_strings(shape, std::move(strings));
  }
  if (const Bytes content = tensor.bytes(4); content.size() > 0) return {dtype, shape, content};

  // A short list repeats its last element, and an empty one means zeros.
  const Tensor listed = listed_elements(tensor, dtype);
  if (listed.count() == count) return listed.reshaped(shape);
  if (listed.count() > count) fail("a tensor of shape {} has {} elements", to_string(shape), listed.count());
  if (byte_size_of(dtype, shape) > kLargestExpandedBytes) fail("a constant of shape {} is too large", to_string(shape));
  if (listed.count() == 0) return broadcast_to(Tensor::scalar(dtype, 0), shape);
  const Tensor last = sliced(listed, 0, listed.count() - 1, listed.count());
  return concatenated(std::array{listed, broadcast_to(last, {count - listed.count()})}, 0).reshaped(shape);
}

NodeDef::NodeDef(const Message& message)
    : name(message.text(1)), op(message.text(2)), inputs(message.texts(3)), attributes(message.map(5)) {
  if (name.empty() || op.empty()) fail("a node has no name or no operator");
}

Message NodeDef::attribute(std::string_view key) const {
  const auto found = attributes.find(key);
  return found != attributes.end() ? Message(found->second) : Message();
}

int64_t NodeDef::integer(std::string_view key, int64_t fallback) const {
  return has(key) ? attribute(key).integer(attr::kInteger) : fallback;
}

bool NodeDef::flag(std::string_view key, bool fallback) const {
  return has(key) ? attribute(key).integer(attr::kFlag) != 0 : fallback;
}

float NodeDef::real(std::string_view key, float fallback) const {
  const std::vector<float> values = attribute(key).reals(attr::kReal);
  return values.empty() ? fallback : values.back();
}

std::string NodeDef::text(std::string_view key, std::string_view fallback) const {
  return has(key) ? attribute(key).text(attr::kText) : std::string(fallback);
}

DType NodeDef::dtype(std::string_view key, DType fallback) const {
  return has(key) ? dtype_from_tensorflow(attribute(key).integer(attr::kType)) : fallback;
}

Ints NodeDef::integers(std::string_view key) const {
  return attribute(key).message(attr::kList).integers(attr::kInteger);
}

std::string NodeDef::function(std::string_view key) const { return attribute(key).message(attr::kFunction).text(1); }

Attributes NodeDef::plain_attributes() const {
  Attributes plain;
  for (const auto& [key, bytes] : attributes) {
    const Message value(bytes);
    const Message list = value.message(attr::kList);
    if (key.starts_with('_')) continue;
    if (value.has(attr::kText)) plain.set({key, text(key)});
    if (value.has(attr::kInteger)) plain.set({key, integer(key)});
    if (value.has(attr::kFlag)) plain.set({key, flag(key)});
    if (value.has(attr::kReal)) plain.set({key, real(key, 0)});
    if (list.has(attr::kInteger)) plain.set({key, integers(key)});
    if (list.has(attr::kReal)) plain.set({key, list.reals(attr::kReal)});
  }
  return plain;
}

std::string encode_node(const std::string& name, const std::string& op, const std::vector<std::string>& inputs,
                        const std::map<std::string, std::string>& attributes) {
  std::string node = bytes_field(1, name) + bytes_field(2, op);
  for (const std::string& input : inputs) node += bytes_field(3, input);
  for (const auto& [key, value] : attributes) node += bytes_field(5, bytes_field(1, key) + bytes_field(2, value));
  return node;
}

FunctionDef::FunctionDef(const Message& message) {
  const Message signature = message.message(1);
  for (const Message& argument : signature.messages(2)) arguments.push_back(argument.text(1));
  for (const Message& node : message.messages(3)) nodes.emplace_back(node);
  const auto returned = message.map(4);
  for (const Message& result : signature.messages(3)) {
    const auto found = returned.find(result.text(1));
    if (found == returned.end()) fail("the function {} does not return \"{}\"", signature.text(1), result.text(1));
    results.emplace_back(found->second.text());
  }
  for (const auto& [name, node] : message.map(6)) effects.emplace_back(node.text());
}

GraphDef::GraphDef(Message message) : message_(std::move(message)) {
  for (const Message& node : message_.messages(1)) nodes_.emplace_back(node);
  node_count_ = std::ssize(nodes_);
  for (const Message& function : message_.message(2).messages(1)) {
    library_[function.message(1).text(1)] = function;
    node_count_ += std::ssize(function.all_bytes(3));
  }
}

const FunctionDef* GraphDef::find_function(const std::string& name) const {
  const auto found = library_.find(name);
  return found == library_.end() ? nullptr : &functions_.try_emplace(name, found->second).first->second;
}

}  // namespace cleave::tensorflow_format

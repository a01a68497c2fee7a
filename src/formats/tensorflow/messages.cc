#include "formats/tensorflow/messages.h"

#include <google/protobuf/io/tokenizer.h>
#include <google/protobuf/text_format.h>

#include <algorithm>
#include <array>

#include "base/limits.h"
#include "base/text_file.h"
#include "tensor/recipes.h"

namespace cleave::tensorflow_format {
namespace {

namespace protobuf = google::protobuf;

using TypePair = std::pair<proto::DataType, DType>;

// The quantised types come last, so that a type is written as its plain kind.
constexpr auto kTypes = std::to_array<TypePair>({
    {proto::DT_FLOAT, DType::kF32},   {proto::DT_DOUBLE, DType::kF64},    {proto::DT_HALF, DType::kF16},
    {proto::DT_BOOL, DType::kBool},   {proto::DT_BFLOAT16, DType::kBF16}, {proto::DT_STRING, DType::kString},
    {proto::DT_INT8, DType::kI8},     {proto::DT_INT16, DType::kI16},     {proto::DT_INT32, DType::kI32},
    {proto::DT_INT64, DType::kI64},   {proto::DT_UINT8, DType::kU8},      {proto::DT_UINT16, DType::kU16},
    {proto::DT_UINT32, DType::kU32},  {proto::DT_UINT64, DType::kU64},    {proto::DT_QINT8, DType::kI8},
    {proto::DT_QINT16, DType::kI16},  {proto::DT_QINT32, DType::kI32},    {proto::DT_QUINT8, DType::kU8},
    {proto::DT_QUINT16, DType::kU16},
});

// Warnings are about the fields that messages.proto leaves out.
class FirstError final : public protobuf::io::ErrorCollector {
 public:
  void RecordError(int line, protobuf::io::ColumnNumber /*column*/, absl::string_view message) override {
    if (text.empty()) text = format("line {}: {}", line + 1, message);
  }

  std::string text;
};

// Neither of these copies a cord that is in one piece.
absl::Cord as_cord(const Bytes& bytes) {
  return absl::MakeCordFromExternal(bytes.text(), [bytes] {});
}

Bytes as_bytes(const absl::Cord& cord) {
  const auto owner = std::make_shared<absl::Cord>(cord);
  return {owner, std::as_bytes(std::span(owner->Flatten()))};
}

template <class Number>
Tensor vector_of(DType dtype, const protobuf::RepeatedField<Number>& numbers) {
  return {dtype, {numbers.size()}, Bytes::copy_of(numbers.data(), numbers.size() * sizeof(Number))};
}

Tensor listed_elements(const proto::Tensor& tensor, DType dtype) {
  if (dtype == DType::kF32) return vector_of(dtype, tensor.float_val());
  if (dtype == DType::kF64) return vector_of(dtype, tensor.double_val());
  if (dtype == DType::kI64) return vector_of(dtype, tensor.int64_val());
  if (dtype == DType::kU32) return vector_of(dtype, tensor.uint32_val());
  if (dtype == DType::kU64) return vector_of(dtype, tensor.uint64_val());
  if (dtype == DType::kBool) return vector_of(dtype, tensor.bool_val());
  // Narrower types are listed as int32, and 16-bit floats as their bits.
  const auto& numbers = is_float(dtype) ? tensor.half_val() : tensor.int_val();
  const Ints shape{numbers.size()};
  const Ints values(numbers.begin(), numbers.end());
  return {dtype, shape, Tensor::of_ints(is_float(dtype) ? DType::kU16 : dtype, shape, values).bytes()};
}

}  // namespace

void parse_binary(const Bytes& bytes, protobuf::Message& message) {
  if (bytes.size() > INT32_MAX) fail("it is larger than the 2 GB that protobuf allows");
  if (!message.ParseFromString(as_cord(bytes))) fail("it is damaged or cut short");
}

void parse_text(std::string_view text, protobuf::Message& message) {
  constexpr int kDeepestNesting = 100;
  FirstError error;
  protobuf::TextFormat::Parser parser;
  parser.AllowUnknownField(true);
  parser.SetRecursionLimit(kDeepestNesting);
  parser.RecordErrorsTo(&error);
  if (!parser.ParseFromString(without_byte_order_mark(text), &message)) fail("{}", error.text);
}

DType read_dtype(proto::DataType type) {
  constexpr int kReferenceOffset = proto::DT_FLOAT_REF - proto::DT_FLOAT;
  const auto* found = std::ranges::find(kTypes, type % kReferenceOffset, &TypePair::first);
  return found != kTypes.end() ? found->second : DType::kUnknown;
}

std::optional<Shape> read_shape(const proto::TensorShape& shape) {
  if (shape.unknown_rank()) return std::nullopt;
  Shape sizes;
  for (const auto& dim : shape.dim()) sizes.push_back(dim.size() < 0 ? Dim::unknown() : dim.size());
  return sizes;
}

Ints read_fixed_shape(const proto::TensorShape& shape) {
  const auto sizes = read_shape(shape);
  const auto fixed = sizes ? to_ints(*sizes) : std::nullopt;
  if (!fixed) fail("a tensor has no definite shape");
  return *fixed;
}

Tensor read_tensor(const proto::Tensor& tensor) {
  const DType dtype = read_dtype(tensor.dtype());
  const Ints shape = read_fixed_shape(tensor.tensor_shape());
  const int64_t count = product(shape);
  if (dtype == DType::kUnknown) {
    const std::string& name = proto::DataType_Name(tensor.dtype());
    fail("tensors of TensorFlow's type {} are not supported", name.empty() ? std::to_string(tensor.dtype()) : name);
  }
  if (dtype == DType::kString) {
    std::vector<std::string> strings(tensor.string_val().begin(), tensor.string_val().end());
    constexpr int64_t kMostRepeats = 1 << 16;
    if (count - std::ssize(strings) > kMostRepeats) fail("a tensor has {} of its {} strings", strings.size(), count);
    strings.resize(count, strings.empty() ? "" : std::string(strings.back()));
    return Tensor::of_strings(shape, std::move(strings));
  }
  if (!tensor.tensor_content().empty()) return {dtype, shape, as_bytes(tensor.tensor_content())};

  // A short list repeats its last element, and an empty one means zeros.
  const Tensor listed = listed_elements(tensor, dtype);
  if (listed.count() == count) return listed.reshaped(shape);
  if (listed.count() > count) fail("a tensor of shape {} has {} elements", to_string(shape), listed.count());
  if (byte_size_of(dtype, shape) > kLargestExpandedBytes) fail("a constant of shape {} is too large", to_string(shape));
  if (listed.count() == 0) return broadcast_to(Tensor::scalar(dtype, 0), shape);
  const Tensor last = sliced(listed, 0, listed.count() - 1, listed.count());
  return concatenated(std::array{listed, broadcast_to(last, {count - listed.count()})}, 0).reshaped(shape);
}

proto::DataType write_dtype(DType dtype) {
  const auto* found = std::ranges::find(kTypes, dtype, &TypePair::second);
  if (found == kTypes.end()) fail("TensorFlow has no type {}", dtype);
  return found->first;
}

proto::TensorShape write_shape(const std::optional<Shape>& shape) {
  proto::TensorShape written;
  written.set_unknown_rank(!shape);
  for (const Dim size : shape.value_or(Shape{})) written.add_dim()->set_size(size.constant().value_or(-1));
  return written;
}

proto::Tensor write_tensor(const Tensor& tensor) {
  proto::Tensor written;
  written.set_dtype(write_dtype(tensor.dtype()));
  *written.mutable_tensor_shape() = write_shape(to_shape(tensor.shape()));
  written.set_tensor_content(as_cord(tensor.bytes()));
  return written;
}

proto::AttrValue& add_attribute(proto::NodeDef& node, std::string_view key) {
  proto::NodeDef::Entry& entry = *node.add_attr();
  entry.set_key(key);
  return *entry.mutable_value();
}

}  // namespace cleave::tensorflow_format

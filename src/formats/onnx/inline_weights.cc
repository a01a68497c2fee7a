#include "formats/onnx/inline_weights.h"

#include <optional>

#include "base/error.h"
#include "formats/common/wire.h"

namespace cleave::onnx_format {
namespace {

constexpr size_t kSmallestSkipped = 1024;
// A graph, a node and an attribute for each level, and then a tensor.
constexpr int kDeepestMessage = 3 * (kDeepestSubgraph + 1) + 1;
constexpr int kEntryKey = 1;
constexpr int kEntryValue = 2;

enum class Message : uint8_t { kModel, kGraph, kNode, kAttribute, kTensor };

std::optional<Message> nested_message(Message parent, int number) {
  if (parent == Message::kModel && number == kModelGraph) return Message::kGraph;
  if (parent == Message::kGraph && number == kGraphNode) return Message::kNode;
  if (parent == Message::kGraph && number == kGraphInitializer) return Message::kTensor;
  if (parent == Message::kNode && number == kNodeAttribute) return Message::kAttribute;
  if (parent == Message::kAttribute && number == kAttributeTensor) return Message::kTensor;
  if (parent == Message::kAttribute && number == kAttributeGraph) return Message::kGraph;
  return std::nullopt;
}

std::string delimited(int number, std::string_view payload) {
  return field_header(number, payload.size()).append(payload);
}

std::string strip(std::string_view file, std::string_view message, Message kind, int depth) {
  if (depth > kDeepestMessage) fail("its graphs are nested more than {} deep", kDeepestSubgraph);
  std::string out;
  for (WireReader reader(file, message); !reader.is_done();) {
    const WireField field = reader.take_field();
    const bool is_large = field.is_delimited && field.payload.size() >= kSmallestSkipped;
    const auto nested = nested_message(kind, field.number);
    // Packed floats are laid out like raw bytes.
    if (is_large && kind == Message::kTensor && (field.number == kTensorRawData || field.number == kTensorFloatData)) {
      const std::string place = format("{} {}", field.payload.data() - file.data(), field.payload.size());
      out += delimited(kTensorExternalData, delimited(kEntryKey, kInlineKey) + delimited(kEntryValue, place));
    } else if (is_large && nested) {
      out += delimited(field.number, strip(file, field.payload, *nested, depth + 1));
    } else {
      out += field.whole;
    }
  }
  return out;
}

}  // namespace

std::string without_weights(std::string_view model) { return strip(model, model, Message::kModel, 0); }

}  // namespace cleave::onnx_format

#include "formats/onnx/wire.h"

#include <optional>

#include "base/error.h"

namespace cleave::onnx_format {
namespace {

constexpr size_t kSmallestSkipped = 1024;
// A graph, a node and an attribute for each level, and then a tensor.
constexpr int kDeepestNesting = 3 * (kDeepestSubgraph + 1) + 1;
constexpr int kEntryKey = 1;
constexpr int kEntryValue = 2;

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
enum class Message : uint8_t { kModel, kGraph, kNode, kAttribute, kTensor };

struct Field {
  int number;
  bool is_delimited;
  std::string_view whole;
  std::string_view payload;
};

std::optional<Message> nested_message(Message parent, int number) {
  if (parent == Message::kModel && number == kModelGraph) return Message::kGraph;
  if (parent == Message::kGraph && number == kGraphNode) return Message::kNode;
  if (parent == Message::kGraph && number == kGraphInitializer) return Message::kTensor;
  if (parent == Message::kNode && number == kNodeAttribute) return Message::kAttribute;
  if (parent == Message::kAttribute && number == kAttributeTensor) return Message::kTensor;
  if (parent == Message::kAttribute && number == kAttributeGraph) return Message::kGraph;
  return std::nullopt;
}

void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

std::string delimited(int number, std::string_view payload) {
  return field_header(number, payload.size()).append(payload);
}

class Walker {
 public:
  explicit Walker(std::string_view file) : file_(file) {}

  std::string strip(std::string_view message, Message kind, int depth) const {
    if (depth > kDeepestNesting) fail("its graphs are nested more than {} deep", kDeepestSubgraph);
    std::string out;
    while (!message.empty()) {
      const Field field = take_field(message);
      const bool is_large = field.is_delimited && field.payload.size() >= kSmallestSkipped;
      const auto nested = nested_message(kind, field.number);
      // Packed floats are laid out like raw bytes.
      if (is_large && kind == Message::kTensor &&
          (field.number == kTensorRawData || field.number == kTensorFloatData)) {
        const std::string place = format("{} {}", field.payload.data() - file_.data(), field.payload.size());
        out += delimited(kTensorExternalData, delimited(kEntryKey, kInlineKey) + delimited(kEntryValue, place));
      } else if (is_large && nested) {
        out += delimited(field.number, strip(field.payload, *nested, depth + 1));
      } else {
        out += field.whole;
      }
    }
    return out;
  }

 private:
  [[noreturn]] void fail_at(std::string_view rest, uint64_t needed) const {
    const bool at_file_end = rest.data() + rest.size() == file_.data() + file_.size();
    if (!at_file_end) fail("it is damaged near byte {}", rest.data() - file_.data());
    fail("it is truncated: it ends after {} bytes, at least {} short", file_.size(), needed - rest.size());
  }

  uint64_t take_varint(std::string_view& rest) const {
    uint64_t value = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      if (rest.empty()) fail_at(rest, 1);
      const auto byte = static_cast<uint8_t>(rest.front());
      rest.remove_prefix(1);
      value |= static_cast<uint64_t>(byte & 0x7F) << shift;
      if (byte < 0x80) return value;
    }
    fail("it is damaged near byte {}", rest.data() - file_.data());
  }

  Field take_field(std::string_view& rest) const {
    const std::string_view start = rest;
    const uint64_t tag = take_varint(rest);
    const uint64_t type = tag & 7;
    const bool is_known_type = type == kVarint || type == kFixed64 || type == kDelimited || type == kFixed32;
    if (tag < 8 || tag > UINT32_MAX || !is_known_type) fail("it is damaged near byte {}", start.data() - file_.data());
    uint64_t length = type == kFixed64 ? 8 : 4;
    if (type == kVarint || type == kDelimited) length = take_varint(rest);
    if (type == kVarint) length = 0;
    if (length > rest.size()) fail_at(rest, length);
    const std::string_view payload = rest.substr(0, length);
    rest.remove_prefix(length);
    return {static_cast<int>(tag >> 3), type == kDelimited, start.substr(0, start.size() - rest.size()), payload};
  }

  std::string_view file_;
};

}  // namespace

std::string without_weights(std::string_view model) { return Walker(model).strip(model, Message::kModel, 0); }

std::string field_header(int number, uint64_t length) {
  std::string header;
  append_varint(header, (static_cast<uint64_t>(number) << 3) | kDelimited);
  append_varint(header, length);
  return header;
}

}  // namespace cleave::onnx_format

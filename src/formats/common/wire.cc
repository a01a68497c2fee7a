#include "formats/common/wire.h"

#include "base/error.h"

namespace cleave {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

void append_varint(std::string& out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

}  // namespace

void WireReader::fail_as_damaged(std::string_view place) const {
  fail("it is damaged near byte {}", place.data() - file_.data());
}

std::string_view WireReader::take_bytes(uint64_t size) {
  if (size > rest_.size()) {
    if (rest_.data() + rest_.size() != file_.data() + file_.size()) fail_as_damaged(rest_);
    fail("it is truncated: it ends after {} bytes, at least {} short", file_.size(), size - rest_.size());
  }
  const std::string_view taken = rest_.substr(0, size);
  rest_.remove_prefix(size);
  return taken;
}

uint64_t WireReader::take_varint() {
  uint64_t value = 0;
  for (int shift = 0; shift < 64; shift += 7) {
    const auto byte = static_cast<uint8_t>(take_bytes(1).front());
    value |= static_cast<uint64_t>(byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  fail_as_damaged(rest_);
}

WireField WireReader::take_field() {
  const std::string_view start = rest_;
  const uint64_t tag = take_varint();
  const uint64_t type = tag & 7;
  if (tag < 8 || tag > UINT32_MAX) fail_as_damaged(start);
  std::string_view payload;
  if (type == kVarint) {
    take_varint();
  } else if (type == kDelimited) {
    payload = take_bytes(take_varint());
  } else if (type == kFixed32 || type == kFixed64) {
    payload = take_bytes(type == kFixed32 ? 4 : 8);
  } else {
    fail_as_damaged(start);
  }
  return {static_cast<int>(tag >> 3), type == kDelimited, start.substr(0, start.size() - rest_.size()), payload};
}

std::string field_header(int number, uint64_t length) {
  std::string header;
  append_varint(header, (static_cast<uint64_t>(number) << 3) | kDelimited);
  append_varint(header, length);
  return header;
}

}  // namespace cleave

#include "formats/tensorflow/message.h"

#include <algorithm>
#include <cstring>

#include "base/error.h"

namespace cleave::tensorflow_format {
namespace {

std::string varint(uint64_t value) {
  std::string bytes;
  for (; value >= 0x80; value >>= 7) bytes.push_back(static_cast<char>(value | 0x80));
  bytes.push_back(static_cast<char>(value));
  return bytes;
}

}  // namespace

uint64_t take_varint(std::string_view& rest) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !rest.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(rest.front());
    rest.remove_prefix(1);
    value |= static_cast<uint64_t>(byte & 0x7F) << shift;
    if (byte < 0x80) return value;
  }
  fail("it is damaged or cut short: a number does not end");
}

Message::Message(Bytes bytes) : encoded_(std::move(bytes)) {
  std::string_view rest = encoded_.text();
  while (!rest.empty()) {
    const uint64_t tag = take_varint(rest);
    const auto kind = static_cast<Kind>(tag & 7);
    if (tag < 8 || tag > UINT32_MAX) fail("it is damaged: a field has no valid number");
    uint64_t size = 0;
    if (kind == Kind::kVarint) {
      std::string_view after = rest;
      take_varint(after);
      size = rest.size() - after.size();
    } else if (kind == Kind::kDelimited) {
      size = take_varint(rest);
    } else if (kind == Kind::kFixed32 || kind == Kind::kFixed64) {
      size = kind == Kind::kFixed32 ? 4 : 8;
    } else {
      fail("it is damaged: a field is of no known kind");
    }
    if (size > rest.size()) fail("it is damaged or cut short: a field of {} bytes has only {}", size, rest.size());
    fields_.push_back({static_cast<int>(tag >> 3), kind, encoded_.size() - rest.size(), size});
    rest.remove_prefix(size);
  }
}

bool Message::has(int number) const { return std::ranges::count(fields_, number, &Field::number) > 0; }

int64_t Message::integer(int number) const {
  const Ints all = integers(number);
  return all.empty() ? 0 : all.back();
}

Bytes Message::bytes(int number) const {
  const std::vector<Bytes> all = all_bytes(number);
  return all.empty() ? Bytes() : all.back();
}

Ints Message::integers(int number) const {
  Ints values;
  for (const Field& field : fields_) {
    if (field.number != number || (field.kind != Kind::kVarint && field.kind != Kind::kDelimited)) continue;
    std::string_view rest = encoded_.text().substr(field.offset, field.size);
    while (!rest.empty()) values.push_back(static_cast<int64_t>(take_varint(rest)));
  }
  return values;
}

Bytes Message::fixed(int number) const {
  std::vector<Field> parts = fields_;
  std::erase_if(parts, [&](const Field& field) { return field.number != number || field.kind == Kind::kVarint; });
  if (parts.size() == 1) return payload(parts.front());
  std::string joined;
  for (const Field& part : parts) joined += payload(part).text();
  return Bytes::copy_of(joined.data(), joined.size());
}

std::vector<float> Message::reals(int number) const {
  const Bytes all = fixed(number);
  std::vector<float> values(all.size() / sizeof(float));
  if (!values.empty()) std::memcpy(values.data(), all.data(), values.size() * sizeof(float));
  return values;
}

std::vector<Bytes> Message::all_bytes(int number) const {
  std::vector<Bytes> all;
  for (const Field& field : fields_) {
    if (field.number == number && field.kind == Kind::kDelimited) all.push_back(payload(field));
  }
  return all;
}

std::vector<std::string> Message::texts(int number) const {
  std::vector<std::string> all;
  for (const Bytes& bytes : all_bytes(number)) all.emplace_back(bytes.text());
  return all;
}

std::vector<Message> Message::messages(int number) const {
  std::vector<Message> all;
  for (const Bytes& bytes : all_bytes(number)) all.emplace_back(bytes);
  return all;
}

std::map<std::string, Bytes, std::less<>> Message::map(int number) const {
  std::map<std::string, Bytes, std::less<>> entries;
  for (const Message& entry : messages(number)) entries[entry.text(1)] = entry.bytes(2);
  return entries;
}

std::string integer_field(int number, int64_t value) { return varint(number << 3) + varint(value); }

std::string bytes_field(int number, std::string_view payload) {
  return varint((number << 3) | 2) + varint(payload.size()) + std::string(payload);
}

}  // namespace cleave::tensorflow_format

// A protobuf message, read where it lies. No generated code is involved, so weights stay in their mapped file.
#pragma once

#include <concepts>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "base/ints.h"

namespace cleave::tensorflow_format {

// Takes a varint from the front of `rest`. Throws Error if it does not end there.
uint64_t take_varint(std::string_view& rest);

// Fields are asked for by number. One that is absent, or of another kind, reads as 0 or empty.
class Message {
 public:
  Message() = default;
  // Throws Error unless the bytes are a sequence of whole fields. Nested messages are checked when they are asked for.
  explicit Message(Bytes bytes);

  const Bytes& encoded() const { return encoded_; }
  bool has(int number) const;

  int64_t integer(int number) const;
  Bytes bytes(int number) const;
  std::string text(int number) const { return std::string(bytes(number).text()); }
  Message message(int number) const { return Message(bytes(number)); }

  // Repeated fields, packed or not.
  Ints integers(int number) const;
  // The bytes of all floats, doubles or fixed-width integers.
  Bytes fixed(int number) const;
  std::vector<float> reals(int number) const;
  std::vector<std::string> texts(int number) const;
  std::vector<Bytes> all_bytes(int number) const;
  std::vector<Message> messages(int number) const;
  // A map from strings to strings or messages.
  std::map<std::string, Bytes, std::less<>> map(int number) const;

 private:
  enum class Kind : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };
  struct Field {
    int number;
    Kind kind;
    size_t offset;
    size_t size;
  };

  Bytes payload(const Field& field) const { return encoded_.slice(field.offset, field.size); }

  Bytes encoded_;
  std::vector<Field> fields_;
};

// One field each, to be joined into a message.
std::string integer_field(int number, int64_t value);
std::string bytes_field(int number, std::string_view payload);

template <std::floating_point Real>
std::string fixed_field(int number, Real value) {
  const auto tag = static_cast<char>((number << 3) | (sizeof(Real) == 4 ? 5 : 1));  // For numbers below 16.
  return tag + std::string(reinterpret_cast<const char*>(&value), sizeof(Real));
}

}  // namespace cleave::tensorflow_format

// Protobuf's wire format, for looking into a file without parsing or copying it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace cleave {

struct WireField {
  int number;
  bool is_delimited;
  // With the tag and the length.
  std::string_view whole;
  // Empty for a varint.
  std::string_view payload;
};

// Takes values from the front of `part`, which lies within `file`. Throws Error if one is malformed or does not end in
// it, and says whether the file is truncated or at which byte it is damaged.
class WireReader {
 public:
  WireReader(std::string_view file, std::string_view part) : file_(file), rest_(part) {}
  explicit WireReader(std::string_view file) : WireReader(file, file) {}

  bool is_done() const { return rest_.empty(); }
  std::string_view rest() const { return rest_; }

  uint64_t take_varint();
  std::string_view take_bytes(uint64_t size);
  WireField take_field();

 private:
  [[noreturn]] void fail_as_damaged(std::string_view place) const;

  std::string_view file_;
  std::string_view rest_;
};

// What precedes the payload of a length-delimited field.
std::string field_header(int number, uint64_t length);

}  // namespace cleave

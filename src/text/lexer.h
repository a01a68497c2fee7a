// Splits graph text into tokens.
#pragma once

#include <string>
#include <string_view>

namespace cleave {

class Lexer {
 public:
  enum class Kind : uint8_t { kEnd, kName, kInteger, kReal, kString, kPunctuation };

  explicit Lexer(std::string_view text);

  Kind kind() const { return kind_; }
  // Without its quotes, for a string.
  const std::string& token() const { return token_; }
  bool is(std::string_view punctuation) const { return kind_ == Kind::kPunctuation && token_ == punctuation; }
  int line() const { return line_; }

  // Returns the current token and moves on.
  std::string take();
  bool accept(std::string_view punctuation);
  // These throw Error if the token is another.
  void expect(std::string_view punctuation);
  std::string take_name();
  int64_t take_integer();
  double take_number();

  // Calls `item` for each entry of a comma-separated list, and takes the `close` after it.
  template <class Item>
  void list(std::string_view close, const Item& item) {
    if (accept(close)) return;
    item();
    while (accept(",")) item();
    expect(close);
  }

 private:
  [[noreturn]] void fail_expecting(std::string_view what) const;
  void skip_blanks();
  void advance();

  std::string_view rest_;
  Kind kind_ = Kind::kEnd;
  std::string token_;
  int line_ = 1;
};

}  // namespace cleave

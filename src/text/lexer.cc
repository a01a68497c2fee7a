#include "text/lexer.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "base/error.h"
#include "base/text_file.h"

namespace cleave {
namespace {

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

bool continues_name(char letter) {
  return std::isalnum(static_cast<unsigned char>(letter)) != 0 || letter == '_' || letter == '.' || letter == '/';
}

template <class Number>
Number parse_number(const std::string& token) {
  Number value = 0;
  const auto [end, error] = std::from_chars(token.data(), token.data() + token.size(), value);
  if (error != std::errc() || end != token.data() + token.size()) fail("{} is not a number in range", token);
  return value;
}

// From its opening quote on. A backslash gives the next character as it is, or starts a byte such as \x0a.
std::string take_string(std::string_view& rest) {
  std::string text;
  for (size_t i = 1; i < rest.size(); ++i) {
    if (rest[i] == '"') {
      rest.remove_prefix(i + 1);
      return text;
    }
    if (rest.substr(i).starts_with("\\x")) {
      const std::string_view digits = rest.substr(i + 2, 2);
      uint8_t byte = 0;
      if (std::from_chars(digits.data(), digits.data() + digits.size(), byte, 16).ptr - digits.data() != 2)
        fail("\\x needs two hexadecimal digits");
      text += static_cast<char>(byte);
      i += 3;
    } else {
      if (rest[i] == '\\' && i + 1 < rest.size()) ++i;
      text += rest[i];
    }
  }
  fail("a string has no closing quote");
}

}  // namespace

Lexer::Lexer(std::string_view text) : rest_(without_byte_order_mark(text)) { advance(); }

void Lexer::skip_blanks() {
  while (!rest_.empty()) {
    if (rest_.front() == '#') {
      rest_.remove_prefix(std::min(rest_.find_first_of("\r\n"), rest_.size()));
    } else if (std::isspace(static_cast<unsigned char>(rest_.front())) != 0) {
      line_ += rest_.front() == '\n' ? 1 : 0;
      rest_.remove_prefix(1);
    } else {
      return;
    }
  }
}

void Lexer::advance() {
  skip_blanks();
  size_t length = 1;
  if (rest_.empty()) {
    kind_ = Kind::kEnd;
    length = 0;
  } else if (rest_.starts_with("...") || rest_.starts_with("=>")) {
    kind_ = Kind::kPunctuation;
    length = rest_.front() == '.' ? 3 : 2;
  } else if (rest_.front() == '"') {
    kind_ = Kind::kString;
    token_ = take_string(rest_);
    return;
  } else if (const size_t sign = rest_.front() == '-' ? 1 : 0;
             rest_.substr(sign).starts_with("inf.") || rest_.starts_with("nan.")) {
    kind_ = Kind::kReal;
    token_ = rest_.substr(0, sign + 3);
    rest_.remove_prefix(sign + 4);
    return;
  } else if (sign < rest_.size() && is_digit(rest_[sign])) {
    double ignored = 0;
    length = std::from_chars(rest_.data(), rest_.data() + rest_.size(), ignored).ptr - rest_.data();
    kind_ = rest_.substr(0, length).find_first_of(".eE") == std::string_view::npos ? Kind::kInteger : Kind::kReal;
  } else if (continues_name(rest_.front())) {
    kind_ = Kind::kName;
    length = std::ranges::find_if_not(rest_, continues_name) - rest_.begin();
  } else {
    kind_ = Kind::kPunctuation;
  }
  token_ = rest_.substr(0, length);
  rest_.remove_prefix(length);
}

std::string Lexer::take() {
  std::string taken = std::exchange(token_, "");
  advance();
  return taken;
}

bool Lexer::accept(std::string_view punctuation) {
  if (!is(punctuation)) return false;
  advance();
  return true;
}

void Lexer::fail_expecting(std::string_view what) const {
  fail("expected {}, found {}", what, kind_ == Kind::kEnd ? "the end" : "'" + token_ + "'");
}

void Lexer::expect(std::string_view punctuation) {
  if (!accept(punctuation)) fail_expecting(format("'{}'", punctuation));
}

std::string Lexer::take_name() {
  if (kind_ != Kind::kName && kind_ != Kind::kString) fail_expecting("a name");
  return take();
}

int64_t Lexer::take_integer() {
  if (kind_ != Kind::kInteger) fail_expecting("an integer");
  return parse_number<int64_t>(take());
}

double Lexer::take_number() {
  if (kind_ != Kind::kInteger && kind_ != Kind::kReal) fail_expecting("a number");
  return parse_number<double>(take());
}

}  // namespace cleave

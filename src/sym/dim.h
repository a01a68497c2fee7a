// Sizes, and the integers computed from them, as polynomials in normal form.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"
#include "base/ints.h"

namespace cleave {

namespace sym {
struct Polynomial;
}

// An integer expression. It is interned, so copying and comparing cost nothing. Arithmetic never overflows and never
// grows without bound: a result that would is a fresh unknown.
class Dim {
 public:
  Dim(int64_t value = 0) : constant_(value) {}  // NOLINT(google-explicit-constructor): integers are Dims.

  // A named size, so at least 0. Equal names are the same symbol.
  static Dim symbol(std::string_view name);
  // A size that equals nothing else.
  static Dim unknown();
  // The same, but it may be negative.
  static Dim unknown_integer();
  // Unknowns made from now on are `unknown_since` the returned mark.
  static uint64_t mark();

  bool is_constant() const { return polynomial_ == nullptr; }
  std::optional<int64_t> constant() const { return is_constant() ? std::optional(constant_) : std::nullopt; }
  // Throws InternalError unless is_constant().
  int64_t value() const;
  // A lone symbol or unknown.
  bool is_symbol() const;
  bool has_unknown_since(uint64_t mark) const;

  // What is known of the range. INT64_MIN and INT64_MAX stand for no bound.
  int64_t lower_bound() const;
  int64_t upper_bound() const;

  // The symbols and unknowns in the expression, each once.
  std::vector<Dim> symbols() const;
  // The expression with each symbol and unknown replaced.
  Dim substitute(const std::function<Dim(Dim symbol)>& replacement) const;

  // True only if proved: false means "not proved", never "different".
  bool operator==(const Dim&) const = default;
  uint64_t hash() const;

  // For sym/ itself.
  explicit Dim(const sym::Polynomial& interned) : polynomial_(&interned) {}
  const sym::Polynomial* polynomial() const { return polynomial_; }

 private:
  const sym::Polynomial* polynomial_ = nullptr;
  int64_t constant_ = 0;
};

using Shape = std::vector<Dim>;

Dim operator+(Dim a, Dim b);
Dim operator-(Dim a, Dim b);
Dim operator*(Dim a, Dim b);
Dim operator-(Dim a);
Dim floor_div(Dim a, Dim b);
Dim ceil_div(Dim a, Dim b);
// a / b where it divides as a polynomial, so without a remainder whenever b is not 0.
std::optional<Dim> exact_div(Dim a, Dim b);
Dim min(Dim a, Dim b);
Dim max(Dim a, Dim b);
// The size that results when two sizes broadcast, given that they do. Throws Error if they never can.
Dim broadcast(Dim a, Dim b);

// Each is false where it is not proved.
bool provably_less_equal(Dim a, Dim b);
bool provably_less(Dim a, Dim b);
bool provably_different(Dim a, Dim b);

Dim product(std::span<const Dim> dims);
Shape to_shape(std::span<const int64_t> sizes);
// Empty unless all are constants.
std::optional<Ints> to_ints(std::span<const Dim> dims);

std::string format_as(Dim dim);
// "[B,2*T,40]"
std::string to_string(std::span<const Dim> dims);

}  // namespace cleave

template <>
struct fmt::formatter<cleave::Dim> : cleave::TextFormatter {};

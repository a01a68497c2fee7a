// Arithmetic on Dims, and what can be proved of them.
#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "sym/dim.h"
#include "sym/polynomial.h"

namespace cleave {
namespace {

using sym::Atom;
using sym::Term;
using Kind = Atom::Kind;

Dim or_unknown(std::optional<int64_t> value) { return value ? Dim(*value) : Dim::unknown_integer(); }

int64_t divide_bound(int64_t bound, int64_t divisor) {
  return bound == INT64_MIN || bound == INT64_MAX ? bound : floor_div(bound, divisor);
}

std::optional<Term> divide_term(Term term, const Term& divisor) {
  if (term.coefficient == INT64_MIN || term.coefficient % divisor.coefficient != 0) return std::nullopt;
  term.coefficient /= divisor.coefficient;
  for (const Atom* factor : divisor.factors) {
    const auto found = std::ranges::find(term.factors, factor);
    if (found == term.factors.end()) return std::nullopt;
    term.factors.erase(found);
  }
  return term;
}

// div(div(x, a) + c, b) is div(x + a*c, a*b), so a chain of strided convolutions stays one level deep.
std::optional<Dim> flatten_nested_division(Dim dividend, int64_t divisor) {
  const std::vector<Term> terms = sym::terms_of(dividend);
  const int64_t offset = terms.back().factors.empty() ? terms.back().coefficient : 0;
  const Atom* inner = sym::lone_atom(dividend - offset);
  if (inner == nullptr || inner->kind != Kind::kFloorDiv) return std::nullopt;
  const Dim inner_divisor = inner->arguments[1];
  if (!inner_divisor.is_constant() || inner_divisor.value() <= 0) return std::nullopt;
  return floor_div(inner->arguments[0] + inner_divisor * offset, inner_divisor * divisor);
}

Dim floor_div_by_positive(Dim dividend, int64_t divisor) {
  // Multiples of the divisor leave the division: div(4*h + w + 5, 2) is 2*h + 2 + div(w + 1, 2).
  std::vector<Term> whole;
  std::vector<Term> rest;
  int64_t common = divisor;
  for (const Term& term : sym::terms_of(dividend)) {
    const int64_t remainder = (term.coefficient % divisor + divisor) % divisor;
    whole.push_back({floor_div(term.coefficient, divisor), term.factors});
    rest.push_back({remainder, term.factors});
    if (!term.factors.empty()) common = std::gcd(common, remainder);
  }
  for (Term& term : rest) term.coefficient /= common;
  divisor /= common;

  const Dim quotient = sym::sum_of(std::move(whole));
  const Dim inner = sym::sum_of(std::move(rest));
  if (inner.is_constant()) return quotient + floor_div(inner.value(), divisor);
  if (const auto flat = flatten_nested_division(inner, divisor)) return quotient + *flat;
  return quotient + sym::dim_of({.kind = Kind::kFloorDiv,
                                 .arguments = {inner, divisor},
                                 .lower = divide_bound(inner.lower_bound(), divisor),
                                 .upper = divide_bound(inner.upper_bound(), divisor)});
}

// The operands of a symmetric, idempotent operation, with nested uses of it spread out.
std::vector<Dim> operand_set(Kind kind, Dim a, Dim b) {
  std::vector<Dim> operands;
  for (const Dim dim : {a, b}) {
    const Atom* atom = sym::lone_atom(dim);
    if (atom != nullptr && atom->kind == kind) {
      operands.insert(operands.end(), atom->arguments.begin(), atom->arguments.end());
    } else {
      operands.push_back(dim);
    }
  }
  std::ranges::sort(operands, sym::precedes);
  operands.erase(std::unique(operands.begin(), operands.end()), operands.end());
  return operands;
}

// min(size, 512), as from a sliced table of positions, is 1 only where the size is, so it never widens that.
bool is_capped_copy(Dim capped, Dim size) {
  const Atom* atom = sym::lone_atom(capped);
  if (atom == nullptr || atom->kind != Kind::kMin || std::ranges::count(atom->arguments, size) == 0) return false;
  return std::ranges::all_of(atom->arguments, [&](Dim part) { return part == size || part.lower_bound() > 1; });
}

}  // namespace

Dim operator+(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return or_unknown(checked_add(a.value(), b.value()));
  if (a == 0) return b;
  if (b == 0) return a;
  std::vector<Term> terms = sym::terms_of(a);
  for (Term& term : sym::terms_of(b)) terms.push_back(std::move(term));
  return sym::sum_of(std::move(terms));
}

Dim operator-(Dim a) { return a * -1; }

Dim operator-(Dim a, Dim b) { return a == b ? Dim(0) : a + -b; }

Dim operator*(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return or_unknown(checked_mul(a.value(), b.value()));
  if (a == 1) return b;
  if (b == 1) return a;
  std::vector<Term> terms;
  const std::vector<Term> right_terms = sym::terms_of(b);
  for (const Term& left : sym::terms_of(a)) {
    for (const Term& right : right_terms) {
      const auto coefficient = checked_mul(left.coefficient, right.coefficient);
      if (!coefficient) return Dim::unknown_integer();
      Term& term = terms.emplace_back(Term{*coefficient, left.factors});
      term.factors.insert(term.factors.end(), right.factors.begin(), right.factors.end());
    }
  }
  return sym::sum_of(std::move(terms));
}

std::optional<Dim> exact_div(Dim a, Dim b) {
  if (b == 0) return std::nullopt;
  if (a == b) return 1;
  // Long division. Terms are sorted by a monomial order, so each step removes the leading one.
  constexpr int kMostSteps = 64;
  const Term leading = sym::terms_of(b).front();
  Dim quotient = 0;
  for (int step = 0; step < kMostSteps && a != 0; ++step) {
    const auto term = divide_term(sym::terms_of(a).front(), leading);
    if (!term) return std::nullopt;
    const Dim part = sym::sum_of({*term});
    quotient = quotient + part;
    a = a - part * b;
  }
  return a == 0 ? std::optional(quotient) : std::nullopt;
}

Dim floor_div(Dim a, Dim b) {
  if (b == 0) return Dim::unknown_integer();
  if (const auto exact = exact_div(a, b)) return *exact;
  constexpr int64_t kLargestDivisor = INT64_MAX / 2;
  if (b.is_constant() && b.value() > 0 && b.value() <= kLargestDivisor) return floor_div_by_positive(a, b.value());
  if (b.is_constant() && b.value() < 0) return floor_div(-a, -b);
  const bool shrinks = a.lower_bound() >= 0 && b.lower_bound() >= 0;
  return sym::dim_of({.kind = Kind::kFloorDiv,
                      .arguments = {a, b},
                      .lower = shrinks ? 0 : INT64_MIN,
                      .upper = shrinks ? a.upper_bound() : INT64_MAX});
}

Dim ceil_div(Dim a, Dim b) { return b.lower_bound() >= 0 ? floor_div(a + b - 1, b) : -floor_div(-a, b); }

Dim min(Dim a, Dim b) {
  if (provably_less_equal(a, b)) return a;
  if (provably_less_equal(b, a)) return b;
  return sym::dim_of({.kind = Kind::kMin,
                      .arguments = operand_set(Kind::kMin, a, b),
                      .lower = std::min(a.lower_bound(), b.lower_bound()),
                      .upper = std::min(a.upper_bound(), b.upper_bound())});
}

Dim max(Dim a, Dim b) {
  if (provably_less_equal(a, b)) return b;
  if (provably_less_equal(b, a)) return a;
  return sym::dim_of({.kind = Kind::kMax,
                      .arguments = operand_set(Kind::kMax, a, b),
                      .lower = std::max(a.lower_bound(), b.lower_bound()),
                      .upper = std::max(a.upper_bound(), b.upper_bound())});
}

Dim broadcast(Dim a, Dim b) {
  if (a == b || b == 1) return a;
  if (a == 1) return b;
  if (a.is_constant() && b.is_constant()) fail("sizes {} and {} do not broadcast", a, b);
  // A size that cannot be 1 is the result, whichever the other is.
  if (a.is_constant()) return a;
  if (b.is_constant()) return b;
  if (provably_different(a, 1)) return a;
  if (provably_different(b, 1)) return b;
  if (is_capped_copy(b, a)) return a;
  if (is_capped_copy(a, b)) return b;
  return sym::dim_of({.kind = Kind::kBroadcast, .arguments = operand_set(Kind::kBroadcast, a, b)});
}

bool provably_less_equal(Dim a, Dim b) {
  if (a == b || a.upper_bound() <= b.lower_bound() || (b - a).lower_bound() >= 0) return true;
  const Atom* left = sym::lone_atom(a);
  const Atom* right = sym::lone_atom(b);
  if (left != nullptr && left->kind == Kind::kMin &&
      std::ranges::any_of(left->arguments, [&](Dim part) { return provably_less_equal(part, b); })) {
    return true;
  }
  if (left != nullptr && left->kind == Kind::kFloorDiv && left->arguments[1].lower_bound() > 0 &&
      provably_less(left->arguments[0], (b + 1) * left->arguments[1])) {
    return true;
  }
  return right != nullptr && right->kind == Kind::kMax &&
         std::ranges::any_of(right->arguments, [&](Dim part) { return provably_less_equal(a, part); });
}

bool provably_less(Dim a, Dim b) {
  if (a.is_constant() && b.is_constant()) return a.value() < b.value();
  return (b - a).lower_bound() > 0;
}

bool provably_different(Dim a, Dim b) {
  if (provably_less(a, b) || provably_less(b, a)) return true;
  // 2*h is never 1: the difference has a constant that its other coefficients cannot make up.
  uint64_t common = 0;
  uint64_t constant = 0;
  for (const Term& term : sym::terms_of(a - b)) {
    const auto bits = static_cast<uint64_t>(term.coefficient);
    const uint64_t magnitude = term.coefficient < 0 ? -bits : bits;
    if (term.factors.empty()) {
      constant = magnitude;
    } else {
      common = std::gcd(common, magnitude);
    }
  }
  return common != 0 && constant % common != 0;
}

}  // namespace cleave

#include "sym/dim.h"

#include <algorithm>

#include "base/error.h"
#include "base/hash.h"
#include "base/strings.h"
#include "sym/polynomial.h"

namespace cleave {
namespace {

using sym::Atom;
using sym::Term;
using Kind = Atom::Kind;

Dim as_dim(const Atom& atom) { return sym::sum_of({Term{.factors = {&atom}}}); }

Dim substitute_atom(const Atom& atom, const std::function<Dim(Dim)>& replacement) {
  if (atom.arguments.empty()) return replacement(as_dim(atom));
  Dim result = atom.arguments.front().substitute(replacement);
  for (const Dim argument : std::span(atom.arguments).subspan(1)) {
    const Dim next = argument.substitute(replacement);
    if (atom.kind == Kind::kFloorDiv) result = floor_div(result, next);
    if (atom.kind == Kind::kMin) result = min(result, next);
    if (atom.kind == Kind::kMax) result = max(result, next);
    if (atom.kind != Kind::kBroadcast) continue;
    // Typical sizes, put in for an estimate, need not be sizes that the model accepts.
    const bool clashes = result.is_constant() && next.is_constant() && result != next && result != 1 && next != 1;
    result = clashes ? max(result, next) : broadcast(result, next);
  }
  return result;
}

std::string atom_text(const Atom* atom) {
  if (atom->kind == Kind::kSymbol) return atom->name;
  if (atom->kind == Kind::kUnknown) return "?";
  const std::string arguments = join(atom->arguments, ",", [](Dim argument) { return format_as(argument); });
  if (atom->kind == Kind::kFloorDiv) return "div(" + arguments + ")";
  if (atom->kind == Kind::kBroadcast) return "broadcast(" + arguments + ")";
  return (atom->kind == Kind::kMin ? "min(" : "max(") + arguments + ")";
}

std::string term_text(const Term& term) {
  if (term.factors.empty()) return std::to_string(term.coefficient);
  std::string factors = join(term.factors, "*", atom_text);
  if (term.coefficient == 1) return factors;
  return term.coefficient == -1 ? "-" + factors : format("{}*{}", term.coefficient, factors);
}

}  // namespace

Dim Dim::symbol(std::string_view name) { return sym::dim_of({.kind = Kind::kSymbol, .name = std::string(name)}); }

Dim Dim::unknown() { return sym::new_unknown(0, INT64_MAX); }

Dim Dim::unknown_integer() { return sym::new_unknown(INT64_MIN, INT64_MAX); }

uint64_t Dim::mark() { return sym::unknowns_made(); }

int64_t Dim::value() const {
  if (!is_constant()) bug("the size {} is not a constant", *this);
  return constant_;
}

bool Dim::is_symbol() const {
  const Atom* atom = sym::lone_atom(*this);
  return atom != nullptr && atom->arguments.empty();
}

bool Dim::has_unknown_since(uint64_t mark) const { return !is_constant() && polynomial_->newest_unknown > mark; }

int64_t Dim::lower_bound() const { return is_constant() ? constant_ : polynomial_->lower; }

int64_t Dim::upper_bound() const { return is_constant() ? constant_ : polynomial_->upper; }

std::vector<Dim> Dim::symbols() const {
  std::vector<Dim> found;
  substitute([&](Dim symbol) {
    if (std::ranges::find(found, symbol) == found.end()) found.push_back(symbol);
    return symbol;
  });
  return found;
}

Dim Dim::substitute(const std::function<Dim(Dim)>& replacement) const {
  Dim sum = 0;
  for (const Term& term : sym::terms_of(*this)) {
    Dim value = term.coefficient;
    for (const Atom* factor : term.factors) value = value * substitute_atom(*factor, replacement);
    sum = sum + value;
  }
  return sum;
}

uint64_t Dim::hash() const { return hash_combine(reinterpret_cast<uintptr_t>(polynomial_), constant_); }

Dim product(std::span<const Dim> dims) {
  Dim result = 1;
  for (const Dim dim : dims) result = result * dim;
  return result;
}

Shape to_shape(std::span<const int64_t> sizes) { return {sizes.begin(), sizes.end()}; }

std::optional<Ints> to_ints(std::span<const Dim> dims) {
  Ints values;
  for (const Dim dim : dims) {
    if (!dim.is_constant()) return std::nullopt;
    values.push_back(dim.value());
  }
  return values;
}

std::string format_as(Dim dim) {
  if (dim.is_constant()) return std::to_string(dim.value());
  std::string text;
  for (const Term& term : dim.polynomial()->terms) {
    if (!text.empty() && term.coefficient > 0) text += '+';
    text += term_text(term);
  }
  return text;
}

std::string to_string(std::span<const Dim> dims) {
  return "[" + join(dims, ",", [](Dim dim) { return format_as(dim); }) + "]";
}

}  // namespace cleave

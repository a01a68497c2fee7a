#include "sym/polynomial.h"

#include <algorithm>
#include <atomic>
#include <compare>
#include <mutex>
#include <tuple>
#include <unordered_set>

#include "base/hash.h"

namespace cleave::sym {
namespace {

// Real models stay far below this. Beyond it an expression proves nothing useful, and costs time and stack.
constexpr int kLargestExpression = 256;

std::atomic<uint64_t> unknown_count = 0;

std::strong_ordering order(Dim a, Dim b);

std::strong_ordering order_atoms(const Atom* a, const Atom* b) {
  if (a == b) return std::strong_ordering::equal;
  if (a->kind != b->kind) return a->kind <=> b->kind;
  if (a->kind == Atom::Kind::kSymbol) return std::tie(a->name, a->lower) <=> std::tie(b->name, b->lower);
  if (a->kind == Atom::Kind::kUnknown) return a->serial <=> b->serial;
  return std::lexicographical_compare_three_way(a->arguments.begin(), a->arguments.end(), b->arguments.begin(),
                                                b->arguments.end(), order);
}

// Higher degrees first.
std::strong_ordering order_factors(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return b.factors.size() <=> a.factors.size();
  return std::lexicographical_compare_three_way(a.factors.begin(), a.factors.end(), b.factors.begin(), b.factors.end(),
                                                order_atoms);
}

std::strong_ordering order_terms(const Term& a, const Term& b) {
  const std::strong_ordering by_factors = order_factors(a, b);
  return std::is_eq(by_factors) ? a.coefficient <=> b.coefficient : by_factors;
}

std::strong_ordering order(Dim a, Dim b) {
  if (a == b) return std::strong_ordering::equal;
  const std::vector<Term> left = terms_of(a);
  const std::vector<Term> right = terms_of(b);
  return std::lexicographical_compare_three_way(left.begin(), left.end(), right.begin(), right.end(), order_terms);
}

struct Identity {
  size_t operator()(const Atom& atom) const {
    uint64_t hash = hash_combine(hash_bytes(atom.name), atom.serial * 8 + static_cast<uint64_t>(atom.kind));
    for (const Dim argument : atom.arguments) hash = hash_combine(hash, argument.hash());
    return hash;
  }
  size_t operator()(const Polynomial& polynomial) const {
    uint64_t hash = 0;
    for (const Term& term : polynomial.terms) {
      hash = hash_combine(hash, term.coefficient);
      for (const Atom* factor : term.factors) hash = hash_combine(hash, reinterpret_cast<uintptr_t>(factor));
    }
    return hash;
  }
  bool operator()(const Atom& a, const Atom& b) const { return std::is_eq(order_atoms(&a, &b)); }
  bool operator()(const Polynomial& a, const Polynomial& b) const { return a.terms == b.terms; }
};

template <class T>
const T& intern(T item) {
  struct Pool {
    std::mutex mutex;
    std::unordered_set<T, Identity, Identity> items;
  };
  static auto* const pool = new Pool;  // Never destroyed: a Dim is valid for the life of the process.
  const std::scoped_lock lock(pool->mutex);
  return *pool->items.insert(std::move(item)).first;
}

bool is_unbounded(int64_t bound) { return bound == INT64_MIN || bound == INT64_MAX; }

int64_t saturating_mul(int64_t a, int64_t b) {
  if (a == 0 || b == 0) return 0;
  const int64_t extreme = (a < 0) != (b < 0) ? INT64_MIN : INT64_MAX;
  return is_unbounded(a) || is_unbounded(b) ? extreme : checked_mul(a, b).value_or(extreme);
}

int64_t add_bounds(int64_t a, int64_t b, int64_t no_bound) {
  return is_unbounded(a) || is_unbounded(b) ? no_bound : checked_add(a, b).value_or(no_bound);
}

Polynomial describe(std::vector<Term> terms) {
  Polynomial result{.terms = std::move(terms), .lower = 0, .upper = 0};
  for (const Term& term : result.terms) {
    int64_t lower = term.coefficient;
    int64_t upper = term.coefficient;
    for (const Atom* factor : term.factors) {
      std::tie(lower, upper) =
          std::minmax({saturating_mul(lower, factor->lower), saturating_mul(lower, factor->upper),
                       saturating_mul(upper, factor->lower), saturating_mul(upper, factor->upper)});
      result.newest_unknown = std::max(result.newest_unknown, factor->serial);
      result.size += factor->size;
    }
    result.lower = add_bounds(result.lower, lower, INT64_MIN);
    result.upper = add_bounds(result.upper, upper, INT64_MAX);
  }
  return result;
}

}  // namespace

std::vector<Term> terms_of(Dim dim) {
  if (!dim.is_constant()) return dim.polynomial()->terms;
  if (dim == 0) return {};
  return {Term{.coefficient = dim.value()}};
}

Dim sum_of(std::vector<Term> terms) {
  for (Term& term : terms) {
    std::ranges::sort(term.factors, [](const Atom* a, const Atom* b) { return std::is_lt(order_atoms(a, b)); });
  }
  std::ranges::sort(terms, [](const Term& a, const Term& b) { return std::is_lt(order_factors(a, b)); });
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (merged.empty() || merged.back().factors != term.factors) {
      merged.push_back(std::move(term));
      continue;
    }
    const auto coefficient = checked_add(merged.back().coefficient, term.coefficient);
    if (!coefficient) return Dim::unknown_integer();
    merged.back().coefficient = *coefficient;
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return 0;
  if (merged.front().factors.empty()) return merged.front().coefficient;

  Polynomial polynomial = describe(std::move(merged));
  if (polynomial.size > kLargestExpression) return new_unknown(polynomial.lower, polynomial.upper);
  return Dim(intern(std::move(polynomial)));
}

Dim dim_of(Atom atom) {
  if (atom.lower == atom.upper && !is_unbounded(atom.lower)) return atom.lower;
  for (const Dim argument : atom.arguments) {
    if (argument.is_constant()) continue;
    atom.serial = std::max(atom.serial, argument.polynomial()->newest_unknown);
    atom.size += argument.polynomial()->size;
  }
  return sum_of({Term{.factors = {&intern(std::move(atom))}}});
}

Dim new_unknown(int64_t lower, int64_t upper) {
  return dim_of({.kind = Atom::Kind::kUnknown, .serial = ++unknown_count, .lower = lower, .upper = upper});
}

uint64_t unknowns_made() { return unknown_count; }

const Atom* lone_atom(Dim dim) {
  if (dim.is_constant() || dim.polynomial()->terms.size() != 1) return nullptr;
  const Term& term = dim.polynomial()->terms.front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors.front() : nullptr;
}

bool precedes(Dim a, Dim b) { return std::is_lt(order(a, b)); }

}  // namespace cleave::sym

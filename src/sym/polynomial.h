// What a Dim is made of. For sym/ itself, and for code that turns a Dim back into operators.
#pragma once

#include <string>
#include <vector>

#include "sym/dim.h"

namespace cleave::sym {

// A factor that polynomial arithmetic cannot take apart. Interned.
struct Atom {
  enum class Kind : uint8_t { kSymbol, kUnknown, kFloorDiv, kMin, kMax, kBroadcast };

  Kind kind = Kind::kSymbol;
  std::string name;            // kSymbol
  uint64_t serial = 0;         // kUnknown: its own number. Otherwise that of the newest unknown inside.
  std::vector<Dim> arguments;  // The other kinds.
  int64_t lower = 0;
  int64_t upper = INT64_MAX;
  int size = 1;  // The number of atoms when written out.
};

struct Term {
  int64_t coefficient = 1;
  std::vector<const Atom*> factors;  // Sorted; none in the constant term.

  bool operator==(const Term&) const = default;
};

// A sum of terms with distinct factors and nonzero coefficients, sorted, the constant last. Interned.
struct Polynomial {
  std::vector<Term> terms;
  int64_t lower = INT64_MIN;
  int64_t upper = INT64_MAX;
  uint64_t newest_unknown = 0;
  int size = 0;
};

std::vector<Term> terms_of(Dim dim);
// Brings any list of terms to normal form.
Dim sum_of(std::vector<Term> terms);
// `atom` needs its kind, its name or arguments, and its bounds.
Dim dim_of(Atom atom);
Dim new_unknown(int64_t lower, int64_t upper);
uint64_t unknowns_made();
// Null unless the expression is exactly one atom.
const Atom* lone_atom(Dim dim);

// An order by structure, never by address, so that results do not vary between runs.
bool precedes(Dim a, Dim b);

}  // namespace cleave::sym

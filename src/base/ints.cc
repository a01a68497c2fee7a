#include "base/ints.h"

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/limits.h"
#include "base/strings.h"

namespace cleave {

std::optional<int64_t> checked_add(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) return std::nullopt;
  return sum;
}

std::optional<int64_t> checked_mul(int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result)) return std::nullopt;
  return result;
}

int64_t floor_div(int64_t a, int64_t b) {
  const bool rounded_up = a % b != 0 && (a < 0) != (b < 0);
  return a / b - (rounded_up ? 1 : 0);
}

int64_t product(std::span<const int64_t> factors) {
  if (contains(factors, 0)) return 0;
  int64_t result = 1;
  for (const int64_t factor : factors) {
    const auto next = checked_mul(result, factor);
    if (!next) throw_decline("the size of {} overflows 64 bits", to_string(factors));
    result = *next;
  }
  return result;
}

Ints iota(int64_t begin, int64_t end) {
  if (end <= begin) return {};
  if (static_cast<uint64_t>(end) - begin > kMostGeneratedElements)
    throw_decline("{} to {} is too long a list", begin, end);
  Ints result(end - begin);
  std::iota(result.begin(), result.end(), begin);
  return result;
}

bool contains(std::span<const int64_t> list, int64_t value) { return std::ranges::find(list, value) != list.end(); }

bool all_equal_to(std::span<const int64_t> list, int64_t value) {
  return std::ranges::count(list, value) == std::ssize(list);
}

bool is_permutation(std::span<const int64_t> perm) {
  Ints sorted(perm.begin(), perm.end());
  std::ranges::sort(sorted);
  return sorted == iota(0, std::ssize(perm));
}

Ints inverse_permutation(std::span<const int64_t> perm) {
  Ints inverse(perm.size());
  for (int64_t i = 0; i < std::ssize(perm); ++i) inverse.at(perm[i]) = i;
  return inverse;
}

int64_t normalise_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) fail("axis {} is out of range for rank {}", axis, rank);
  return axis < 0 ? axis + rank : axis;
}

std::string to_string(std::span<const int64_t> list) {
  return "[" + join(list, ",", [](int64_t value) { return std::to_string(value); }) + "]";
}

}  // namespace cleave

// Lists of integers (sizes, axes, permutations), and arithmetic that cannot overflow unnoticed.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace cleave {

using Ints = std::vector<int64_t>;

std::optional<int64_t> checked_add(int64_t a, int64_t b);
std::optional<int64_t> checked_mul(int64_t a, int64_t b);
int64_t floor_div(int64_t a, int64_t b);

// Throws Error on overflow.
int64_t product(std::span<const int64_t> factors);

// begin, begin + 1, ..., end - 1
Ints iota(int64_t begin, int64_t end);
bool contains(std::span<const int64_t> list, int64_t value);
bool all_equal_to(std::span<const int64_t> list, int64_t value);

bool is_permutation(std::span<const int64_t> perm);
Ints inverse_permutation(std::span<const int64_t> perm);

// result[i] = items[indices[i]]: what Transpose does to a shape.
template <class T>
std::vector<T> pick(const std::vector<T>& items, std::span<const int64_t> indices) {
  std::vector<T> result;
  result.reserve(indices.size());
  for (const int64_t index : indices) result.push_back(items.at(index));
  return result;
}

// Counts a negative axis from the end. Throws Error if it is out of range.
int64_t normalise_axis(int64_t axis, int64_t rank);

// "[1,2,3]"
std::string to_string(std::span<const int64_t> list);

}  // namespace cleave

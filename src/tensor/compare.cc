#include "tensor/compare.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace cleave {
namespace {

double ratio(double distance, double scale) { return distance == 0 ? 0 : distance / scale; }

Difference compare_floats(const std::vector<double>& expected, const std::vector<double>& actual) {
  Difference result;
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isfinite(expected[i]) && std::isfinite(actual[i])) {
      largest = std::max(largest, std::fabs(expected[i]));
      result.absolute_max = std::max(result.absolute_max, std::fabs(actual[i] - expected[i]));
      ++result.finite_count;
    } else if (expected[i] != actual[i] && !(std::isnan(expected[i]) && std::isnan(actual[i]))) {
      return {.fault = format("element {} is {:g}, expected {:g}", i, actual[i], expected[i])};
    }
  }
  result.relative_max = ratio(result.absolute_max, largest);
  result.relative_l2 = result.relative_max;
  if (largest == 0) return result;

  // Scaled, so that the squares of large doubles stay finite.
  double distance = 0;
  double norm = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    if (!std::isfinite(expected[i])) continue;
    const double gap = (actual[i] - expected[i]) / largest;
    const double magnitude = expected[i] / largest;
    distance += gap * gap;
    norm += magnitude * magnitude;
  }
  result.relative_l2 = std::sqrt(distance / norm);
  return result;
}

Difference compare_exactly(const Tensor& expected, const Tensor& actual) {
  Difference result{.finite_count = expected.count()};
  if (expected == actual) return result;
  if (!is_numeric(expected.dtype())) return {.fault = "the elements differ"};
  const Ints want = expected.to_ints();
  const Ints got = actual.to_ints();
  for (size_t i = 0; i < want.size(); ++i) {
    if (want[i] == got[i] || result.unequal_count++ > 0) continue;
    result.fault = format("element {} is {}, expected {}", i, got[i], want[i]);
  }
  return result;
}

Tensor as_real_pairs(const Tensor& complex) {
  return {complex.dtype() == DType::kC64 ? DType::kF32 : DType::kF64, {complex.count(), 2}, complex.bytes()};
}

}  // namespace

double Difference::error() const { return fault.empty() ? std::max(relative_l2, relative_max) : HUGE_VAL; }

std::string Difference::describe() const {
  if (!fault.empty()) return fault;
  return format("relative error {:.1e} (L2), {:.1e} (largest)", relative_l2, relative_max);
}

Difference compare(const Tensor& expected, const Tensor& actual) {
  const DType type = expected.dtype();
  if (type != actual.dtype() || expected.shape() != actual.shape()) {
    return {.fault = format("it is {}{}, expected {}{}", actual.dtype(), to_string(actual.shape()), type,
                            to_string(expected.shape()))};
  }
  if (type == DType::kC64 || type == DType::kC128) return compare(as_real_pairs(expected), as_real_pairs(actual));
  if (is_float(type)) return compare_floats(expected.to_doubles(), actual.to_doubles());
  return compare_exactly(expected, actual);
}

}  // namespace cleave

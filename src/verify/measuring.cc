#include "verify/measuring.h"

#include <algorithm>

#include "base/strings.h"
#include "runtime/environment.h"
#include "tensor/recipes.h"
#include "verify/rows.h"

namespace cleave {
namespace {

Difference compare_values(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual) {
  if (expected.size() != actual.size())
    return {.fault = format("it has {} tensors, expected {}", actual.size(), expected.size())};
  Difference worst;
  int64_t finite_count = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    const Difference difference = compare(expected[i], actual[i]);
    finite_count += difference.finite_count;
    if (difference.error() >= worst.error()) worst = difference;
  }
  worst.finite_count = finite_count;
  return worst;
}

Difference compare_first_tokens(const std::vector<Tensor>& expected, const std::vector<Tensor>& actual) {
  const bool are_caches = expected.size() == 1 && actual.size() == 1 && expected[0].shape() == actual[0].shape() &&
                          expected[0].rank() == 4 && expected[0].count() > 0;
  return are_caches ? compare(sliced(expected[0], 2, 0, 1), sliced(actual[0], 2, 0, 1))
                    : compare_values(expected, actual);
}

Outputs in_order_of(const std::vector<std::string>& wanted, const std::vector<std::string>& names,
                    const Outputs& outputs) {
  Outputs ordered;
  for (const std::string& name : wanted) {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) fail("it has no output \"{}\"{}", name, suggest(name, names));
    ordered.push_back(outputs[found - names.begin()]);
  }
  return ordered;
}

class Comparison {
 public:
  Comparison(const Outputs& expected, const Outputs& actual, const std::vector<Numerics>& numerics)
      : expected_(expected), actual_(actual), numerics_(numerics) {}

  std::vector<Difference> differences() {
    for (size_t i = 0; i < expected_.size(); ++i)
      differences_.push_back(
          (numerics_[i].has_spare_rows ? compare_first_tokens : compare_values)(expected_[i], actual_[i]));
    for (size_t i = 0; i < expected_.size(); ++i) {
      for (const int64_t axis : numerics_[i].row_axes) {
        if (!differences_[i].within(numerics_[i].tolerance()) && has_rows(i, axis)) compare_as_sets(i, axis);
      }
    }
    return std::move(differences_);
  }

 private:
  bool has_rows(size_t output, int64_t axis) const {
    if (!contains(numerics_[output].row_axes, axis)) return false;
    if (expected_[output].size() != 1 || actual_[output].size() != 1) return false;
    const Tensor& want = expected_[output].front();
    const Tensor& got = actual_[output].front();
    return is_numeric(want.dtype()) && want.dtype() == got.dtype() && want.shape() == got.shape() && axis < want.rank();
  }

  // All the outputs with the same rows are reordered alike, so that a box stays with its score.
  void compare_as_sets(size_t output, int64_t axis) {
    const auto leading_sizes = [&](size_t i) { return std::span(expected_[i].front().shape()).first(axis + 1); };
    std::vector<size_t> group;
    std::vector<Tensor> expected;
    std::vector<Tensor> actual;
    std::vector<double> tolerances;
    for (size_t i = 0; i < expected_.size(); ++i) {
      if (!has_rows(i, axis) || !std::ranges::equal(leading_sizes(i), leading_sizes(output))) continue;
      group.push_back(i);
      expected.push_back(expected_[i].front());
      actual.push_back(actual_[i].front());
      tolerances.push_back(numerics_[i].tolerance());
    }
    const auto matched = with_rows_matched(expected, actual, axis, tolerances);
    for (size_t i = 0; matched && i < group.size(); ++i) differences_[group[i]] = compare(expected[i], (*matched)[i]);
  }

  const Outputs& expected_;
  const Outputs& actual_;
  const std::vector<Numerics>& numerics_;
  std::vector<Difference> differences_;
};

Feed feed_for(const Trial& trial, const Outputs& previous, double perturbation) {
  Feed feed = perturbation == 0 ? trial.feed : perturbed(trial.feed, perturbation);
  for (const auto& [input, output] : trial.feedback) {
    if (output < previous.size() && previous[output].size() == 1)
      feed.insert_or_assign(input, previous[output].front());
  }
  return feed;
}

}  // namespace

std::vector<Measured> measure(const Open& open, const Reference& reference, const std::vector<Numerics>& numerics,
                              size_t trials, double perturbation) {
  std::vector<Measured> results;
  const auto failed = [&](const Error& error) {
    throw_if_environmental(error);
    return Measured{error.what(), std::vector<Difference>(reference.output_names.size())};
  };
  std::optional<RuntimeSession> session;
  try {
    session.emplace(open());
  } catch (const Error& error) {
    results.assign(trials, failed(error));
    return results;
  }
  Outputs latest;
  for (const Trial& trial : std::span(reference.trials).first(trials)) {
    try {
      const Feed feed = feed_for(trial, std::exchange(latest, {}), perturbation);
      latest = in_order_of(reference.output_names, session->output_names(), session->run_values(feed));
      results.push_back({"", Comparison(trial.expected, latest, numerics).differences()});
    } catch (const TimeoutError& error) {
      // Each later trial could take as long.
      results.resize(trials, failed(error));
      break;
    } catch (const Error& error) {
      results.push_back(failed(error));
    }
  }
  return results;
}

}  // namespace cleave

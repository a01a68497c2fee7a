#include "quantise/selection.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace cleave {
namespace {

struct Group {
  size_t begin;
  size_t end;
  double gain = 0;
  // Its error, to the problem's power.
  double cost = 0;
};

// The first `length` groups of the ranking, and their measured error.
struct Prefix {
  size_t length;
  double error;
};

class Selector {
 public:
  explicit Selector(const SelectionProblem& problem) : problem_(problem), count_(problem.gains.size()) {}

  Selection select() {
    const Choice all(count_, true);
    const double error_of_all = measure(all);
    if (count_ == 0 || (error_of_all <= problem_.max_error && !problem_.may_miss_layers))
      return finish(all, error_of_all);

    Prefix passing{0, measure(prefix(0))};
    if (passing.error > problem_.max_error && error_of_all > problem_.max_error)
      return finish(prefix(0), passing.error);
    rank();
    // The groups that the ranking has dropped add no error.
    Prefix failing{ranking_.size(), prefix(ranking_.size()) == all ? error_of_all : measure(prefix(ranking_.size()))};

    constexpr int kMostRounds = 10;
    constexpr double kNearEnough = 0.98;
    for (int round = 0; round < kMostRounds && failing.error > problem_.max_error; ++round) {
      if (failing.length > passing.length + 1) {
        const size_t length = interpolate(passing, failing);
        const Prefix next{length, measure(prefix(length))};
        (next.error <= problem_.max_error ? passing : failing) = next;
      } else if (failing.length < ranking_.size()) {
        // The ranking saw few samples, so the group that does not fit may cost more than some after it.
        ranking_.erase(ranking_.begin() + static_cast<ptrdiff_t>(passing.length));
        failing = {ranking_.size(), measure(prefix(ranking_.size()))};
      } else {
        break;
      }
      if (passing.error >= kNearEnough * problem_.max_error) break;
    }
    if (failing.error <= problem_.max_error) passing = failing;
    return finish(prefix(passing.length), passing.error);
  }

 private:
  double measure(const Choice& choice) {
    const double total = std::reduce(problem_.gains.begin(), problem_.gains.end());
    TradeOff point{.error = problem_.error_of(choice)};
    for (size_t layer = 0; layer < count_; ++layer) {
      if (!choice[layer]) continue;
      ++point.layers;
      point.share_of_gain += problem_.gains[layer] / total;
    }
    selection_.trade_off.push_back(point);
    return point.error;
  }

  static void include(const Group& group, Choice& choice) {
    for (size_t layer = group.begin; layer < group.end; ++layer) choice[layer] = true;
  }

  Choice prefix(size_t length) const {
    Choice choice(count_);
    for (size_t place = 0; place < length; ++place) include(ranking_[place], choice);
    return choice;
  }

  // The least error for the gain comes first.
  void rank() {
    const std::vector<size_t>& starts = problem_.group_starts;
    for (size_t index = 0; index < starts.size(); ++index) {
      Group group{starts[index], index + 1 < starts.size() ? starts[index + 1] : count_};
      Choice alone(count_);
      include(group, alone);
      group.cost = std::pow(problem_.sensitivity_of(alone), problem_.power);
      for (size_t layer = group.begin; layer < group.end; ++layer) {
        group.gain += problem_.gains[layer];
        selection_.sensitivities.push_back(
            std::pow(group.cost / static_cast<double>(group.end - group.begin), 1 / problem_.power));
      }
      if (group.cost > 0 || !problem_.may_miss_layers) ranking_.push_back(group);
    }
    std::ranges::stable_sort(ranking_, {}, [](const Group& group) { return group.cost / group.gain; });
  }

  // The longest prefix between the two that is expected to pass.
  size_t interpolate(const Prefix& passing, const Prefix& failing) const {
    double between = 0;
    for (size_t place = passing.length; place < failing.length; ++place) between += ranking_[place].cost;
    // Labels may not move at all in so cheap a measurement.
    if (between == 0) return (passing.length + failing.length) / 2;
    const double floor = std::pow(passing.error, problem_.power);
    const double share =
        (std::pow(problem_.max_error, problem_.power) - floor) / (std::pow(failing.error, problem_.power) - floor);
    double room = share * between;
    size_t length = passing.length;
    while (length < failing.length && ranking_[length].cost <= room) room -= ranking_[length++].cost;
    return std::clamp(length, passing.length + 1, failing.length - 1);
  }

  Selection finish(Choice choice, double error) {
    selection_.choice = std::move(choice);
    selection_.error = error;
    std::ranges::sort(selection_.trade_off, {}, &TradeOff::layers);
    return std::move(selection_);
  }

  const SelectionProblem& problem_;
  size_t count_;
  std::vector<Group> ranking_;
  Selection selection_;
};

}  // namespace

Selection select_layers(const SelectionProblem& problem) { return Selector(problem).select(); }

}  // namespace cleave

// Chooses the layers that get the narrow format: as much gain as possible within a limit on the error.
#pragma once

#include <functional>
#include <vector>

#include "cleave/compile.h"

namespace cleave {

// For each layer, whether it is narrow.
using Choice = std::vector<bool>;

struct SelectionProblem {
  // What each layer saves when it is narrow, in any unit. All are above 0.
  std::vector<double> gains;
  // The layers that are ranked as one, each a run that starts at one of these. The first is 0.
  std::vector<size_t> group_starts;
  double max_error = 0;
  // The errors of different layers are independent, so these powers of them add up: 2 for a distance, and 1 for a
  // divergence.
  double power = 2;
  // The error that must not pass `max_error`.
  std::function<double(const Choice&)> error_of;
  // A cheap measurement of how far the outputs move from those with no layer narrow.
  std::function<double(const Choice&)> sensitivity_of;
  // The samples may not run every layer, so all are ranked even if the error allows them all.
  bool may_miss_layers = false;
};

struct Selection {
  Choice choice;
  // Above the limit only if no layer is narrow.
  double error = 0;
  // Each layer's share of its group's sensitivity. It is empty if there was no need to rank them. A layer with 0 did
  // not change the outputs, and stays wide.
  std::vector<double> sensitivities;
  // Every choice that was measured, the least narrow first.
  std::vector<TradeOff> trade_off;
};

// It passes over the groups once, and then measures a few prefixes of their ranking.
Selection select_layers(const SelectionProblem& problem);

}  // namespace cleave

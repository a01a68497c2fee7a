// The user's real inputs, which are read one at a time so that any number of them fits in memory.
#pragma once

#include <functional>

#include "runtime/session.h"

namespace cleave {

struct Sample {
  // For messages: "the given data", or "the sample 03.npz".
  std::string description;
  Feed feed;
};

struct Samples {
  size_t count = 0;
  // Throws Error for one that does not fit the model.
  std::function<Sample(size_t index)> read;
};

// At most `wanted` of the numbers below `count`, from 0 on.
std::vector<size_t> evenly_spread(size_t count, size_t wanted);

// The samples on which the error of a quantised model is measured.
struct MeasuredSamples {
  explicit MeasuredSamples(size_t count);

  // These do not calibrate: a quarter of all, but at least one of two, and at most 16.
  std::vector<size_t> held_out;
  // Up to 16 of the others.
  std::vector<size_t> calibrating;
};

// Throws Error, naming the sample, if the model refuses it.
Outputs run_sample(const RuntimeSession& session, const Sample& sample);

}  // namespace cleave

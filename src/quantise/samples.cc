#include "quantise/samples.h"

#include <algorithm>

#include "runtime/environment.h"

namespace cleave {

std::vector<size_t> evenly_spread(size_t count, size_t wanted) {
  std::vector<size_t> indices(std::min(count, wanted));
  for (size_t i = 0; i < indices.size(); ++i) indices[i] = i * count / indices.size();
  return indices;
}

MeasuredSamples::MeasuredSamples(size_t count) {
  constexpr size_t kMostInAGroup = 16;
  if (count > 1) held_out = evenly_spread(count, std::clamp<size_t>(count / 4, 1, kMostInAGroup));
  std::vector<size_t> others;
  for (size_t index = 0; index < count; ++index) {
    if (!std::ranges::binary_search(held_out, index)) others.push_back(index);
  }
  for (const size_t place : evenly_spread(others.size(), kMostInAGroup)) calibrating.push_back(others[place]);
}

Outputs run_sample(const RuntimeSession& session, const Sample& sample) {
  try {
    return session.run_values(sample.feed);
  } catch (const Error& error) {
    throw_if_environmental(error);
    fail("the model does not run on {}: {}", sample.description, error.what());
  }
}

}  // namespace cleave

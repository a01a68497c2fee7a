// Seeded inputs that a model can be expected to accept.
#pragma once

#include <map>
#include <string>

#include "ir/graph.h"
#include "runtime/session.h"

namespace cleave {

// A size for each free dimension of a graph's inputs. An unnamed one goes by its axis: "#2".
using Sizes = std::map<std::string, int64_t>;

struct FeedPlan {
  Sizes sizes;
  uint32_t seed = 0;
  // The standard deviation of float inputs.
  double spread = 1;
  // Inputs with one element for each batch entry, such as a timestep, are made large.
  bool large_scalars = false;
  // Floats lie in [0, 1), for models that are undefined below 0.
  bool positive = false;
  // Integers that nothing limits pass 2^32, or 2^24 where they have 32 bits and are divided.
  bool wide_integers = false;
  // By input: the value of all its elements, or of every third.
  std::map<std::string, double> filled;
  std::map<std::string, double> sprinkled;
};

// Floats are signed noise. Integers stay within what their readers allow. Inputs with a default are left out.
// Throws Error for an input that cannot be made up: of unknown rank, or not a tensor of numbers or strings.
Feed make_feed(const Graph& graph, const FeedPlan& plan);

// The names of the free dimensions, in order of first appearance.
std::vector<std::string> free_dimensions(const Graph& graph);

// Sizes to try in turn until the model accepts some: small and unequal first. `fixed` overrides them.
std::vector<Sizes> candidate_sizes(const Graph& graph, const Sizes& fixed = {});

// The same for sizes like those of production, the largest first.
std::vector<Sizes> large_sizes(const Graph& graph, const Sizes& fixed = {});

// "batch=2, height=7"
std::string to_string(const Sizes& sizes);

}  // namespace cleave

// What rounding alone can do to a model's outputs.
#pragma once

#include <map>
#include <vector>

#include "ir/model.h"
#include "runtime/session.h"

namespace cleave {

// Of one value, from the nodes that it depends on. The graph must outlive it.
struct Numerics {
  // The spacing of the least precise float type among them.
  double epsilon = 0;
  // One that turns a rounding error into a jump, such as TopK; null if there is none.
  const Node* discontinuity = nullptr;
  bool is_random = false;
  // One multiplies 16-bit integers.
  bool has_int16 = false;
  // They are stored in float16, whatever type they are used in.
  bool has_half_weights = false;
  // How many rows each TopK or suppression among them keeps.
  std::vector<Dim> ranked_sizes;
  // For an output: the axes along which such rows may lie.
  Ints row_axes;
  // For an output: it is a cache that drops old tokens, whose spare rows hold anything. Only its first token is
  // compared, and the others show in the next step.
  bool has_spare_rows = false;

  // Whether the result computes it in 16 bits where the source has more.
  bool is_narrowed = false;

  void include(const Numerics& other);
  // The relative error that is always put down to rounding.
  double tolerance() const;
};

// By the outputs' names.
using OutputNumerics = std::map<std::string, Numerics>;

OutputNumerics numerics_of(const Graph& graph);

// Whether it is one of our operators, in 8 or 16 bits.
bool multiplies_integers(const Node& node);

// How far one layer of a result may round from the source's, in steps of `epsilon`: for a reordered sum, and for
// Winograd's transforms in the kernel library.
inline constexpr double kPlainRoundingSteps = 2;
inline constexpr double kKernelRoundingSteps = 8;

// Moves each element of the weights, or of the float inputs, by up to `relative` of itself. Tables of whole numbers and
// short constants stay as they are, since they may be sizes or exponents.
void perturb_weights(Model& model, double relative);
Feed perturbed(const Feed& feed, double relative);

}  // namespace cleave

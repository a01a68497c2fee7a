// Sizes of a model's inputs that share a name. ONNX says that they are equal, but no runtime checks it, and exporters
// give one name to unrelated sizes. So the rules either see them as separate, or the result checks them.
#pragma once

#include <memory>

#include "ir/model.h"

namespace cleave {

bool shares_size_names(const Graph& graph);

// Each size of an input that repeats an earlier one's name becomes unknown, and all types are inferred again.
void separate_sizes(Graph& graph);
// The same, only for a name that means no more than "free", as in [1,3,dynamic,dynamic].
void separate_placeholder_sizes(Graph& graph);
// The same for the inputs that only one branch of an If reads. For the other branch, callers give them any size, as
// Optimum does the caches of a merged decoder.
void separate_sizes_of_optional_inputs(Graph& graph);

// The vectors that the graph only broadcasts to their named size. Callers feed these with one element, as diffusers
// does a timestep. Ask before any rule runs.
Values broadcast_inputs(const Graph& graph);

// Adds nodes that fail the run unless the sizes that share a name are equal. No rule may run afterwards, since it would
// prove them needless. False if they are needed but have no place: no output has axes, and no input is read.
bool add_size_check(Graph& graph, const Values& broadcast = {});

// For a trial. Weights are shared.
std::unique_ptr<Model> copy_of(const Model& model);

}  // namespace cleave

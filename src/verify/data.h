// The user's own arrays, fitted to a graph's inputs.
#pragma once

#include <set>
#include <string>

#include "ir/graph.h"
#include "quantise/samples.h"
#include "tensor/npy.h"

namespace cleave {

// Gives the arrays these names in order, if one lone array has no name, or if the names only count ("args_0", "args_1")
// and none of the arrays has one of them.
void name_by_position(NamedTensors& arrays, const std::vector<std::string>& names);

// Numbers are converted to the input's type where that only rounds a float or keeps an integer. Throws Error for a
// missing, unknown or misshapen array, and for unequal sizes of one name. `origin` says where the arrays are from.
Feed fit_feed(NamedTensors arrays, const Graph& graph, std::string_view origin);

// The same from an .npz file; from an .npy, PNG or JPEG file for a model with one input; or from several of those, as
// "NAME=FILE,NAME=FILE".
Feed read_feed(const std::string& data, const Graph& graph);

// The files in a folder and its subfolders that have one of these endings, in the order of their names. Hidden ones are
// passed over.
std::vector<std::string> files_with_endings(const std::string& folder, const std::set<std::string>& endings);
// Those that are samples: arrays and pictures.
std::vector<std::string> sample_files(const std::string& folder);

// As read_feed, as one sample, or one for each such file in a folder and its subfolders. None if `data` is empty. A
// decoder's samples need only `input_ids`: its caches then start empty. The graph must outlive the result.
Samples read_samples(const std::string& data, const Graph& graph);

}  // namespace cleave

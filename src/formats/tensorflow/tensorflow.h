// Reads TensorFlow's graphs, MetaGraphs and SavedModels, without TensorFlow.
#pragma once

#include "formats/common/read_result.h"
#include "formats/common/translation.h"

namespace cleave::tensorflow_format {

// Whether `path` is one of TensorFlow's files or folders, or a checkpoint's prefix. For a lone checkpoint, `read` has
// advice.
bool names_a_model(const std::string& path);

ReadResult read(const std::string& path, TranslationRequest& request);

// The file `request.source.collapse`, with the inputs and outputs of its scopes filled in.
std::string completed_config(const std::string& path, TranslationRequest& request);

// The contents of an event file that shows the graph in TensorBoard.
std::string graph_as_events(const std::string& path, const SourceOptions& options, double seconds_since_1970);

struct OffloadChoice {
  bool unsupported = false;
  // Patterns for the start of an operator's name, and of a node's.
  std::vector<std::string> operators;
  std::vector<std::string> names;
};

struct GraphSegment {
  bool is_for_tensorflow = false;
  // Frozen. Each input is a Placeholder of that name, and each output the first of the node of that name.
  std::string graph_def;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<std::string> reasons;
  // Its range among the nodes of the source.
  int64_t first_node = 0;
  int64_t last_node = 0;
};

struct SplitGraph {
  // The whole graph, frozen, with its nodes in the order of the segments.
  std::string source;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  std::vector<GraphSegment> segments;
  // Of the inputs, and of every segment's outputs.
  std::map<std::string, Type> types;
};

SplitGraph split_for_offload(const std::string& path, TranslationRequest& request, const OffloadChoice& choice);

}  // namespace cleave::tensorflow_format

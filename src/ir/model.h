// A graph, its constants, and what the source file said about itself.
#pragma once

#include <map>
#include <memory>
#include <string>
#include <unordered_map>

#include "ir/graph.h"

namespace cleave {

// ONNX's own operator definitions. formats/onnx implements this, so that nothing else needs protobuf.
class Schemas {
 public:
  virtual ~Schemas() = default;
  // For operators without inference of their own. Never throws: what it cannot tell stays unknown.
  virtual Types infer(const Node& node) const = 0;
  // Empty if the node can be written as one operator at this opset.
  virtual std::string why_unwritable(const Node& node, int opset) const = 0;
};

struct Metadata {
  std::string doc;
  std::string domain;
  int64_t version = 0;
  std::vector<std::pair<std::string, std::string>> properties;
  std::string producer;
  int64_t ir_version = 0;
};

class Model {
 public:
  Model(int source_opset, std::shared_ptr<const Schemas> definitions);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();

  // An independent copy, with the same types and names. The weights' bytes are shared.
  std::unique_ptr<Model> clone() const;

  Graph& graph() const { return *graph_; }

  // One Value for all tensors that are the same; see Tensor::is_same_as.
  Value* constant(const Tensor& tensor);
  // Frees a constant, unless it is used.
  void release(Value& constant);

  // The standard opset that the model will be written at. Nodes do not depend on it, opaque ones aside.
  int opset;
  // The versions of other domains.
  std::map<std::string, int> domains;
  std::shared_ptr<const Schemas> schemas;
  Metadata metadata;

 private:
  std::unordered_multimap<uint64_t, std::unique_ptr<Value>> constants_;
  std::unique_ptr<Graph> graph_;
};

// The constants that a graph and its subgraphs read, in order of first use.
Values constants_of(const Graph& graph);

}  // namespace cleave

// Translates the nodes that some edges need, and no others.
#pragma once

#include "formats/common/translation.h"
#include "formats/tensorflow/operand.h"
#include "formats/tensorflow/regions.h"
#include "formats/tensorflow/variables.h"

namespace cleave::tensorflow_format {

// What all the scopes of one model share.
struct Context {
  Translation& translation;
  const GraphDef& graph_def;
  const Variables& variables;
  // The nodes that must not be translated, each with why.
  const std::map<const Operation*, std::string>& refusals;
  // The input that stands for a Placeholder, or for a cut in the given value.
  std::function<Value*(const Operation& operation, const Value* behind)> input_for;
  int depth = 0;
  int64_t translated_nodes = 0;
};

// One translation of a graph, a function, or a branch or loop body within either, into one of our graphs.
class Scope {
 public:
  Scope(Context& context, const FlatGraph& source, const Regions& regions, Graph& target,
        const Scope* parent = nullptr);
  Scope(const Scope&) = delete;
  Scope& operator=(const Scope&) = delete;
  ~Scope() { --context_.depth; }

  void bind(Edge edge, Operand operand);
  Operands evaluate(const Edges& edges);

 private:
  const Operand* find(Edge edge) const;
  Operands operands_at(const Edges& edges) const;
  Edges dependencies_of(Edge edge) const;
  void translate(Edge edge);
  void translate_or_throw(Edge edge, Emitter& emitter);
  void translate_custom(int node);
  void stand_in_for(Edge edge, Emitter& emitter, const std::string& reason);

  // In scope_control.cc. The first two bind all the region's results.
  void translate_conditional(const Conditional& conditional, Emitter& emitter);
  void translate_frame(const Frame& frame, Emitter& emitter);
  void translate_branching_call(int node, Emitter& emitter);
  void translate_while(int node, Emitter& emitter);

  Context& context_;
  const FlatGraph& source_;
  const Regions& regions_;
  Graph& target_;
  const Scope* parent_;
  std::map<Edge, Operand> known_;
};

// Whether the operator has a translation, here or in the table of converters.
bool is_translatable(std::string_view op);

// The operator of a node that stands where the user cut the graph.
inline constexpr std::string_view kCutOp = "_Cut";
inline bool is_cut(const Operation& operation) { return operation.op == kCutOp; }

}  // namespace cleave::tensorflow_format

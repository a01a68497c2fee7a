// A model that is loaded, cut and ready to be translated.
#pragma once

#include "formats/tensorflow/collapsing.h"
#include "formats/tensorflow/effects.h"
#include "formats/tensorflow/interface.h"
#include "formats/tensorflow/scope.h"

namespace cleave::tensorflow_format {

class Reader {
 public:
  Reader(const std::string& path, TranslationRequest& request);

  const SavedGraph& saved() const { return saved_; }
  const FlatGraph& graph() const { return graph_; }
  const Interface& interface() const { return interface_; }
  const Effects& effects() const { return effects_; }
  const std::vector<std::string>& warnings() const { return warnings_; }
  // The nodes that the outputs and the effects need, each with those of its outputs.
  const std::map<int, std::vector<int>>& needed() const { return needed_; }

  // For edges that the outputs need, outside the branches and loops of TensorFlow 1.
  Operands translate(const Edges& edges) { return scope_.evaluate(edges); }
  // Translates all that is left. Earlier results may then be gone.
  std::unique_ptr<Model> finish();

 private:
  Value* input_for(const Operation& node, const Value* behind);
  void add_state_input(int variable);

  SavedGraph saved_;
  FlatGraph graph_;
  Variables variables_;
  Translation translation_;
  Interface interface_;
  std::list<NodeDef> custom_nodes_;
  Effects effects_;
  std::map<int, std::vector<int>> needed_;
  Regions regions_;
  Context context_;
  Scope scope_;
  std::map<const Operation*, Value*> inputs_;
  std::vector<std::string> warnings_;
};

}  // namespace cleave::tensorflow_format

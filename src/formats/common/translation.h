// A model that is being translated from another framework: its inputs, and the operators that could not be translated.
#pragma once

#include <map>
#include <set>

#include "cleave/compile.h"
#include "formats/common/emitter.h"
#include "ir/model.h"
#include "passes/edit_syntax.h"
#include "passes/opaque_nodes.h"

namespace cleave {

// What a reader is asked for besides the file.
struct TranslationRequest {
  SourceOptions source;
  // The reader cuts, shapes and freezes before it translates, and leaves here only what remains to be done.
  Edits edits;
  std::shared_ptr<const Schemas> schemas;
  // The user's own definitions.
  Translator define;
};

// A source node that has no translation.
struct Untranslated {
  Values inputs;
  Attributes attributes;
  Types outputs;
  // Why a known operator failed. Empty for an unknown one.
  std::string reason;
  // The user asked for it, so without a definition it stays in the model, for a runtime's extension.
  bool is_custom = false;
};

class Translation {
 public:
  Translation(std::string framework, TranslationRequest& request);

  Graph& graph() const { return model_->graph(); }
  const std::vector<InputEdit>& input_edits() const { return input_edits_; }
  // Empty if the user chose none.
  const std::vector<std::string>& output_names() const { return output_names_; }

  // A new input, or the constant at which `edit` freezes it. `edit` may be null. Sizes that are unknown get names.
  // Unless `is_required` or edited, the input goes again if nothing reads it.
  Value* add_input(const std::string& name, Type type, const InputEdit* edit, bool is_required = false);

  // The user's definition of the node, or else opaque stand-ins for its outputs. Those are an error only if the model's
  // outputs turn out to need them.
  Values stand_in(Emitter& emitter, const Untranslated& untranslated);

  // The stand-ins that remain are marked as unsupported.
  std::unique_ptr<Model> finish();

 private:
  Dim named_size(const std::string& input, size_t axis);
  void mark_stand_ins() const;

  std::string framework_;
  TranslationRequest& request_;
  std::unique_ptr<Model> model_;
  std::vector<InputEdit> input_edits_;
  std::vector<std::string> output_names_;
  std::vector<std::string> size_names_;
  std::vector<std::string> retyped_inputs_;
  std::set<const Value*> required_inputs_;
  std::map<std::shared_ptr<const Origin>, std::string> reasons_;
};

}  // namespace cleave

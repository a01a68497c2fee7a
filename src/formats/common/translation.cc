#include "formats/common/translation.h"

#include <algorithm>
#include <cctype>
#include <unordered_set>

#include "base/strings.h"
#include "formats/common/read_result.h"
#include "passes/edits.h"

namespace cleave {
namespace {

constexpr int kTranslationOpset = 18;

std::string lower_case(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return text;
}

}  // namespace

Translation::Translation(std::string framework, TranslationRequest& request)
    : framework_(std::move(framework)),
      request_(request),
      model_(std::make_unique<Model>(kTranslationOpset, request.schemas)) {
  for (const std::string& list : request.edits.inputs) {
    for (InputEdit& edit : parse_input_edits(list)) {
      if (std::ranges::count(input_edits_, edit.name, &InputEdit::name) > 0) {
        fail_usage("--input names \"{}\" twice", edit.name);
      }
      input_edits_.push_back(std::move(edit));
    }
  }
  for (const std::string& list : request.edits.outputs) {
    for (std::string& name : parse_names(list)) output_names_.push_back(std::move(name));
  }
}

// Sizes with one name are taken to be equal. These frameworks never promise that two free sizes are, so only one size
// is named "batch".
Dim Translation::named_size(const std::string& input, size_t axis) {
  if (axis == 0 && std::ranges::count(size_names_, "batch") == 0) return Dim::symbol("batch");
  return Dim::symbol(format("{}_{}", input, axis));
}

Value* Translation::add_input(const std::string& name, Type type, const InputEdit* edit, bool is_required) {
  if (edit != nullptr && edit->shape) {
    if (type.shape && type.shape->size() != edit->shape->size()) {
      fail("\"{}\" is {}, so it cannot have the shape {}", name, type, to_string(*edit->shape));
    }
    type.shape = edit->shape;
  }
  if (edit != nullptr && type.dtype == DType::kUnknown) type.dtype = edit->dtype.value_or(DType::kUnknown);
  if (type.dtype == DType::kUnknown) fail("the type of \"{0}\" is not known; give it, as in {0}[1,3,?,?]{{f32}}", name);
  if (edit != nullptr && edit->value) return model_->constant(frozen_value(*edit, type));

  for (size_t axis = 0; type.shape && axis < type.shape->size(); ++axis) {
    Dim& size = (*type.shape)[axis];
    if (size.is_constant()) continue;
    if (!size.is_symbol() || size.has_unknown_since(0)) size = named_size(name, axis);
    const auto fixed = request_.edits.dims.find(size_names_.emplace_back(format_as(size)));
    if (fixed == request_.edits.dims.end()) continue;
    if (fixed->second < 0) fail_usage("the size of \"{}\" is negative", fixed->first);
    size = fixed->second;
  }
  Value* input = graph().add_input({name}, {type.dtype, type.shape});
  if (is_required || edit != nullptr) required_inputs_.insert(input);
  if (edit != nullptr && edit->dtype) retyped_inputs_.push_back(format("{}{{{}}}", name, *edit->dtype));
  return input;
}

Values Translation::stand_in(Emitter& emitter, const Untranslated& untranslated) {
  const OpDef& op =
      opaque_op(untranslated.is_custom ? std::string(kExtensionDomain) : lower_case(framework_), emitter.origin()->op);
  NodeSpec spec(op, untranslated.inputs, untranslated.attributes, untranslated.outputs.size());
  spec.declared = untranslated.outputs;
  const Node& node = emitter.add_node(std::move(spec));
  std::string& reason = reasons_[emitter.origin()] = untranslated.reason;
  // Now and not after reading, since the translation of later nodes needs its results' shapes.
  try {
    std::optional<Values> defined = request_.define(node, emitter);
    if (!defined && untranslated.is_custom) reasons_.erase(emitter.origin());
    if (!defined) return node.outputs();
    if (defined->size() < node.output_count()) fail("its definition has only {} outputs", defined->size());
    defined->resize(node.output_count());
    return *defined;
  } catch (const Error& error) {
    reason = error.what();
    return node.outputs();
  }
}

void Translation::mark_stand_ins() const {
  std::string advice;
  for (const Value* input : graph().inputs()) {
    if (!input->has_shape())
      advice = format("; the file has no shape for \"{0}\", so give --input '{0}[...]'", input->label());
  }
  // What follows a stand-in may have failed only for lack of its type.
  std::unordered_set<const Value*> doubtful;
  for_each_node(graph(), [&](Node& node) {
    bool is_doubtful = false;
    for_each_operand(node, [&](const Value& operand) { is_doubtful |= doubtful.contains(&operand); });
    const auto reason = node.has(kOpaque) ? reasons_.find(node.origins().front()) : reasons_.end();
    if (reason != reasons_.end()) {
      if (reason->second.empty()) mark_unsupported(node, "");
      if (!reason->second.empty() && !is_doubtful) mark_unsupported(node, reason->second + advice);
      is_doubtful = true;
    }
    if (!is_doubtful) return;
    for (const Value* output : node.outputs()) doubtful.insert(output);
  });
}

std::unique_ptr<Model> Translation::finish() {
  graph().remove_dead_nodes();
  const Values inputs = graph().inputs();
  for (size_t i = inputs.size(); i-- > 0;) {
    if (inputs[i]->uses().empty() && !required_inputs_.contains(inputs[i])) graph().remove_input(i);
  }
  mark_stand_ins();
  Edits& edits = request_.edits;
  for (const auto& [name, size] : edits.dims) {
    if (std::ranges::count(size_names_, name) == 0) {
      fail("no input has a dimension \"{}\"{}", name, suggest(name, size_names_));
    }
  }
  edits.inputs = retyped_inputs_;
  edits.outputs.clear();
  edits.dims.clear();
  return std::move(model_);
}

}  // namespace cleave

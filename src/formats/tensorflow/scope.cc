#include "formats/tensorflow/scope.h"

#include <algorithm>

#include "formats/tensorflow/collapsing.h"
#include "formats/tensorflow/node_context.h"

namespace cleave::tensorflow_format {
namespace {

enum class Role : uint8_t { kInput, kVariable, kPassOn, kRegionEnd, kBranching, kWhile };

const Role* role_of(std::string_view op) {
  static const NameTable<Role> roles{
      {"Placeholder PlaceholderV2 _Cut", Role::kInput},
      {"Variable VariableV2 VarHandleOp", Role::kVariable},
      {"PlaceholderWithDefault Switch RefSwitch Enter RefEnter NextIteration RefNextIteration LoopCond", Role::kPassOn},
      {"Merge RefMerge Exit RefExit", Role::kRegionEnd},
      {"If StatelessIf Case StatelessCase", Role::kBranching},
      {"While StatelessWhile", Role::kWhile},
  };
  return roles.find(op);
}

// A type error that a stand-in causes should not hide the stand-in, so its type is stated as far as the file has it.
Type stated_type(const NodeDef& node, size_t port, const Values& inputs) {
  Type type;
  const bool keeps_shape =
      is_among(node.op,
               "Lgamma Digamma Erfinv Ndtri Dawsn Expint Spence BesselI0 BesselI0e BesselI1 BesselI1e "
               "CumulativeLogsumexp Cholesky MatrixInverse MatrixSquareRoot RandomShuffle");
  if (keeps_shape && !inputs.empty()) type.shape = inputs.front()->type().shape;
  for (const char* key : {"T", "dtype", "out_type", "output_type", "Tout"}) {
    if (node.has_dtype(key)) type.dtype = node.dtype(key);
  }
  const auto shapes = node.shapes("_output_shapes");
  if (port < shapes.size()) type.shape = shapes[port];
  return type;
}

}  // namespace

bool is_translatable(std::string_view op) {
  return op == "IdentityN" || is_identity(op) || role_of(op) != nullptr || converter_for(op) != nullptr;
}

Scope::Scope(Context& context, const FlatGraph& source, const Regions& regions, Graph& target, const Scope* parent)
    : context_(context), source_(source), regions_(regions), target_(target), parent_(parent) {
  constexpr int kDeepestNesting = 32;
  if (context.depth == kDeepestNesting) fail("its control flow nests more than {} deep", kDeepestNesting);
  ++context.depth;
}

void Scope::bind(Edge edge, Operand operand) { known_.insert_or_assign(edge, std::move(operand)); }

const Operand* Scope::find(Edge edge) const {
  for (const Scope* scope = this; scope != nullptr; scope = scope->parent_) {
    if (const auto found = scope->known_.find(edge); found != scope->known_.end()) return &found->second;
  }
  return nullptr;
}

Operands Scope::operands_at(const Edges& edges) const {
  Operands operands;
  for (const Edge edge : edges) operands.push_back(*find(edge));
  return operands;
}

Edges Scope::dependencies_of(Edge edge) const {
  if (const Conditional* conditional = regions_.conditional_of(edge.node)) return conditional->entries;
  if (const Frame* frame = regions_.frame_of(edge.node)) return frame->entries;
  const std::span<const Edge> sources = source_.sources_of(edge);
  return {sources.begin(), sources.end()};
}

Operands Scope::evaluate(const Edges& edges) {
  // An edge stays on the stack while those that it depends on, above it, are translated.
  std::set<Edge> opened;
  for (Edges stack(edges.rbegin(), edges.rend()); !stack.empty();) {
    const Edge edge = stack.back();
    if (find(edge) != nullptr) {
      stack.pop_back();
    } else if (!opened.insert(edge).second) {
      translate(edge);
    } else {
      Edges missing = dependencies_of(edge);
      std::erase_if(missing, [&](Edge dependency) { return find(dependency) != nullptr; });
      if (std::ranges::any_of(missing, [&](Edge dependency) { return opened.contains(dependency); })) {
        fail("the graph has a cycle through \"{}\"", source_[edge.node].name);
      }
      stack.insert(stack.end(), missing.rbegin(), missing.rend());
    }
  }
  return operands_at(edges);
}

void Scope::translate(Edge edge) {
  // Loop bodies are translated more than once, so nested ones multiply.
  constexpr int64_t kMostTranslations = 5'000'000;
  if (++context_.translated_nodes > kMostTranslations) fail("the graph is too large, or its loops nest too deeply");
  const Operation& operation = source_[edge.node];
  Emitter emitter(target_, std::make_shared<Origin>(Origin{operation.name, operation.op}));
  if (operation.op == kCutOp) {
    bind(edge, context_.input_for(operation, find(operation.inputs.front())->value));
  } else if (operation.op == kCustomOp) {
    translate_custom(edge.node);
  } else if (!is_translatable(operation.op)) {
    stand_in_for(edge, emitter, "");
  } else {
    try {
      translate_or_throw(edge, emitter);
      if (find(edge) == nullptr) fail("its output {} is not supported", edge.port);
    } catch (const Error& error) {
      stand_in_for(edge, emitter, error.what());
    }
  }
}

void Scope::translate_or_throw(Edge edge, Emitter& emitter) {
  const Operation& operation = source_[edge.node];
  const Role* role = role_of(operation.op);
  if (const auto refusal = context_.refusals.find(&operation); refusal != context_.refusals.end()) {
    fail("{}", refusal->second);
  }
  if (const Converter converter = converter_for(operation.op)) {
    NodeContext context(target_, emitter.origin(), *operation.definition, operands_at(operation.inputs));
    if (regions_.is_sole_output(edge)) context.sole_output = edge.port;
    const Operands results = converter(context);
    for (int port = 0; port < std::ssize(results); ++port) {
      Value* value = results[port].value;
      if (value != nullptr && value->producer() != nullptr && value->producer()->name() == operation.name) {
        value->set_label(source_.name_of({edge.node, port}));
      }
      bind({edge.node, port}, results[port]);
    }
  } else if (role == nullptr || *role == Role::kPassOn) {
    if (operation.inputs.empty()) fail("it has no input");
    bind(edge, *find(source_.sources_of(edge).front()));
  } else if (*role == Role::kInput) {
    bind({edge.node}, context_.input_for(operation, nullptr));
  } else if (*role == Role::kVariable) {
    bind({edge.node}, emitter.constant(context_.variables.value_of(operation)));
  } else if (*role == Role::kBranching) {
    translate_branching_call(edge.node, emitter);
  } else if (*role == Role::kWhile) {
    translate_while(edge.node, emitter);
  } else if (const Conditional* conditional = regions_.conditional_of(edge.node)) {
    translate_conditional(*conditional, emitter);
  } else if (const Frame* frame = regions_.frame_of(edge.node)) {
    translate_frame(*frame, emitter);
  } else if (operation.inputs.size() == 1 && operation.op.ends_with("Merge")) {
    bind({edge.node}, *find(operation.inputs.front()));  // A tool has removed the other branch.
  } else {
    fail("it does not end a conditional or a loop");
  }
}

void Scope::translate_custom(int node) {
  const NodeDef& definition = *source_[node].definition;
  Untranslated custom{.attributes = definition.plain_attributes(), .is_custom = true};
  for (const Operand& operand : operands_at(source_[node].inputs)) {
    if (std::ssize(custom.inputs) < definition.integer("_inputs")) {
      custom.inputs.push_back(operand.tensor());
    } else {
      custom.outputs.push_back({operand.tensor()->dtype(), operand.tensor()->type().shape});
    }
  }
  Emitter emitter(target_, std::make_shared<Origin>(Origin{definition.name, definition.op}));
  const Values outputs = context_.translation.stand_in(emitter, custom);
  for (int port = 0; port < std::ssize(outputs); ++port) bind({node, port}, outputs[port]);
}

void Scope::stand_in_for(Edge edge, Emitter& emitter, const std::string& reason) {
  const Operation& operation = source_[edge.node];
  Untranslated node{.reason = reason};
  for (const Operand& operand : operands_at(dependencies_of(edge))) {
    const bool is_blank = operand.list && operand.list->items == nullptr;
    node.inputs.push_back(!operand.list ? operand.value : is_blank ? operand.list->count : operand.list->items);
  }
  const int last_port = std::ranges::max(regions_.ports_of(edge.node));
  for (int port = 0; port <= last_port; ++port) {
    node.outputs.push_back(operation.definition != nullptr ? stated_type(*operation.definition, port, node.inputs)
                                                           : Type{});
  }
  if (operation.definition != nullptr) node.attributes = operation.definition->plain_attributes();
  const Values outputs = context_.translation.stand_in(emitter, node);
  for (int port = 0; port < std::ssize(outputs); ++port) known_.try_emplace({edge.node, port}, outputs[port]);
}

}  // namespace cleave::tensorflow_format

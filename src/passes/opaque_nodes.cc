#include "passes/opaque_nodes.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "ir/origin_builder.h"

namespace cleave {
namespace {

constexpr std::string_view kUnsupportedProperty = "unsupported";

const std::string* property_of(const Node& node, std::string_view key) {
  if (node.origins().empty()) return nullptr;
  const auto& properties = node.origins().front()->properties;
  const auto found =
      std::find_if(properties.rbegin(), properties.rend(), [&](auto& entry) { return entry.first == key; });
  return found == properties.rend() ? nullptr : &found->second;
}

Origins without_marks(const Origins& origins) {
  if (origins.empty()) return {};
  Origin origin = *origins.front();
  std::erase_if(origin.properties, [](const auto& entry) { return entry.first == kUnsupportedProperty; });
  return {std::make_shared<Origin>(std::move(origin))};
}

void replace_outputs(const Node& node, Values results) {
  results.resize(node.output_count());
  for (const Value* output : node.outputs()) {
    const Value* result = results[output->output_index()];
    if (output->uses().empty()) continue;
    if (result == nullptr) fail("its output {} has no translation", output->output_index());
    if (contradicts(output->type(), result->type())) {
      fail("its translation gives {}, where the model has {}", result->type(), output->type());
    }
  }
  for (Value* output : node.outputs()) {
    Value* result = results[output->output_index()];
    if (result == nullptr) continue;
    const bool is_new = result->producer() != nullptr && std::ranges::count(node.inputs(), result) == 0;
    if (is_new) result->set_label(output->label());
    Graph::replace_uses(*output, *result);
  }
}

bool translate(Node& node, const std::vector<Translator>& translators) {
  OriginBuilder builder(node, without_marks(node.origins()));
  try {
    for (const Translator& translator : translators) {
      if (std::optional<Values> results = translator(node, builder)) {
        replace_outputs(node, std::move(*results));
        return true;
      }
    }
  } catch (const Error& error) {
    mark_unsupported(node, error.what());
  }
  return false;
}

std::string full_name(const OpDef& op) {
  return op.domain.empty() ? std::string(op.name) : format("{}.{}", op.domain, op.name);
}

}  // namespace

bool translate_opaque_nodes(Graph& graph, const std::vector<Translator>& translators) {
  bool has_changed = false;
  for_each_node(graph, [&](Node& node) {
    if (has_changed) Graph::refresh(node);
    if (node.has(kOpaque) && node.subgraphs().empty()) has_changed |= translate(node, translators);
  });
  graph.remove_dead_nodes();
  return has_changed;
}

void mark_unsupported(Node& node, const std::string& reason) {
  Origin origin = node.origins().empty() ? Origin{} : *node.origins().front();
  origin.properties.emplace_back(kUnsupportedProperty, reason);
  Graph::set_origins(node, {std::make_shared<Origin>(std::move(origin))});
}

void refuse_unsupported_nodes(const Graph& graph) {
  std::map<std::pair<std::string, std::string>, std::vector<const Node*>> kinds;
  for_each_node(graph, [&](const Node& node) {
    const std::string* reason = node.has(kOpaque) ? property_of(node, kUnsupportedProperty) : nullptr;
    if (reason != nullptr) kinds[{full_name(node.op()), *reason}].push_back(&node);
  });
  if (kinds.empty()) return;

  std::string message = "the model has operators that cleave cannot translate:";
  for (const auto& [kind, nodes] : kinds) {
    const Node& first = *nodes.front();
    const std::string_view name = first.name().empty() ? first.output()->label() : first.name();
    const std::string* location = property_of(first, kLocationProperty);
    message += format("\n  {} ({} \"{}\"{}){}{}", kind.first,
                      nodes.size() == 1 ? "1 node:" : format("{} nodes, first", nodes.size()), name,
                      location != nullptr ? " at " + *location : "", kind.second.empty() ? "" : ": ", kind.second);
  }
  throw Error(message + "\nGive them a meaning with --define, or cut them off with --input or --output.");
}

}  // namespace cleave

// Gives a meaning to nodes that a reader left opaque, and reports those that still have none.
#pragma once

#include <functional>
#include <optional>

#include "ir/builder.h"

namespace cleave {

// Adds what computes an opaque node, and returns its outputs; those that nothing reads may be null or left out. Returns
// nothing for an operator that it does not know, and throws Error for a form of one that it cannot translate.
using Translator = std::function<std::optional<Values>(const Node& node, Builder& builder)>;

// Offers each opaque node to the translators, in their order. A node at which one throws is marked as unsupported.
// Returns whether any was replaced.
bool translate_opaque_nodes(Graph& graph, const std::vector<Translator>& translators);

// The key among an origin's properties of the place in the model's source code.
inline constexpr std::string_view kLocationProperty = "location";

// `reason` is empty for an operator that is not known at all.
void mark_unsupported(Node& node, const std::string& reason);

// Throws Error with all the marked nodes' operators, each with its count, its reason and its first place.
void refuse_unsupported_nodes(const Graph& graph);

}  // namespace cleave

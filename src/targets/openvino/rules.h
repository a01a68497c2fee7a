// The rules that turn nodes into OpenVINO's layers.
#pragma once

#include "rewrite/rule.h"

namespace cleave::openvino {

// Layers for fused operators. Without one of these rules, its operator is spelled out.
Rules fused_layer_rules();
// Layers for all other operators, and the spelling out of those that have none.
Rules plain_layer_rules();
// It must have run before the others, since they need the shapes that a Scan's body gets only inside the Loop.
Rule scan_rule();

// For a node that those rules have left.
std::string why_no_layer(const Node& node);

}  // namespace cleave::openvino

// --last-logits: generating needs only the last token's prediction, and the head is a large part of a prompt's work.
#pragma once

#include "ir/graph.h"

namespace cleave {

// Cuts the output "logits" from [batch, tokens, vocabulary] to [batch, 1, vocabulary], before the head where it can.
// Throws Error if there is no such output.
void keep_last_logits(Graph& graph);

}  // namespace cleave

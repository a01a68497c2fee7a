// A language model's head often has its table of embeddings as weights. The lookup then reads the head's packed
// weights, in whatever number format those have, so that they are stored once.
#pragma once

#include "rewrite/rule.h"
#include "targets/cpu/cpu.h"
#include "targets/cpu/rotated_layer.h"

namespace cleave {

// The float32 Linear whose columns are the rows that this node picks from. Null if there is none. It reads both.
const Node* head_tied_to(const Node& gather);

// The same rows as `gather` picks, from the weights of its head.
Value* add_tied_lookup(Builder& builder, const Node& gather, const StoredWeights& head);

// For a head that stays in float32.
Rule share_tied_embedding_rule();
// For one that narrow-product is about to give 16 bits.
Rule narrow_tied_embedding_rule(const Exemption& exemption);

}  // namespace cleave

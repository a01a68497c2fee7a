// Rules for attention layers and Einsum. They go by what a graph computes, not by how an exporter spelled it.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// Recognise ScaledAttention and Rotary, and pack the projections before them.
Rules attention_rules();

// The standard Attention operator as ScaledAttention, for a target with a kernel of its own; and the reverse.
Rule read_standard_attention_rule();
Rule write_standard_attention_rule();
Rule write_standard_rotary_rule();

// Cancel the Transposes between the batch and the tokens around attention, for a target on which they cost time.
Rules token_order_rules();

// Contract chains of Einsums in the cheapest order.
Rules einsum_order_rules();
// Einsum as matrix products. It adds nodes, so it is for targets that run those faster.
Rules einsum_product_rules();

// It adds a Transpose, so it is for a target on which those cancel and attention stays fused.
Rule put_attention_weights_first_rule();

Rule fuse_attention_rule();
Rule fuse_rotary_rule();
Rule pack_projections_rule();
Rule split_packed_heads_rule();

}  // namespace cleave

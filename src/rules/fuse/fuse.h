// Rules that recognise an operator in its spelled-out form. They read canonical graphs. Each file holds one family.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// Whether the finished model's matrix products and convolutions compute in a lower precision, as --precision asks.
enum class Products : uint8_t { kFullWidth, kQuantised };

// All families, in the order in which they are tried.
Rules fusion_rules(Products products = Products::kFullWidth);

Rules activation_rules();
Rules norm_rules();
Rules group_norm_rules();
Rules block_rules();
Rules padding_rules();
Rules convolution_rules();
Rules scale_rules(Products products);
Rules branch_rules(Products products);
Rules channel_order_rules();
Rules flattening_rules();
Rules quantiser_rules();
Rules gemm_rules();

// The rewrite of flattening_rules(), for any dense layer. Its second input has the weights, and its sums run over
// `axis` of those.
Outcome fold_transpose_into_weights(const Node& root, Patch& patch, int64_t axis);

// For the targets that have no use for a FakeQuantize of weights.
Rules quantised_weight_rules();
// For those that choose integer kernels by it.
Rules kept_quantiser_rules();

// These are not among fusion_rules(), since they take parts of the other patterns, and so must come after them.
Rules pooling_rules();
Rules distant_scale_rules();
Rules stacked_gemm_rules();
// These come last of all, since canonical form would undo some.
Rules finishing_rules();
Rule use_split_for_slices_rule();

}  // namespace cleave

// A decoder is a language model with caches of keys and values. This knows its inputs and outputs by the names that
// Optimum and onnxruntime-genai give them.
#pragma once

#include "quantise/quality.h"
#include "tensor/npy.h"
#include "verify/feeds.h"

namespace cleave {

inline constexpr const char* kTokensInput = "input_ids";

// Whether it takes tokens and has caches.
bool is_decoder(const Graph& graph);
// Whether its caches are those of GroupQueryAttention, which may have room for more tokens than they hold.
bool has_caches_with_room(const Graph& graph);

// Whether a prompt with padding has one right result. With a window, ONNX Runtime's kernels disagree on the padding's.
bool defines_padding(const Graph& graph);

// The free sizes of such caches that can have only one value: that of a head, and that of a window.
Sizes sizes_implied_by_caches(const Graph& graph);

// If the arrays have a decoder's tokens, adds those that they lack for its first step: empty caches, a mask, and
// positions.
void add_first_step_inputs(NamedTensors& arrays, const Graph& graph);

// The inputs of the step after `feed`, with `count` new tokens and the caches in `state`. Empty if `feed` does not have
// a decoder's shapes.
std::optional<Feed> next_step(const Feed& feed, Feed state, int64_t count);

// For a model with caches and logits, the divergence of those. Otherwise none is special.
Measures measures_for(const Graph& graph);

}  // namespace cleave

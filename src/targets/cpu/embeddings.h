// Tables of embeddings as integers, in standard operators. Each block of a row has a scale of its own.
#pragma once

#include "ir/builder.h"

namespace cleave {

// Whether it picks rows from a large float32 table that nothing reads in another way.
bool is_embedding(const Node& node);

// The same rows, from a table of int8 or int16. Throws Decline if an entry is not finite.
Value* add_quantised_embedding(Builder& builder, const Node& gather, DType integers);

}  // namespace cleave

// The form of an Attention whose queries and keys are bytes.
#pragma once

#include "operators/attention/attention.h"
#include "quantise/calibration.h"

namespace cleave {

// Empty if it has such a form.
std::string why_no_byte_scores(const Node& attention);

// The keys of the batch's first entry, as [tokens, heads * size]. They show the keys' centre and their number.
Value* add_first_keys(Builder& builder, const Node& attention);

// Throws Decline if a statistic is not finite.
Experiment::Form form_with_byte_scores(const ChannelStatistics& keys);

}  // namespace cleave

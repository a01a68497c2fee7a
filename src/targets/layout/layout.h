// Channels-last regions, which the targets with such operators share.
#pragma once

#include "rewrite/rule.h"

namespace cleave {

// For the channels-last forms of standard operators in stand_ins.h, which no file has.
inline constexpr std::string_view kStandInDomain = "ai.cleave.stand_in";

Rules layout_rules();
// For a target without a channels-last Resize of its own.
Rule resize_channels_last_rule();
// For a target without a channels-last BatchNormalization.
Rule spell_out_batch_norm_rule();

// Whether a channels-last operator lies a short way up, behind operators that have no layout of their own.
bool comes_from_image_kernel(const Value* value);

// Whether the node is the Transpose that ends a region just after a channel shuffle. The canonical rules would merge it
// with the shuffle's own, before the layout rules could move it on.
bool follows_shuffle(const Node& node);

// If the value is a Transpose that only undoes the layout of a channels-last operator, what it reads. Otherwise null.
Value* channels_last_source(const Value* value);

}  // namespace cleave

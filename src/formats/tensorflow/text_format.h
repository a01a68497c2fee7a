// Protobuf's text form, as in .pbtxt files.
#pragma once

#include <string_view>

#include "base/bytes.h"

namespace cleave::tensorflow_format {

// The wire form of a "GraphDef", "MetaGraphDef", "SavedModel" or "CheckpointState", without the fields that we do not
// read. Throws Error with the line of a mistake.
Bytes text_to_wire(std::string_view text, std::string_view message_name);

}  // namespace cleave::tensorflow_format

// The sorted table, in LevelDB's layout, that indexes a checkpoint.
#pragma once

#include <map>
#include <string>

#include "base/bytes.h"

namespace cleave::tensorflow_format {

// CRC-32C, scrambled as TensorFlow stores it in tables, checkpoints and event files.
uint32_t masked_checksum(std::string_view bytes);

// Throws Error if a block is out of bounds or fails its checksum.
std::map<std::string, Bytes> read_table(const Bytes& file);

}  // namespace cleave::tensorflow_format

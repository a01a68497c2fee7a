// What a file may ask for. Each is far above real models; docs/limits.md lists them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

namespace cleave {

inline constexpr int64_t kMostAxes = 64;

// For a list or a constant that is made from a number in the file, such as a count of groups.
inline constexpr int64_t kMostGeneratedElements = int64_t{1} << 24;

// For a tensor that is stored sparsely, or as a repeated element.
inline constexpr size_t kLargestExpandedBytes = size_t{1} << 31;

// Deflate cannot do better than this, so an archive's entry that claims more is damaged.
inline constexpr uint64_t kLargestDeflateRatio = 1040;

// Functions that each call the next one twice would otherwise make a few hundred bytes into any number of nodes.
constexpr int64_t most_inlined_nodes(int64_t written_nodes) {
  constexpr int64_t kMostNodes = 5'000'000;
  return std::min(kMostNodes, 100'000 + 200 * written_nodes);
}

}  // namespace cleave

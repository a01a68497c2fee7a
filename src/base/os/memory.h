// The memory of this process.
#pragma once

#include <cstdint>

namespace cleave::os {

// Gives back to the system what the allocator holds but does not use.
void release_free_memory();

// Starts the record of the peak resident size anew. False if the system refuses.
bool restart_peak_memory();

// In bytes.
uint64_t peak_memory();

}  // namespace cleave::os

#include "base/os/memory.h"

#include <malloc.h>

#include <fstream>

namespace cleave::os {

void release_free_memory() { ::malloc_trim(0); }

bool restart_peak_memory() {
  release_free_memory();
  return static_cast<bool>(std::ofstream("/proc/self/clear_refs") << "5" << std::flush);
}

uint64_t peak_memory() {
  std::ifstream status("/proc/self/status");
  uint64_t kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == "VmHWM:") status >> kilobytes;
  }
  return kilobytes * 1024;
}

}  // namespace cleave::os

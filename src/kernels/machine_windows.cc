#include <windows.h>

#include <algorithm>
#include <new>
#include <vector>

#include "kernels/machine.h"

namespace cleave::kernels {
namespace {

int64_t level2_bytes() {
  constexpr int64_t kUsualBytes = 512 << 10;
  DWORD bytes = 0;
  ::GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> entries(bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (::GetLogicalProcessorInformation(entries.data(), &bytes) == FALSE) return kUsualBytes;
  for (const auto& entry : entries) {
    if (entry.Relationship == RelationCache && entry.Cache.Level == 2)
      return std::clamp<int64_t>(entry.Cache.Size, kUsualBytes / 2, kUsualBytes * 4);
  }
  return kUsualBytes;
}

// MinGW frees a thread_local's memory before it runs the destructor, so the system's own slots serve.
DWORD thread_slot() {
  static const DWORD slot = [] {
    // The library must outlive every thread that has a state.
    HMODULE module = nullptr;
    ::GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN,
                         reinterpret_cast<LPCWSTR>(&thread_slot), &module);
    return ::FlsAlloc([](void* state) { delete static_cast<ThreadState*>(state); });
  }();
  return slot;
}

}  // namespace

const Machine& machine() {
  static const Machine found{level2_bytes(), std::max<int64_t>(::GetActiveProcessorCount(ALL_PROCESSOR_GROUPS), 1)};
  return found;
}

// Where Windows supports the tiles' state, it gives it to a thread on first use.
bool may_use_tiles() {
  constexpr DWORD64 kTileConfigurationAndData = DWORD64{3} << 17U;
  static const bool is_enabled = has_tile_instructions() && (::GetEnabledXStateFeatures() &
                                                             kTileConfigurationAndData) == kTileConfigurationAndData;
  return is_enabled;
}

bool has_arm_dot_products() { return false; }
bool has_arm_matrix_products() { return false; }

// Large pages take a privilege that programs seldom have.
void prefer_huge_pages(void* /*data*/, size_t /*bytes*/) {}

ThreadState* thread_state() { return static_cast<ThreadState*>(::FlsGetValue(thread_slot())); }

void set_thread_state(std::unique_ptr<ThreadState> state) {
  if (::FlsSetValue(thread_slot(), state.get()) == FALSE) throw std::bad_alloc();
  state.release();
}

}  // namespace cleave::kernels

#include "kernels/machine.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <memory>

namespace cleave::kernels {
namespace {

constexpr int64_t kKibibyte = 1024;

// Some systems report nothing, and some hypervisors nonsense.
int64_t cache_bytes(int name, int64_t usual_bytes) {
  const int64_t reported = ::sysconf(name);
  return reported > 0 ? std::clamp(reported, usual_bytes / 2, usual_bytes * 4) : usual_bytes;
}

int64_t processor_count() {
  cpu_set_t allowed;
  if (::sched_getaffinity(::getpid(), sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max<int64_t>(::sysconf(_SC_NPROCESSORS_ONLN), 1);
}

#ifdef __x86_64__
bool request_tiles() {
  if (!has_tile_instructions()) return false;
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA. Linux grants it only if it has enabled the tiles' state.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#else
bool request_tiles() { return false; }
#endif

thread_local std::unique_ptr<ThreadState> own_state;

}  // namespace

const Machine& machine() {
  static const Machine found{cache_bytes(_SC_LEVEL2_CACHE_SIZE, 512 * kKibibyte), processor_count()};
  return found;
}

bool may_use_tiles() {
  static const bool is_granted = request_tiles();
  return is_granted;
}

#ifdef __aarch64__
bool has_arm_dot_products() { return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0; }
bool has_arm_matrix_products() {
  // HWCAP2_I8MM, which old systems' headers lack.
  constexpr uint64_t kI8mm = 1U << 13U;
  return has_arm_dot_products() && (::getauxval(AT_HWCAP2) & kI8mm) != 0;
}
#else
bool has_arm_dot_products() { return false; }
bool has_arm_matrix_products() { return false; }
#endif

void prefer_huge_pages(void* data, size_t bytes) {
  void* start = data;
  if (std::align(kHugePageBytes, kHugePageBytes, start, bytes) == nullptr) return;
  ::madvise(start, bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);
}

ThreadState* thread_state() { return own_state.get(); }

void set_thread_state(std::unique_ptr<ThreadState> state) { own_state = std::move(state); }

}  // namespace cleave::kernels

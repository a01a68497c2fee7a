#include "kernels/machine.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#ifdef __x86_64__
#include <cpuid.h>
#endif

namespace cleave::kernels {
namespace {

constexpr int64_t kKibibyte = 1024;

// Some systems report nothing, and some hypervisors nonsense.
int64_t cache_floats(int name, int64_t usual_bytes) {
  const int64_t reported = ::sysconf(name);
  const int64_t bytes = reported > 0 ? std::clamp(reported, usual_bytes / 2, usual_bytes * 4) : usual_bytes;
  return bytes / static_cast<int64_t>(sizeof(float));
}

int64_t processor_count() {
  cpu_set_t allowed;
  if (::sched_getaffinity(::getpid(), sizeof(allowed), &allowed) == 0) return CPU_COUNT(&allowed);
  return std::max<int64_t>(::sysconf(_SC_NPROCESSORS_ONLN), 1);
}

#ifdef __x86_64__
bool request_tiles() {
  constexpr unsigned kBf16TileAndInt8 = 1U << 22U | 1U << 24U | 1U << 25U;
  std::array<unsigned, 4> registers{};
  auto& [eax, ebx, ecx, edx] = registers;
  if (__get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) == 0 || (edx & kBf16TileAndInt8) != kBf16TileAndInt8)
    return false;
  // ARCH_REQ_XCOMP_PERM and XFEATURE_XTILEDATA. Linux grants it only if it has enabled the tiles' state.
  constexpr int kRequestPermission = 0x1023;
  constexpr int kTileData = 18;
  return ::syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}
#else
bool request_tiles() { return false; }
#endif

}  // namespace

const Machine& machine() {
  static const Machine found{cache_floats(_SC_LEVEL2_CACHE_SIZE, 512 * kKibibyte), processor_count()};
  return found;
}

bool may_use_tiles() {
  static const bool is_granted = request_tiles();
  return is_granted;
}

void prefer_huge_pages(float* data, int64_t floats) {
  void* start = data;
  size_t bytes = static_cast<size_t>(floats) * sizeof(float);
  if (std::align(kHugePageBytes, kHugePageBytes, start, bytes) == nullptr) return;
  ::madvise(start, bytes - bytes % kHugePageBytes, MADV_HUGEPAGE);
}

}  // namespace cleave::kernels

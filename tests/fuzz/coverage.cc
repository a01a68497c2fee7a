// Lets libFuzzer follow code that GCC has instrumented. The linker sends GCC's calls here, since libFuzzer refuses
// them.
#include <array>
#include <cstdint>

namespace {

constexpr unsigned kBits = 19;
[[gnu::used, gnu::section("__libfuzzer_extra_counters")]] std::array<uint8_t, 1U << kBits> counters;

}  // namespace

// NOLINTNEXTLINE(bugprone-reserved-identifier,readability-identifier-naming)
extern "C" void __wrap___sanitizer_cov_trace_pc() {
  // Relative to the program, which each of the fuzzer's processes loads at another address.
  const auto place = reinterpret_cast<uintptr_t>(__builtin_return_address(0)) - reinterpret_cast<uintptr_t>(&counters);
  counters[place * 0x9E3779B97F4A7C15 >> (64 - kBits)] = 1;
}

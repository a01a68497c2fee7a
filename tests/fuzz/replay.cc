// Stands in for libFuzzer's engine: tries each file as it is, and then damaged in the same ways on every run.
//
//     replay MUTANTS FILE...
#include <fmt/base.h>

#include <algorithm>
#include <random>
#include <span>
#include <string>

#include "base/bytes.h"
#include "compiler/files.h"

// NOLINTBEGIN(readability-identifier-naming): libFuzzer's names.
extern "C" int LLVMFuzzerTestOneInput(const char* data, size_t size);
extern "C" size_t LLVMFuzzerCustomMutator(char* data, size_t size, size_t most, unsigned seed);

// The damage that ignores structure: it changes one byte, or cuts the end off. The first byte picks the case, and
// stays.
extern "C" size_t LLVMFuzzerMutate(char* data, size_t size, size_t /*most*/) {
  static std::minstd_rand random;
  if (size < 2) return size;
  const size_t place = 1 + random() % (size - 1);
  if (random() % 4 == 0) return place;
  data[place] = static_cast<char>(random());
  return size;
}
// NOLINTEND(readability-identifier-naming)

namespace {

std::string mutant_of(std::string input, unsigned seed) {
  constexpr size_t kRoomToGrow = 4096;
  const size_t size = input.size();
  input.resize(size + kRoomToGrow);
  input.resize(LLVMFuzzerCustomMutator(input.data(), size, input.size(), seed));
  return input;
}

// If the process dies, the file holds the input that killed it.
void try_input(const std::string& input) {
  cleave::write_text("last-input", input);
  LLVMFuzzerTestOneInput(input.data(), input.size());
}

}  // namespace

// NOLINTNEXTLINE(bugprone-exception-escape): an exception that escapes is a finding.
int main(int count, char** words) {
  if (count < 3) return 2;
  const int mutants = std::stoi(words[1]);
  std::minstd_rand seeds;
  int tried = 0;
  for (const char* path : std::span(words + 2, words + count)) {
    const std::string original(cleave::map_file(path).text());
    for (int i = 0; i <= mutants; ++i, ++tried) try_input(i == 0 ? original : mutant_of(original, seeds() >> 8));
  }
  fmt::println("{}", tried);
  return 0;
}

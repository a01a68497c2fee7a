// Model Optimizer's command line, as it was given.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace cleave::cli {

using Words = std::vector<std::string>;

class MoFlags {
 public:
  // Throws UsageError for an unknown flag, and Error for one whose work cleave cannot do.
  explicit MoFlags(const Words& words);

  // Flags go by their long names, without the dashes.
  bool has(const std::string& name) const { return values_.contains(name); }
  // Empty if it was not given.
  std::string operator[](const std::string& name) const { return has(name) ? values_.at(name) : ""; }
  // For a flag that may be followed by True or False.
  bool is_on(const std::string& name) const;

  // The options of `cleave compile` that were given among them.
  const Words& compile_words() const { return compile_words_; }
  // What is to be said of the flags that no longer do anything.
  const Words& notes() const { return notes_; }

 private:
  std::map<std::string, std::string> values_;
  Words compile_words_;
  Words notes_;
};

std::string mo_help();

}  // namespace cleave::cli

// Tables that look a function up by any of several operator names.
#pragma once

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <unordered_map>

namespace cleave {

// Calls `visit` with each of the words, which single spaces separate.
template <class Visit>
void for_each_word(std::string_view words, const Visit& visit) {
  while (!words.empty()) {
    const size_t end = std::min(words.find(' '), words.size());
    visit(words.substr(0, end));
    words.remove_prefix(std::min(end + 1, words.size()));
  }
}

inline bool is_among(std::string_view word, std::string_view words) {
  bool is_found = false;
  for_each_word(words, [&](std::string_view other) { is_found |= other == word; });
  return is_found;
}

template <class Meaning>
class NameTable {
 public:
  struct Row {
    // Separated by spaces. The text must outlive the table.
    std::string_view names;
    Meaning meaning;
  };

  NameTable() = default;
  NameTable(std::initializer_list<Row> rows) { add(rows); }

  void add(std::initializer_list<Row> rows) {
    for (const Row& row : rows) {
      for_each_word(row.names, [&](std::string_view name) { meanings_.emplace(name, row.meaning); });
    }
  }

  // Null if there is none.
  const Meaning* find(std::string_view name) const {
    const auto found = meanings_.find(name);
    return found == meanings_.end() ? nullptr : &found->second;
  }

  template <class Visit>
  void for_each_name(const Visit& visit) const {
    for (const auto& [name, meaning] : meanings_) visit(name);
  }

 private:
  std::unordered_map<std::string_view, Meaning> meanings_;
};

}  // namespace cleave

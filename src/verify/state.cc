#include "verify/state.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <set>

#include "verify/free_axes.h"

namespace cleave {
namespace {

constexpr std::array kRoleWords{"past", "present", "prev",  "previous", "next", "new",   "old",    "updated",
                                "init", "initial", "final", "in",       "out",  "input", "output", "values"};

// In lower case, split at everything but letters and digits.
std::vector<std::string> words_of(std::string_view name) {
  std::vector<std::string> words(1);
  for (const unsigned char letter : name) {
    if (std::isalnum(letter) != 0) {
      words.back() += static_cast<char>(std::tolower(letter));
    } else if (!words.back().empty()) {
      words.emplace_back();
    }
  }
  return words;
}

// The name without the words that say which side of a call it is on.
std::string stem_of(std::string_view name) {
  const std::vector<std::string> words = words_of(name);
  std::string stem;
  for (size_t i = 0; i < words.size(); ++i) {
    const bool begins_key_values = words[i] == "key" && i + 1 < words.size() && words[i + 1] == "values";
    if (!begins_key_values && std::ranges::count(kRoleWords, words[i]) == 0) stem += words[i];
  }
  return stem;
}

// The stems that the output for this input may have.
std::vector<std::string> stems_of_successors(std::string_view input) {
  const std::string stem = stem_of(input);
  const bool has_letters = std::ranges::any_of(stem, [](unsigned char letter) { return std::isalpha(letter) != 0; });
  // Otherwise any model's "input" would pair with its "output".
  if (!has_letters) return input.starts_with("past") ? std::vector{stem} : std::vector<std::string>{};
  return {stem, stem + "n", stem.ends_with('0') ? stem.substr(0, stem.size() - 1) + "n" : stem};
}

bool can_take(const Value& input, const Value& output) {
  return input.has_shape() && input.dtype() == output.dtype() &&
         !contradicts({input.dtype(), input.shape()}, {output.dtype(), output.type().shape});
}

}  // namespace

Feedback feedback_in(const Graph& graph) {
  std::map<std::string, size_t> outputs;
  for (size_t i = 0; i < graph.outputs().size(); ++i) outputs.try_emplace(stem_of(graph.output_ports()[i].name), i);
  Feedback feedback;
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const std::string& name = graph.input_ports()[i].name;
    for (const std::string& stem : stems_of_successors(name)) {
      const auto found = outputs.find(stem);
      if (found != outputs.end() && can_take(*inputs[i], *graph.outputs()[found->second]))
        feedback.try_emplace(name, found->second);
    }
  }
  return feedback;
}

std::vector<Sizes> sizes_for_next_step(const Graph& graph, const Sizes& sizes, const Feed& state) {
  Sizes of_state;
  const Values inputs = graph.inputs();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const auto fed = state.find(graph.input_ports()[i].name);
    if (fed == state.end() || fed->second.rank() != inputs[i]->rank()) continue;
    for (int64_t axis = 0; axis < inputs[i]->rank(); ++axis) {
      const Dim size = inputs[i]->dim(axis);
      if (size.is_symbol()) of_state[name_of_free_axis(size, axis)] = fed->second.shape()[axis];
    }
  }
  const auto grown =
      std::ranges::find_if(of_state, [&](const auto& size) { return size.second > sizes.at(size.first); });
  if (grown == of_state.end()) return {sizes};

  // Names need not say how sizes are related, so the new tokens and the mask over all are told by their lengths.
  const int64_t total = grown->second;
  const int64_t added = total - sizes.at(grown->first);
  std::vector<Sizes> candidates;
  for (const int64_t tokens : std::set<int64_t>{1, added}) {
    Sizes& next = candidates.emplace_back(of_state);
    for (const auto& [name, size] : sizes) {
      const int64_t other_size = size == added ? tokens : size;
      next.try_emplace(name, size == total ? total + tokens : other_size);
    }
  }
  return candidates;
}

}  // namespace cleave

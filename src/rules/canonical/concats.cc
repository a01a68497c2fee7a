// Concats of Concats, of nothing, and of pieces that were together before.
#include <algorithm>
#include <unordered_map>

#include "analysis/pieces.h"
#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

// `root` again, with `joined` for `count` of its operands from `first` on.
Outcome replace_run(const Node& root, Patch& patch, int64_t first, int64_t count, Value* joined) {
  Values operands = root.inputs();
  operands.erase(operands.begin() + first + 1, operands.begin() + first + count);
  operands[first] = joined;
  return patch.replace(root, operands.size() == 1 ? joined : patch.add_like(root, operands).output());
}

// Concat(a, nothing, b)  =>  Concat(a, b)
Outcome drop_empty_operands(const Node& root, Patch& patch) {
  const int64_t axis = root.get(attr::kAxis);
  Values operands = root.inputs();
  std::erase_if(operands, [&](const Value* operand) { return operand->has_shape() && operand->dim(axis) == 0; });
  if (operands.empty() || operands.size() == root.inputs().size()) return no_match();
  return patch.replace(root, patch.add_like(root, operands).output());
}

// Concat(Concat(a, b), c)  =>  Concat(a, b, c)
Outcome merge_concats(const Node& root, Patch& patch) {
  // Without a limit, a chain of appends would be copied at each link.
  constexpr size_t kMostOperands = 128;
  Values operands;
  for (Value* operand : root.inputs()) {
    const Node* inner = operand->produced_by(op::Concat);
    if (inner != nullptr && operand->has_one_use() && inner->attributes() == root.attributes()) {
      operands.insert(operands.end(), inner->inputs().begin(), inner->inputs().end());
    } else {
      operands.push_back(operand);
    }
  }
  if (operands == root.inputs() || operands.size() > kMostOperands) return no_match();
  return patch.replace(root, patch.add_like(root, operands).output());
}

// For each operand, the piece that it is of something else. A Split is gone through once, however many it gives.
std::vector<std::optional<Piece>> pieces_among(const Values& operands, int64_t axis) {
  std::unordered_map<const Node*, std::vector<std::pair<Value*, Piece>>> by_maker;
  std::vector<std::optional<Piece>> pieces;
  for (const Value* operand : operands) {
    std::optional<Piece>& piece = pieces.emplace_back();
    if (operand->producer() == nullptr) continue;
    const auto [made, is_new] = by_maker.try_emplace(operand->producer());
    if (is_new) made->second = pieces_made_by(*operand->producer(), axis);
    if (operand->output_index() < made->second.size()) piece = made->second[operand->output_index()].second;
  }
  return pieces;
}

// Concat(x[0:2], x[2:5], c)  =>  Concat(x[0:5], c), which is x itself if that is all of it
Outcome join_adjacent_pieces(const Node& root, Patch& patch) {
  const int64_t axis = root.get(attr::kAxis);
  const std::vector<std::optional<Piece>> pieces = pieces_among(root.inputs(), axis);
  Values operands;
  for (size_t first = 0, end = 0; first < pieces.size(); first = end) {
    std::optional<Piece> run = pieces[first];
    bool frees_a_slice = false;
    for (end = first + 1; run && end < pieces.size(); ++end) {
      const std::optional<Piece>& next = pieces[end];
      if (!next || !run->is_followed_by(*next)) break;
      run->end = next->end;
      frees_a_slice |= root.input(end)->has_one_use() && root.input(end)->producer()->is(op::Slice);
    }
    const bool is_whole = run && run->begin == 0 && run->end == run->whole->dim(axis);
    if (run && end - first > 1 && (is_whole || frees_a_slice || end - first == pieces.size())) {
      operands.push_back(add_slice(patch, *run, axis));
    } else {
      for (size_t i = first; i < end; ++i) operands.push_back(root.input(i));
    }
  }
  if (operands.size() == pieces.size()) return no_match();
  return patch.replace(root, operands.size() == 1 ? operands.front() : patch.add_like(root, operands).output());
}

// Concat(a, b, c), after Concat(a, b) along the same axis  =>  Concat(that, c)
Outcome reuse_earlier_concat(const Node& root, Patch& patch) {
  if (root.output()->type().contents) return no_match();  // Shape arithmetic has its own spelling.
  constexpr size_t kMostReadersSearched = 256;
  const std::span<Value* const> operands = root.inputs();
  const Node* longest = nullptr;
  int64_t start = 0;
  for (int64_t first = 0; first < std::ssize(operands); ++first) {
    if (operands[first]->constant() != nullptr || operands[first]->uses().size() > kMostReadersSearched) continue;
    for (const auto& [other, index] : operands[first]->uses()) {
      if (index != 0 || other == &root || !other->is(op::Concat) || other->attributes() != root.attributes()) continue;
      const size_t length = other->inputs().size();
      if (length <= (longest != nullptr ? longest->inputs().size() : 1) || first + length > operands.size()) continue;
      if (!std::ranges::equal(other->inputs(), operands.subspan(first, length))) continue;
      if (!Graph::is_visible_at(*other->output(), root)) continue;
      longest = other;
      start = first;
    }
  }
  if (longest == nullptr) return no_match();
  return replace_run(root, patch, start, std::ssize(longest->inputs()), longest->output());
}

}  // namespace

Rules concat_rules() {
  return {
      {"drop-empty-operands", "an empty operand adds nothing to a Concat", {&op::Concat}, drop_empty_operands},
      {"merge-concats", "Concats along one axis are one", {&op::Concat}, merge_concats},
      {"join-adjacent-pieces", "neighbouring pieces of a tensor need no joining", {&op::Concat}, join_adjacent_pieces},
      {"reuse-earlier-concat",
       "operands that were joined before are not joined again",
       {&op::Concat},
       reuse_earlier_concat},
  };
}

}  // namespace cleave

// Branches that are decided, and sequences that are taken apart where they are made.
#include <algorithm>

#include "analysis/pieces.h"
#include "rules/canonical/canonical.h"

namespace cleave {
namespace {

// If(true)  =>  its first branch
Outcome inline_decided_branch(const Node& root, Patch& patch) {
  const auto condition = known_ints(root.input(0));
  if (!condition || condition->size() != 1) return no_match();
  const Graph& branch = root.subgraph(condition->front() != 0 ? "then_branch" : "else_branch");
  return patch.replace(root, patch.inline_graph(branch, {}));
}

// An If with outputs that nothing reads  =>  the If without them, and without the nodes behind them
Outcome drop_unread_branch_outputs(const Node& root, Patch& patch) {
  Values read = root.outputs();
  std::erase_if(read, [](const Value* output) { return output->uses().empty(); });
  if (read.size() == root.output_count()) return no_match();
  NodeSpec spec(op::If, root.inputs(), root.attributes(), read.size());
  for (const auto& [name, branch] : root.subgraphs()) {
    auto copy = std::make_unique<Graph>(root.graph().model(), &root.graph());
    copy->name = branch->name;
    const Values results = GraphBuilder(*copy).inline_graph(*branch, {});
    for (const Value* output : read) {
      copy->add_output(branch->output_ports().at(output->output_index()), results.at(output->output_index()));
    }
    copy->remove_dead_nodes();
    spec.subgraphs.push_back({name, std::move(copy)});
  }
  const Node& smaller = patch.add_node(std::move(spec));
  for (size_t i = 0; i < read.size(); ++i) patch.replace(read[i], smaller.output(i));
  return {Outcome::kRewritten};
}

std::optional<int64_t> position_among(const Value* position, int64_t count) {
  const auto index = known_ints(position);
  if (!index || index->size() != 1 || index->front() < -count || index->front() >= count) return std::nullopt;
  return normalise_axis(index->front(), count);
}

// SequenceAt(SequenceConstruct(a, b), 1)  =>  b
Outcome read_constructed_sequence(const Node& root, Patch& patch) {
  const Node* construct = root.input(0)->produced_by(op::SequenceConstruct);
  if (construct == nullptr) return no_match();
  const auto index = position_among(root.input(1), std::ssize(construct->inputs()));
  return index ? patch.replace(root, construct->input(*index)) : decline("the position is not known");
}

// SequenceAt(SplitToSequence(x), i)  =>  Slice(x), or Gather(x, i)
Outcome read_split_sequence(const Node& root, Patch& patch) {
  const Node* split = root.input(0)->produced_by(op::SplitToSequence);
  if (split == nullptr) return no_match();
  Value* x = split->input(0);
  const int64_t axis = split->get(attr::kAxis);
  const bool keeps_axis = split->get(attr::kKeepdims);
  if (split->input(1) == nullptr && !keeps_axis && root.input(1)->has_rank(0)) {
    return patch.replace(root, patch.add(op::Gather, {x, root.input(1)}, {{attr::kAxis, axis}}));
  }
  const auto sizes = split->input(1) != nullptr ? known_ints(split->input(1)) : Ints{1};
  if (!sizes || !keeps_axis) return decline("the pieces are not known");
  if (split->input(1) != nullptr && split->input(1)->rank() == 1) {
    const auto index = position_among(root.input(1), std::ssize(*sizes));
    if (!index) return decline("the position is not known");
    Dim begin = 0;
    for (const int64_t size : std::span(*sizes).first(*index)) begin = begin + size;
    return patch.replace(root, add_slice(patch, {x, begin, begin + (*sizes)[*index]}, axis));
  }
  // One size for all, and a last piece that may be shorter.
  const int64_t size = sizes->front();
  const auto count = size > 0 ? ceil_div(x->dim(axis), size).constant() : std::nullopt;
  const auto index = count ? position_among(root.input(1), *count) : std::nullopt;
  if (!index) return decline("the position, or the number of pieces, is not known");
  return patch.replace(root, add_slice(patch, {x, Dim(*index) * size, Dim(*index + 1) * size}, axis));
}

// ConcatFromSequence(SequenceConstruct(a, b))  =>  Concat(a, b)
Outcome join_constructed_sequence(const Node& root, Patch& patch) {
  const Node* construct = root.input(0)->produced_by(op::SequenceConstruct);
  if (construct == nullptr || root.get(attr::kNewAxis)) return no_match();
  return patch.replace(root, patch.add(op::Concat, construct->inputs(), {{attr::kAxis, root.get(attr::kAxis)}}));
}

}  // namespace

Rules control_rules() {
  return {
      {"inline-decided-branch", "an If on a known condition is its chosen branch", {&op::If}, inline_decided_branch},
      {"drop-unread-branch-outputs",
       "an If does not compute what nothing reads",
       {&op::If},
       drop_unread_branch_outputs},
      {"read-constructed-sequence",
       "an element of a sequence that is made in place",
       {&op::SequenceAt},
       read_constructed_sequence},
      {"read-split-sequence", "an element of a split tensor is a Slice", {&op::SequenceAt}, read_split_sequence},
      {"join-constructed-sequence",
       "joining a sequence that is made in place is a Concat",
       {&op::ConcatFromSequence},
       join_constructed_sequence},
  };
}

}  // namespace cleave

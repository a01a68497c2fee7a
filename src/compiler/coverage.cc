#include "compiler/coverage.h"

#include <algorithm>

#include "compiler/ways.h"
#include "compiler/writers.h"
#include "runtime/environment.h"

namespace cleave {
namespace {

using Status = Verification::Status;

std::vector<const Subgraph*> branches_left(const Source& model, const std::vector<BranchSet>& taken) {
  std::vector<const Subgraph*> left = branches_of(model.model().graph());
  for (const BranchSet& branches : taken) {
    for (const size_t index : branches) left.at(index) = nullptr;
  }
  std::erase(left, nullptr);
  return left;
}

// The result is traced too, since it may have lost the source's dead branches.
std::string changed_branch_left(const Source& result, const std::vector<const Subgraph*>& left_in_source,
                                const std::vector<Feed>& feeds, const SessionOptions& session) {
  if (branches_of(result.model().graph()).empty()) return "";
  for (const Subgraph* branch : branches_left(result, tracer_of(result, session)(feeds))) {
    const auto is_its_origin = [&](const Subgraph* other) { return are_identical(*other->graph, *branch->graph); };
    if (std::ranges::none_of(left_in_source, is_its_origin)) return describe(*branch);
  }
  return "";
}

}  // namespace

TraceBranches tracer_of(const Source& source, const SessionOptions& session) {
  return [&source, session](const std::vector<Feed>& feeds) {
    try {
      return trace_branches(*source.model().clone(), unoptimised_session(source, session), feeds);
    } catch (const Error& error) {
      throw_if_environmental(error);
      return std::vector<BranchSet>(feeds.size());
    }
  };
}

void require_coverage(Verification& verdict, const Reference& reference, const Source& source,
                      const std::string& result, const SessionOptions& session) {
  if (verdict.status != Status::kVerified) return;
  std::vector<BranchSet> taken;
  std::vector<Feed> feeds;
  for (size_t i = 0; i < reference.trials.size(); ++i) {
    if (verdict.input_sets[i].status != Status::kVerified) continue;
    taken.push_back(reference.trials[i].branches);
    feeds.push_back(reference.trials[i].feed);
  }
  const std::vector<const Subgraph*> left = branches_left(source, taken);
  if (left.empty()) return;
  // In an IR every branch has changed.
  const std::string branch =
      names_an_ir(result) ? describe(*left.front()) : changed_branch_left(Source(result), left, feeds, session);
  if (branch.empty()) return;
  verdict.status = Status::kInconclusive;
  verdict.reason = format("{} has changed, and no input showed that it is right; give --data that takes it", branch);
}

}  // namespace cleave

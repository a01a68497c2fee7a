#include "compiler/diagnosis.h"

#include <algorithm>
#include <unordered_set>

#include "base/regex.h"
#include "base/strings.h"
#include "compiler/bisect.h"
#include "compiler/writers.h"
#include "runtime/environment.h"

namespace cleave {
namespace {

constexpr size_t kMostLayersNamed = 8;
constexpr int64_t kAllPatches = INT64_MAX;

// One rule's change to one node.
struct Rewrite {
  std::string rule;
  bool lowers_precision = false;
  std::string node_description;
  std::string node_name;
};

Rewrite rewrite_of(const RewriteEvent& event) {
  return {std::string(event.rule.name), event.rule.kind == RuleKind::kQuantisation, event.root.describe(),
          std::string(event.root.label())};
}

std::vector<const Node*> nodes_of(const Graph& graph) {
  std::vector<const Node*> nodes;
  for (const Node& node : graph) nodes.push_back(&node);
  return nodes;
}

// Keeps the first `count` nodes. What the others read of them becomes the outputs.
void cut_after(Graph& graph, int64_t count) {
  const std::vector<const Node*> nodes = nodes_of(graph);
  std::unordered_set<const Value*> wanted(graph.outputs().begin(), graph.outputs().end());
  for (const Node* node : std::span(nodes).subspan(count))
    for_each_operand(*node, [&](const Value& operand) { wanted.insert(&operand); });
  graph.clear_outputs();
  for (const Node* node : std::span(nodes).first(count)) {
    for (Value* output : node->outputs()) {
      if (wanted.contains(output)) graph.add_output({format("cleave.cut.{}", graph.outputs().size())}, output);
    }
  }
  graph.remove_dead_nodes();
}

class Diagnosis {
 public:
  explicit Diagnosis(Mismatch mismatch) : mismatch_(std::move(mismatch)), target_(*mismatch_.pipeline.target) {}

  std::string text() {
    const Bisected patches = bisect_patches(-1);
    if (!patches.is_exact()) {
      return format("The fault lies in the first {} rewrites, up to {}. With fewer, the model cannot be checked: {}",
                    patches.first_bad, describe(rewrite_number(patches.first_bad)), obstacle_);
    }
    const int64_t patch = patches.first_bad;
    if (fails_only_when_lowered(patch)) return about_lowering(patch);
    if (patch == 0 && target_.checking.open != nullptr && is_right_on_the_cpu(patch))
      return format("It differs without any rewrite too, but only on the device.\n  {}", target_.checking.advice);
    if (patch == 0) {
      return mismatch_.options.expect.empty()
                 ? "It differs without any rewrite too: the fault is in reading or writing it."
                 : "It differs without any rewrite too: check that --expect belongs to --data.";
    }
    const Rewrite rewrite = rewrite_number(patch);
    if (rewrite.lowers_precision) return about_precision(patch, rewrite);
    return format("The first faulty rewrite is {}.\n  Compile with --disable {}, and please report this.",
                  describe(rewrite), rewrite.rule);
  }

 private:
  static std::string describe(const Rewrite& rewrite) {
    return format("{}, at {}", rewrite.rule, rewrite.node_description);
  }

  void announce(const std::string& attempt) const {
    if (const Progress& progress = mismatch_.options.progress) progress("looking for the cause: " + attempt, -1);
  }

  // Exempts the layer at which the error becomes too large, and goes on from there until the whole model is right.
  std::string about_precision(int64_t patch, Rewrite rewrite) {
    const auto was_exempt = mismatch_.pipeline.keeps_fp32;
    std::vector<Rewrite> layers;
    mismatch_.pipeline.keeps_fp32 = [&](const Node& node) {
      return std::ranges::count(layers, node.label(), &Rewrite::node_name) > 0 || (was_exempt && was_exempt(node));
    };
    bool is_enough = false;
    while (layers.size() < kMostLayersNamed && rewrite.lowers_precision) {
      layers.push_back(rewrite);
      is_enough = probe_patches(kAllPatches) == Probe::kGood;
      if (is_enough) break;
      patch = bisect_patches(std::min(patch - 1, mismatch_.patch_count) - 1).first_bad;
      rewrite = rewrite_number(patch);
    }
    const std::string patterns =
        join(layers, "|", [](const Rewrite& layer) { return as_literal_pattern(layer.node_name); });
    return format("The lower precision costs too much in {}.\n  Compile with --keep-fp32 '^({})$'{}.",
                  join(layers, ", ", [](const Rewrite& layer) { return layer.node_description; }), patterns,
                  is_enough ? "" : "; that is not yet enough, so more layers may be named then");
  }

  // The graph after `patch` rewrites is right as ONNX, and wrong in the target's own format.
  std::string about_lowering(int64_t patch) {
    const std::optional<Rewrite> lowering = first_bad_lowering(*replay(patch));
    std::string text = format("The graph is right as ONNX, so the fault is in writing it as {}, or in how that runs.",
                              target_.format->name);
    if (lowering) text += format("\n  The first faulty rewrite is {}.", describe(*lowering));
    if (mismatch_.options.precision != Precision::kFp32)
      return text + "\n  Try without --precision, or exempt layers with --keep-fp32.";
    if (lowering && !is_required_rule(target_, lowering->rule, mismatch_.executor))
      return text + format("\n  Compile with --disable {}, and please report this.", lowering->rule);
    if (patch > 0)
      return text + format("\n  Compile with --disable {}, and please report this.", rewrite_number(patch).rule);
    return target_.checking.advice.empty() ? text : format("{}\n  {}", text, target_.checking.advice);
  }

  Bisected bisect_patches(int64_t good) {
    return bisect(good, mismatch_.patch_count, [&](int64_t patch_limit) {
      announce(format("trying the first {} rewrites of {}", patch_limit, mismatch_.patch_count));
      return probe_patches(patch_limit);
    });
  }

  Probe probe_patches(int64_t patch_limit) {
    return probe([&] { return write_and_check(*replay(patch_limit), mismatch_.checker); });
  }

  bool fails_only_when_lowered(int64_t patch_limit) {
    return target_.format->lowering != nullptr && why_not_run(target_).empty() && is_right_on_the_cpu(patch_limit);
  }

  bool is_right_on_the_cpu(int64_t patch_limit) {
    return probe([&] { return check_as_onnx(*replay(patch_limit), mismatch_.checker); }) == Probe::kGood;
  }

  // A graph that is half lowered cannot run. So this bisects over its nodes instead: it cuts the graph short, and holds
  // what is left, lowered, against the same as ONNX.
  std::optional<Rewrite> first_bad_lowering(Model& model) {
    const int64_t count = std::ssize(nodes_of(model.graph()));
    const Bisected nodes = bisect(0, count + 1, [&](int64_t kept) {
      announce(format("trying the first {} nodes of {}", kept, count));
      return probe([&] { return check_lowering_of_prefix(model, kept); });
    });
    if (!nodes.is_exact() || nodes.first_bad > count) return std::nullopt;

    const Node* node = nodes_of(model.graph())[nodes.first_bad - 1];
    std::optional<Rewrite> first;
    PipelineOptions options = mismatch_.pipeline;
    options.rewrite.observe = [&](const RewriteEvent& event) {
      if (!first && event.patch_number > 0 && &event.root == node) first = rewrite_of(event);
    };
    PipelineResult ignored;
    lower_for_file(model, mismatch_.executor, options, ignored);
    return first;
  }

  Verification check_lowering_of_prefix(const Model& model, int64_t count) const {
    const TemporaryFolder scratch(mismatch_.folder);
    const std::unique_ptr<Model> prefix = model.clone();
    cut_after(prefix->graph(), count);
    write_as_onnx(*prefix->clone(), scratch.file("reference.onnx"));
    Source reference(scratch.file("reference.onnx"));
    CompileOptions options = mismatch_.options;
    options.expect.clear();
    options.progress = nullptr;
    Checker checker(reference, options, target_);
    if (checker.reference().trials.empty()) fail("it does not run: {}", checker.reference().obstacle);
    return write_and_check(*prefix, checker);
  }

  // Too few rewrites may not reach the opset asked for, or may leave a node that the format lacks.
  Probe probe(const std::function<Verification()>& check) {
    try {
      return check().status == Verification::Status::kDiffers ? Probe::kBad : Probe::kGood;
    } catch (const Error& error) {
      throw_if_environmental(error);
      obstacle_ = error.what();
      return Probe::kUntestable;
    }
  }

  // Checks the model as the result itself was checked.
  Verification write_and_check(Model& model, Checker& checker) const {
    if (!why_not_run(target_).empty()) return check_as_onnx(model, checker);
    const TemporaryFolder scratch(mismatch_.folder);
    const std::string path = scratch.file(format("prefix{}", target_.format->ending));
    PipelineResult ignored;
    lower_for_file(model, mismatch_.executor, mismatch_.pipeline, ignored);
    write_model(model, target_, path, mismatch_.source.path(), mismatch_.options);
    return checker.check(path, !kernel_operators(model).empty());
  }

  Verification check_as_onnx(Model& model, Checker& checker) const {
    return checker.check_as_onnx(model, mismatch_.folder);
  }

  std::unique_ptr<Model> replay(int64_t patch_limit, std::function<void(const RewriteEvent&)> observe = nullptr) {
    std::unique_ptr<Model> model = mismatch_.source.model().clone();
    PipelineOptions options = mismatch_.pipeline;
    options.rewrite.patch_limit = patch_limit;
    options.rewrite.observe = std::move(observe);
    const int64_t patch_count = run_pipeline(*model, mismatch_.executor, options).patch_count;
    if (patch_limit == kAllPatches) mismatch_.patch_count = patch_count;
    return model;
  }

  Rewrite rewrite_number(int64_t patch) {
    Rewrite rewrite;
    replay(patch, [&](const RewriteEvent& event) {
      if (event.patch_number == patch && rewrite.rule.empty()) rewrite = rewrite_of(event);
    });
    return rewrite;
  }

  Mismatch mismatch_;
  const TargetDef& target_;
  // Why the latest untestable probe failed.
  std::string obstacle_;
};

}  // namespace

std::string diagnose(Mismatch mismatch) { return Diagnosis(std::move(mismatch)).text(); }

}  // namespace cleave

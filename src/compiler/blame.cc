#include "compiler/blame.h"

#include <algorithm>

#include "base/regex.h"
#include "base/strings.h"
#include "compiler/writers.h"
#include "runtime/environment.h"

namespace cleave {
namespace {

constexpr size_t kMostLayersNamed = 8;

struct Culprit {
  std::string rule;
  std::string description;
  std::string name;
};

bool lowers_precision(std::string_view rule) { return rule.starts_with("narrow-") || rule == "use-fp16"; }

std::string name_of(const Node& node) {
  return std::string(node.name().empty() ? node.output()->label() : node.name());
}

class Detective {
 public:
  explicit Detective(Inquiry inquiry) : inquiry_(std::move(inquiry)) {}

  std::string verdict() {
    const int64_t guilty = first_bad_patch(0);
    if (guilty == 0 && runnable_ending(inquiry_.options.target) == ".xml") {
      return inquiry_.options.precision == Precision::kFp16
                 ? "It differs without any rewrite too. Try without --precision fp16, or exempt layers with "
                   "--keep-fp32."
                 : "It differs without any rewrite too: the fault is in writing the IR, or in how OpenVINO runs it.\n"
                   "  OpenVINO holds 64-bit numbers in 32 bits, for one. If an input's values fit, say so with --input "
                   "'NAME{i32}'.";
    }
    if (guilty == 0) {
      return inquiry_.options.expect.empty()
                 ? "It differs without any rewrite too: the fault is in reading or writing it."
                 : "It differs without any rewrite too: check that --expect belongs to --data.";
    }
    const Culprit culprit = culprit_of(guilty);
    if (lowers_precision(culprit.rule)) return blame_layers(guilty, culprit);
    return format("The first faulty rewrite is {0}, at {1}.\n  Compile with --disable {0}, and please report this.",
                  culprit.rule, culprit.description);
  }

 private:
  // Exempts the layer at which the error becomes too large, and goes on from there until the whole model is right.
  std::string blame_layers(int64_t guilty, Culprit culprit) {
    const auto was_exempt = inquiry_.pipeline_options.keeps_fp32;
    std::vector<Culprit> layers;
    inquiry_.pipeline_options.keeps_fp32 = [&](const Node& node) {
      return std::ranges::count(layers, name_of(node), &Culprit::name) > 0 || (was_exempt && was_exempt(node));
    };
    bool is_enough = false;
    while (layers.size() < kMostLayersNamed && lowers_precision(culprit.rule)) {
      layers.push_back(culprit);
      is_enough = is_right(INT64_MAX);
      if (is_enough) break;
      guilty = first_bad_patch(guilty - 1);
      culprit = culprit_of(guilty);
    }
    const std::string patterns = join(layers, "|", [](const Culprit& layer) { return as_literal_pattern(layer.name); });
    return format("The lower precision costs too much in {}.\n  Compile with --keep-fp32 '^({})$'{}.",
                  join(layers, ", ", [](const Culprit& layer) { return layer.description; }), patterns,
                  is_enough ? "" : "; that is not yet enough, so more layers may be named then");
  }

  // The number of the first patch after which the model is wrong, from `earliest` on. 0 if it is wrong with none.
  int64_t first_bad_patch(int64_t earliest) {
    int64_t right = earliest - 1;
    int64_t wrong = inquiry_.patch_count;
    while (wrong - right > 1) {
      const int64_t middle = right + (wrong - right) / 2;
      if (const Progress& progress = inquiry_.options.progress)
        progress(format("looking for the cause: trying the first {} rewrites of {}", middle, inquiry_.patch_count), -1);
      (is_right(middle) ? right : wrong) = middle;
    }
    return wrong;
  }

  std::unique_ptr<Model> replay(int64_t patch_limit, std::function<void(const RewriteEvent&)> observe = nullptr) {
    std::unique_ptr<Model> model = inquiry_.source.fresh_model();
    PipelineOptions options = inquiry_.pipeline_options;
    options.rewrite.patch_limit = patch_limit;
    options.rewrite.observe = std::move(observe);
    const int64_t patch_count = inquiry_.replay(*model, options).patch_count;
    if (patch_limit == INT64_MAX) inquiry_.patch_count = patch_count;
    return model;
  }

  bool is_right(int64_t patch_limit) {
    const TemporaryFolder scratch(inquiry_.folder);
    try {
      const std::unique_ptr<Model> model = replay(patch_limit);
      const std::string path = scratch.file("prefix" + runnable_ending(inquiry_.options.target));
      write_model(*model, path, inquiry_.source.path(), inquiry_.options);
      const Verification verdict = inquiry_.checker.check(path, !kernel_operators(*model).empty());
      return verdict.status != Verification::Status::kDiffers;
    } catch (const Error& error) {
      throw_if_environmental(error);
      return true;  // So few rewrites cannot reach the opset asked for, which shows no fault.
    }
  }

  Culprit culprit_of(int64_t patch) {
    Culprit culprit;
    replay(patch, [&](const RewriteEvent& event) {
      if (event.patch_number == patch && culprit.rule.empty())
        culprit = {std::string(event.rule.name), event.root.describe(), name_of(event.root)};
    });
    return culprit;
  }

  Inquiry inquiry_;
};

}  // namespace

std::string blame(Inquiry inquiry) { return Detective(std::move(inquiry)).verdict(); }

}  // namespace cleave

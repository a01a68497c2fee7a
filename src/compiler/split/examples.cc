#include "compiler/split/examples.h"

#include <algorithm>

#include "compiler/repeatable.h"
#include "compiler/text_samples.h"
#include "compiler/ways.h"
#include "quantise/spill.h"

namespace cleave {
namespace {

Examples examples_of(Samples inputs, Source& source, const CompileOptions& options, const std::string& folder) {
  Examples examples{std::move(inputs)};
  Repeatable repeatable(source, /*keeps_kernels=*/false, folder);
  const RuntimeSession session = repeatable.open(unoptimised_session(source, {.threads = options.threads}));
  for (size_t index = 0; index < examples.inputs.count; ++index) {
    std::vector<Tensor*> large;
    for (std::vector<Tensor>& output :
         examples.expected.emplace_back(run_sample(session, examples.inputs.read(index)))) {
      for (Tensor& tensor : output) {
        if (!tensor.is_small()) large.push_back(&tensor);
      }
    }
    if (!large.empty()) spill(large, folder);
  }
  return examples;
}

}  // namespace

Examples given_examples(Source& source, const CompileOptions& options, const std::string& folder) {
  return examples_of(samples_for(source, options.data), source, options, folder);
}

Examples made_up_example(const Reference& reference, Source& source, const CompileOptions& options,
                         const std::string& folder) {
  const auto hardest = std::ranges::find_if(reference.trials, &Trial::has_large_scalars);
  const Trial& trial = hardest != reference.trials.end() ? *hardest : reference.trials.front();
  const Samples inputs{1, [&trial](size_t /*index*/) { return Sample{trial.description, trial.feed}; }};
  // The reference drew noise of its own.
  if (draws_noise(source.model().graph())) return examples_of(inputs, source, options, folder);
  return {inputs, {trial.expected}};
}

}  // namespace cleave

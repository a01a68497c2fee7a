#include "compiler/split/examples.h"

#include <algorithm>

#include "compiler/text_samples.h"
#include "compiler/ways.h"
#include "quantise/spill.h"

namespace cleave {

Examples given_examples(Source& source, const CompileOptions& options, const std::string& folder) {
  Examples examples{samples_for(source, options.data)};
  const RuntimeSession session = source.open(unoptimised_session(source, {.threads = options.threads}));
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

Examples made_up_example(const Reference& reference) {
  const auto hardest = std::ranges::find_if(reference.trials, &Trial::has_large_scalars);
  const Trial& trial = hardest != reference.trials.end() ? *hardest : reference.trials.front();
  return {{1, [&trial](size_t /*index*/) { return Sample{trial.description, trial.feed}; }}, {trial.expected}};
}

}  // namespace cleave

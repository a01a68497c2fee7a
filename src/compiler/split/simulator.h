// Measures plans on the HTP's simulator. The provider only ever runs in a child process, with a deadline.
#pragma once

#include "base/output.h"
#include "cleave/split.h"
#include "partition/search.h"
#include "verify/reference.h"

namespace cleave {

class Simulator final : public TestBench {
 public:
  // `trial` has the inputs to measure with, and the source's outputs for them in the graph's order.
  Simulator(const Workload& workload, const Trial& trial, const SplitOptions& options);

  Measurement measure(const Plan& plan, const Values& watched) override;
  std::string failure_of(const Segment& segment) override;
  int runs() const { return runs_; }

 private:
  // Throws Error with the rest of a sentence that begins "the htp".
  Feed run_on_htp(const std::string& path, const Segment& segment, const Feed& inputs);

  const Workload& workload_;
  const Trial& trial_;
  const SplitOptions& options_;
  int runs_ = 0;
  // By the hash of a segment's file and inputs. A change of plan seldom touches the first segments.
  std::map<uint64_t, Feed> known_results_;
};

// Compiles a segment's file into an EPContext model. Throws Error if the provider fails.
void write_context(const std::string& segment_path, const std::string& context_path, double work,
                   const SplitOptions& options);

}  // namespace cleave

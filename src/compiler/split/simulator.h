// Measures plans on the HTP's simulator. The provider only ever runs in a child process, with a deadline.
#pragma once

#include "base/output.h"
#include "cleave/split.h"
#include "compiler/split/examples.h"
#include "partition/search.h"

namespace cleave {

class Simulator final : public TestBench {
 public:
  Simulator(const Workload& workload, const Examples& examples, const SplitOptions& options);

  Measurement measure(const Plan& plan) override;
  Measurement watch(const Plan& plan, const Values& watched, size_t sample) override;
  std::string failure_of(const Segment& segment) override;
  int runs() const { return runs_; }

 private:
  class Batch;

  // Throws Error with the rest of a sentence that begins "the htp".
  std::vector<Feed> run_on_htp(const std::string& path, const Segment& segment, const std::vector<Feed>& samples);

  const Workload& workload_;
  const Examples& examples_;
  const SplitOptions& options_;
  int runs_ = 0;
  // By the hash of a segment's file and inputs. A change of plan seldom touches the first segments.
  std::map<uint64_t, std::vector<Feed>> known_results_;
};

// Signal over error. For integers, the error is the share that differ.
double db_of(const Tensor& expected, const Tensor& actual);

// Compiles a segment's file into an EPContext model. Throws Error if the provider fails.
void write_context(const std::string& segment_path, const std::string& context_path, double work,
                   const SplitOptions& options);

}  // namespace cleave

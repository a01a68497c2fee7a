// Proves a plan on a device, and mends it until the device compiles every segment and is accurate enough.
#pragma once

#include "partition/plan.h"

namespace cleave {

// What an exact result counts as.
inline constexpr double kExactDb = 200;

struct Measurement {
  // If set, the device failed on this segment for this reason, and nothing else is filled in.
  std::optional<size_t> failed_segment;
  std::string failure;
  // Signal over error of the model's worst output, and of each segment's, each on its worst sample.
  double db = kExactDb;
  std::vector<double> segment_db;
  // The sample on which the model's was measured.
  size_t worst_sample = 0;
  // Error power over signal power, for each of the values that were watched.
  std::unordered_map<const Value*, double> noise;
};

// The device, or a simulator of it. Its runs are slow.
class TestBench {
 public:
  virtual ~TestBench() = default;
  virtual Measurement measure(const Plan& plan) = 0;
  // Fills in only `noise`, and need not go further than these values.
  virtual Measurement watch(const Plan& plan, const Values& watched, size_t sample) = 0;
  // Why the device cannot take this segment by itself; empty if it can.
  virtual std::string failure_of(const Segment& segment) = 0;
};

// One plan that was measured.
struct TriedPlan {
  double share = 0;
  size_t segments = 0;
  double db = 0;
};

// A task that the device fails on, or at which error enters.
struct Suspect {
  int task;
  double added_noise;
  std::string reason;
};

struct SearchResult {
  // The first that was accurate enough, or else the last that was kept.
  Plan plan;
  Measurement measurement;
  std::vector<TriedPlan> tried;
  // The tasks that went to the CPU because the device failed on them.
  std::vector<Suspect> failed;
};

// Moves tasks from `device` to the CPU, but never more than half the work for accuracy's sake. Throws Error if the
// device fails on a task that must stay on it.
SearchResult search_plan(const Workload& workload, const Placements& placements, const PlanOptions& options,
                         const std::string& device, double min_db, TestBench& bench);

// For a plan that has been measured: the few tasks on the device that add the most error. Pinned ones are left out.
std::vector<Suspect> worst_suspects(const Workload& workload, const SearchResult& found, const std::string& device,
                                    TestBench& bench);

}  // namespace cleave

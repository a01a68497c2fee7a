// Turns a device for each task into segments.
#pragma once

#include <set>
#include <string>

#include "partition/stages.h"

namespace cleave {

inline constexpr std::string_view kHostDevice = "cpu";

struct Placement {
  std::string device;
  // Why it is not on the device that is preferred, or not in its narrowest number format; empty if it is.
  std::string reason;
  bool is_pinned = false;
};
// One for each task.
using Placements = std::vector<Placement>;

struct PlanOptions {
  // The most bytes of weights and activations that a segment holds at a time.
  uint64_t memory = UINT64_MAX;
  // Devices of one kind, such as two GPUs. They share, in stages, the work that is placed on the first.
  std::vector<std::string> peers;
  // Whether the CPU may take over segments that are not worth a hand-over.
  bool has_host = true;
  // Tasks that must begin a segment.
  std::set<int> cuts;
};

struct Segment {
  std::string device;
  bool once = false;
  TaskList tasks;
  // With the nodes that prepare its weights, in order.
  Nodes nodes;
  Values inputs;
  Values outputs;
  double work = 0;
  // Why it is on its device, and why it is apart from the one before. The weightiest first.
  std::vector<std::string> reasons;
};

struct Plan {
  // As given, but for the islands that moved.
  Placements placements;
  std::vector<Segment> segments;
};

Plan make_plan(const Workload& workload, Placements placements, const PlanOptions& options);

// Finds the nodes and boundary of any tasks that can run one after the other.
Segment segment_of(const Workload& workload, TaskList tasks);

// A model of the segment alone, whose inputs and outputs have their values' names.
std::unique_ptr<Model> extract(const Workload& workload, const Segment& segment);

// The share of all work that is placed on a device.
double share_on(const Workload& workload, const Placements& placements, std::string_view device);

}  // namespace cleave

// Orders tasks that have their devices into the fewest segments, and then for the fewest bytes between segments.
#pragma once

#include <cstdint>
#include <vector>

namespace cleave {

// A tensor. Its bytes count once if any reader lies in another segment than its producer.
struct Transfer {
  int producer = 0;
  std::vector<int> readers;
  int64_t bytes = 0;
};

// Tasks are numbered in a topological order, and devices from 0.
struct TaskGraph {
  std::vector<int> devices;
  std::vector<Transfer> transfers;
};

struct Schedule {
  // For each segment.
  std::vector<int> devices;
  // For each task: its segment, and the first and the last that it could be in.
  std::vector<int> segments;
  std::vector<int> earliest;
  std::vector<int> latest;
};

// The count is the least possible for two devices, and for small graphs. Each task is in its earliest segment.
Schedule fewest_segments(const TaskGraph& graph);
// The same count. The bytes are then at a local minimum: no set of tasks can lower them by moving to any one segment.
Schedule best_schedule(const TaskGraph& graph);

int64_t boundary_bytes(const TaskGraph& graph, const std::vector<int>& segments);

}  // namespace cleave

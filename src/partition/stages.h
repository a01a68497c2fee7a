// Cuts a run of tasks into stages whose weights and activations fit a limit.
#pragma once

#include "partition/workload.h"

namespace cleave {

using TaskList = std::vector<int>;

// Shared weights count once.
uint64_t weight_bytes(const Workload& workload, const TaskList& tasks);

// The most that are alive at a time while the tasks run in this order. A size that may vary counts as 1.
uint64_t activation_bytes(const Workload& workload, const TaskList& tasks);

// The fewest stages, but at least `fewest` where there are tasks enough. They are of about equal weight, and each cut
// falls where the least data crosses it. Throws Error if one task alone is over the limit.
std::vector<TaskList> cut_into_stages(const Workload& workload, const TaskList& tasks, uint64_t limit, size_t fewest);

}  // namespace cleave

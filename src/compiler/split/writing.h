// Writes a plan: its segments, the model whose nodes they cover, and the manifest.
#pragma once

#include "cleave/split.h"
#include "partition/manifest.h"
#include "partition/plan.h"

namespace cleave {

ManifestTensor manifest_tensor(const Type& type);

// Readies a segment's model for its device.
using LowerSegment = std::function<void(Model& model, const std::string& device)>;

// Writes all but the manifest itself, beside `manifest_path`.
Manifest write_segments(const Workload& workload, const Plan& plan, const std::string& manifest_path,
                        const SplitOptions& options, const LowerSegment& lower);

}  // namespace cleave

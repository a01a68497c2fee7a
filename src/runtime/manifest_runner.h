// Runs a split model's segments one after the other, each on its device.
#pragma once

#include "partition/manifest.h"
#include "runtime/session.h"

namespace cleave {

// Tensors are handed on without copies, and freed after their last reader. Throws Error for a file that is missing or
// has the wrong hash, and for a device that is missing and has no substitute in the options.
RuntimeSession open_manifest(const std::string& path, const SessionOptions& options);
// One of its ONNX segments alone.
RuntimeSession open_segment(const std::string& folder, const Manifest& manifest, const ManifestSegment& segment,
                            SessionOptions options);

}  // namespace cleave

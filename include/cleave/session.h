// Runs a model, or the manifest of a split one, on arrays.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "cleave/array.h"
#include "cleave/run.h"

namespace cleave {

using Arrays = std::map<std::string, Array>;

struct SegmentInfo {
  std::string file;
  std::string device;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // For the device "tensorflow": libraries of custom operators.
  std::vector<std::string> libraries;
  // It need only run again when its inputs change.
  bool once = false;
};

struct ManifestInfo {
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  // In an order in which they can run.
  std::vector<SegmentInfo> segments;
};

// For a program that runs the segments itself. Empty if the file is no manifest. It checks the hashes of TensorFlow's
// segments; a Session checks those of the others.
CLEAVE_API std::optional<ManifestInfo> inspect_manifest(const std::string& path);

class CLEAVE_API Session {
 public:
  // Loads the kernel library if the model has a use for it. `data` and `dims` of the options play no part.
  explicit Session(const std::string& model, const RunOptions& options = {});
  // One segment of a manifest, on its device.
  Session(const std::string& manifest, size_t segment, const RunOptions& options = {});

  const std::vector<TensorInfo>& inputs() const;
  const std::vector<TensorInfo>& outputs() const;

  // Copies nothing, unless an input must be converted to the model's type. Safe from several threads at once.
  // The results may outlive the session, whose memory they then hold.
  Arrays run(const Arrays& inputs) const;

 private:
  struct State;
  std::shared_ptr<const State> state_;
};

}  // namespace cleave

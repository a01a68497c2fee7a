// The JSON file that ties a split model's segments together. docs/split.md describes its keys, which are an interface.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace cleave {

inline constexpr int kManifestVersion = 1;

struct HashedFile {
  // Relative to the manifest's folder.
  std::string file;
  // Empty if the manifest has none.
  std::string hash;
};

struct ManifestSegment {
  HashedFile model;
  // "cpu", "htp", "cuda:0" or any other name.
  std::string device;
  // An inclusive range in the node order of the manifest's source.
  int64_t first_node = 0;
  int64_t last_node = 0;
  std::vector<std::string> inputs;
  std::vector<std::string> outputs;
  // It need only run again when its inputs change.
  bool once = false;
  std::vector<std::string> reasons;
  // For the device "tensorflow": the libraries of custom operators to load first.
  std::vector<std::string> libraries;
  // The model's external weights.
  std::optional<HashedFile> data;
  // The same segment, compiled for the HTP.
  std::optional<HashedFile> context;
};

struct ManifestTensor {
  // "f32", "i64" and so on.
  std::string type;
  // Each size is a number or a name. Empty for an unknown rank.
  std::optional<std::vector<std::string>> shape;
};

// A node that has a wider number format than the precision's own.
struct WidenedNode {
  std::string node;
  std::string format;
  std::string reason;
};

// What the HTP segments were made for.
struct ManifestTarget {
  std::string soc;
  int soc_model = 0;
  int htp_arch = 0;
  // 0 for the chip's own.
  int vtcm_mb = 0;
  double min_db = 0;
  // What the simulator measured. Empty if the split is unproved.
  std::optional<double> db;
  // These two are for people, so they are written and not read. They are empty unless cleave quantised the model.
  std::string precision;
  std::vector<WidenedNode> widened;
};

struct Manifest {
  std::string source;
  std::vector<std::string> graph_inputs;
  std::vector<std::string> graph_outputs;
  // In an order in which they can run.
  std::vector<ManifestSegment> segments;
  // The graph's inputs, and the segments' outputs.
  std::map<std::string, ManifestTensor> tensors;
  std::optional<ManifestTarget> target;
};

// Throws Error if it is malformed, or if a segment reads a tensor that nothing gives before it.
Manifest read_manifest(const std::string& path);
void write_manifest(const Manifest& manifest, const std::string& path);

// With the hash of that file in `folder`.
HashedFile hashed_file(const std::string& folder, const std::string& file);
// The file's path. Throws Error if it is missing, or has a hash that does not match.
std::string checked_path(const std::string& folder, const HashedFile& file);

}  // namespace cleave

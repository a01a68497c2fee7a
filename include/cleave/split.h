// Splits a model between devices: segments, and a manifest that `run`, `bench`, `compare` and Session take.
#pragma once

#include "cleave/compile.h"

namespace cleave {

// The command line's `min_db` for Precision::kW8A16. One layer with 8-bit weights has little more than 45 dB.
inline constexpr double kUsualDbOfW8A16 = 35;

struct SplitOptions {
  // Its `output` is the manifest, by default NAME.split.json beside the model. Its target plays no part, nor does any
  // precision but Precision::kW8A16, which quantises the HTP's segments.
  CompileOptions compile;
  // In order of preference: "htp", "cpu", "cuda", "cuda:N", "webgpu", or the name of one of `providers`.
  std::vector<std::string> devices{"htp", "cpu"};
  // ONNX Runtime provider plugins by name, each as "LIBRARY,option=value,...".
  std::map<std::string, std::string> providers;
  // "REGEX=DEVICE", on source node names and module paths. The last that matches wins.
  std::vector<std::string> places;
  // Inputs that seldom change. Work that depends only on them goes into segments that run once.
  std::vector<std::string> constants;
  // The most bytes of weights and activations that one segment holds at a time; 0 for no limit.
  uint64_t memory = 0;

  // For the HTP.
  std::string soc = "SM8750";
  // 0 for the chip's own.
  int vtcm_mb = 0;
  // Signal over error that every output must reach on the simulator, on each sample.
  double min_db = 45;
  // Also writes each HTP segment precompiled, as an EPContext model.
  bool contexts = false;
  // Seconds that compiling or simulating one segment may take; 0 to go by its size.
  double deadline = 0;
};

struct SegmentReport {
  std::string file;
  std::string device;
  bool once = false;
  int64_t nodes = 0;
  double flops_share = 0;
  uint64_t weight_bytes = 0;
  // Of its outputs.
  uint64_t boundary_bytes = 0;
  // Of its worst output, with the error of the segments before it. Empty unless it was simulated.
  std::optional<double> db;
  std::vector<std::string> reasons;
  // The most that are alive at a time while it runs.
  uint64_t activation_bytes = 0;
};

struct NodePlacement {
  std::string node;
  int64_t segment = 0;
  std::string device;
  std::string reason;
};

struct SplitReport {
  std::string output;
  std::vector<SegmentReport> segments;
  // Of the model's worst output on the simulator. Empty if there was no HTP segment, or the split is unproved.
  std::optional<double> db;
  int simulator_runs = 0;
  // Of the written segments, all run on the CPU, against the source. With Precision::kW8A16, of the graph before it
  // was quantised.
  Verification verification;
  // The nodes that `explain` asked about.
  std::vector<NodePlacement> placements;
  std::vector<std::string> warnings;
  double seconds = 0;
  // With Precision::kW8A16. Its `error` is that of the written segments on the CPU.
  Quantisation quantisation;
};

// Writes all of the files or none. Throws MismatchError, with the plans that it tried, if `min_db` cannot be reached
// with at least half the work on the HTP.
CLEAVE_API SplitReport split(const std::string& model, const SplitOptions& options = {});

}  // namespace cleave

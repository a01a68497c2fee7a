// Runs, compares and times models, compiled or not.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cleave/compile.h"
#include "cleave/inspect.h"

namespace cleave {

struct RunOptions {
  SourceOptions source;
  // "cpu", "cuda", "cuda:N", "webgpu", "htp" or one of `providers`. `compare` runs its reference on the CPU all the
  // same.
  std::string device = "cpu";
  // For a manifest: devices to run on in place of those that it names.
  std::map<std::string, std::string> substitutes;
  // ONNX Runtime provider plugins by device name, each as "LIBRARY,option=value,...".
  std::map<std::string, std::string> providers;
  // An .npz file of inputs. Without it, `compare` and `bench` make some up.
  std::string data;
  // Sizes for the named dimensions of made-up inputs.
  std::map<std::string, int64_t> dims;
  // 0 for one on each core.
  int threads = 0;
  // False runs `ai.cleave` operators by their function bodies, as a stock ONNX Runtime does.
  bool kernels = true;
  Progress progress;
};

// Writes the outputs to an .npz file, unless `output` is empty, and describes them.
CLEAVE_API std::vector<TensorInfo> run(const std::string& model, const std::string& output, const RunOptions& options);

// `reference` runs unoptimised. Without a tolerance, it follows the precision and the reference's own sensitivity.
CLEAVE_API Verification compare(const std::string& reference, const std::string& candidate,
                                const RunOptions& options = {}, std::optional<double> tolerance = std::nullopt);

struct BenchOptions {
  RunOptions run;
  // Each model is timed for at least this long, and at least three times, after one run to warm up.
  double seconds = 2;
  // Adds a profiled session, for the time of each operator.
  bool profile = true;
};

struct Timing {
  std::string model;
  double load_seconds = 0;
  int runs = 0;
  double median_ms = 0;
  double min_ms = 0;
  double p90_ms = 0;
  // The process's peak resident size while this model was loaded and run, mapped weights included. 0 if unknown.
  uint64_t peak_bytes = 0;
  // The first model's median over this one's.
  double speedup = 1;
  // Slowest first.
  std::vector<OperatorTime> operators;
  // For a decoder that is given neither data nor sizes, and otherwise 0. The times above are then those of one token.
  double prompt_tokens_per_second = 0;
  double generated_tokens_per_second = 0;
};

struct BenchReport {
  std::vector<TensorInfo> inputs;
  std::vector<Timing> models;
  // Whether float32 products could run in TF32, as they do by default on CUDA.
  bool tf32 = false;
};

// One after the other, on the same inputs, each with ONNX Runtime's own optimiser on.
CLEAVE_API BenchReport bench(const std::vector<std::string>& models, const BenchOptions& options = {});

}  // namespace cleave

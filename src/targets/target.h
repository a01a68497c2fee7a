// All that the compiler knows of a target. Each folder here defines one, and registry.cc lists them.
#pragma once

#include "formats/common/read_result.h"
#include "formats/onnx/onnx.h"
#include "runtime/session.h"
#include "targets/stage.h"

namespace cleave {

// One precision of one target.
struct PrecisionDef {
  Precision id;
  // For --precision, and for the result's metadata.
  std::string_view name;
  std::string_view summary;
  // The whole pipeline, from the edited source to the graph that is written.
  Stages (*stages)(const StageContext& context);
  // Its stages run the model on samples: the user's data, or else made-up inputs, which leave the verdict inconclusive.
  bool calibrates = false;
  // The layers that it applies to. If this is given, a model in which it changes none gets a warning.
  std::string_view scope;
  // For a precision that loses more than rounding: a last stage, which keeps to --max-error on the user's data.
  // `stages` then leave a float32 graph, which is verified before it.
  Stage (*quantisation)(const StageContext& context) = nullptr;
  double default_max_error = 0;
  bool needs_data = false;
  // What transformers.js calls it, as in model_fp16.onnx. If it is empty, a result there keeps its source's name.
  std::string_view javascript_dtype;
  // Its results are QuantizeLinear and DequantizeLinear around standard operators, for another device. The CPU runs
  // them in one way only: without the optimiser, which would round some 16-bit activations to 8 bits.
  bool is_qdq = false;
};

// A result records any precision but fp32 in its metadata. The name is empty for a model that has none.
std::string recorded_precision(const Model& model);
void record_precision(Model& model, const PrecisionDef& precision);
// The same for the --max-error that a result was held to.
std::optional<double> recorded_max_error(const Model& model);
void record_max_error(Model& model, double max_error);

// Says in an ONNX result's metadata what made it, and what it needs. It replaces what an earlier compile has said.
struct Provenance {
  std::string_view target;
  bool uses_kernels;
  bool requires_kernels;
};
void record_provenance(Model& model, const Provenance& provenance);
bool requires_kernels(const Model& model);

struct WriteRequest {
  std::string path;
  // The path of the model that was compiled.
  std::string source;
  const CompileOptions& options;
  // The nodes that --keep-fp32 names. It may be null.
  std::function<bool(const Node&)> keeps_fp32;
  // Told the share of the weights that has been written. It may be null.
  std::function<void(double)> progress;
  onnx_format::DataFileLayout data_file;
};

struct FileFormat {
  std::string_view name;
  std::string_view ending;
  // Turns ONNX's operators into the format's own, by forced rules, after all other stages. Null for ONNX itself.
  Stage (*lowering)(const StageContext& context) = nullptr;
  void (*write)(Model& model, const WriteRequest& request);
  // Reads enough of a written file to count its operators.
  ReadResult (*read_back)(const std::string& path);
};

// How a result is verified. The defaults suit a file that ONNX Runtime runs on the CPU.
struct Checking {
  // Opens the result on a runtime or a device of its own.
  RuntimeSession (*open)(const std::string& path, const SessionOptions& options) = nullptr;
  // Why `open` cannot be used on this machine; empty if it can. The graph is then checked as ONNX, on the CPU.
  std::string (*why_not_run)() = nullptr;
  // The CPU lacks some of the result's operators, so they are spelled out for the check.
  bool is_simulated = false;
  // The runtime may not hold 64-bit integers, so the inputs include large ones.
  bool tries_wide_integers = false;
  // The result computes MatMulNBits in floats, so the source must too.
  bool has_exact_blocked_products = false;
  // A check that needs no run, which may ruin the model. Throws InternalError.
  void (*validate)(Model& model) = nullptr;
  // Added to a verdict of "verified": what the check could not show.
  std::string_view caveat;
  // For a result that differs only once it has left ONNX: what the user can try.
  std::string_view advice;
};

// Why the device cannot take a node; empty if it can. It may remember what it has learnt of the graph.
using ObstacleFinder = std::function<std::string(const Node&)>;

// How `split` treats the target's device. The defaults suit one that runs any standard operator.
struct Splitting {
  // Makes a finder for one graph. A node with an obstacle goes to the next device.
  ObstacleFinder (*obstacles)() = nullptr;
  // The whole model goes through this target's stages, in place of those of `onnx`, before it is cut. The other
  // devices' segments then stay standard ONNX.
  bool shapes_the_whole_model = false;
  // The device gets some standard operators wrong. So its segments go through this target's stages whatever has shaped
  // the whole model, and the user hears their warnings.
  bool needs_its_stages = false;
  // Where such a device is the preferred one, all that are listed share the work.
  bool shares_work = false;
};

struct TargetDef {
  Target id;
  // For --target.
  std::string_view name;
  std::string_view summary;
  // The first is fp32.
  std::vector<PrecisionDef> precisions;
  // Without --opset, a model's own opset is brought into this range, unless a node cannot be converted.
  int oldest_opset = 0;
  int newest_opset = INT32_MAX;
  // `split` lowers the segments of such devices for this target.
  std::optional<Device::Kind> device;
  Splitting splitting;
  // What onnxruntime-genai calls the provider that runs its results. If it is empty, a folder's config asks for none.
  std::string_view genai_provider;
  const FileFormat* format;
  Checking checking;

  // Null if the target does not take it.
  const PrecisionDef* find(Precision precision) const;
};

// Why the target's files cannot be run on this machine; empty if they can.
std::string why_not_run(const TargetDef& target);

}  // namespace cleave

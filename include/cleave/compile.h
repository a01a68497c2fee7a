// Compiles a model: reads, optimises, verifies and writes it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cleave/error.h"
#include "cleave/progress.h"
#include "cleave/source.h"

namespace cleave {

enum class Target : uint8_t {
  // Fused operators that our kernel library runs. Any ONNX Runtime runs the file without it too, more slowly.
  kCpu,
  // Standard operators only.
  kOnnx,
  // ONNX Runtime's fused operators for NVIDIA GPUs.
  kCuda,
  // Standard operators in the forms that Qualcomm's NPU computes correctly, at fixed shapes.
  kHtp,
  // OpenVINO IR. An output that ends in .xml implies it.
  kOpenVino,
  // What ONNX Runtime's WebGPU provider computes rightly and keeps on the GPU.
  kWebGpu,
};

enum class Precision : uint8_t {
  // Changes only rounding.
  kFp32,
  // For `cpu`: products of 16-bit integers.
  kFast,
  // Half precision wherever the measured ranges allow it.
  kFp16,
  // For `cpu`: 8-bit weights and activations, as far as `max_error` allows. It needs `data`.
  kInt8,
  // For `cpu`: 4-bit weights and 8-bit activations. With `data` it rounds better, and keeps to `max_error`.
  kInt4,
  // For `htp` and `split`: 8-bit weights and 16-bit activations, as QDQ. It needs `data`.
  kW8A16,
};

// Where an ONNX result's weights go.
enum class WeightPlace : uint8_t {
  // Beside the file if the kernels read them or they are too large for it, and otherwise inside.
  kAutomatic,
  // The model then loads from bytes. It must be under 2 GB.
  kInside,
  kBeside,
};

// Changes to the model's interface, made before anything is optimised. The strings are as on the command line.
struct Edits {
  // "x[1,3,?,?]{f32}" sets a shape or type, "train->false" freezes a value, and an inner tensor's name cuts there.
  std::vector<std::string> inputs;
  // The tensors at which the graph is to end.
  std::vector<std::string> outputs;
  // Sizes for named dimensions.
  std::map<std::string, int64_t> dims;
  // The size of every input's batch axis: the n of its layout, or else the first.
  std::optional<int64_t> batch;
  // The model is to compute (input - mean) / scale itself, after reversing the channels if asked.
  std::vector<std::string> mean;
  std::vector<std::string> scale;
  bool reverse_channels = false;
  // "x(nhwc)" says which axis is which, and "x(nhwc->nchw)" also makes the model take or give the second layout.
  std::vector<std::string> layouts;
  // Every float32 input and output becomes float16.
  bool fp16_io = false;
  // A language model's output "logits" has only the last token's.
  bool last_logits = false;
  // Makes the caches of a decoder with GroupQueryAttention float16.
  bool fp16_cache = false;

  bool operator==(const Edits&) const = default;
};

struct CompileOptions {
  // Empty for NAME.cleave.onnx beside the model. It may be the model itself.
  std::string output;
  Target target = Target::kCpu;
  Precision precision = Precision::kFp32;
  // Regular expressions: nodes whose names match keep their precision.
  std::vector<std::string> keep_fp32;
  std::optional<int> opset;
  SourceOptions source;
  Edits edits;
  // Recorded in the result: in rt_info, or as ONNX metadata.
  std::map<std::string, std::string> notes;
  // For an MXNet source: where to write all its weights as one .params file.
  std::string save_params;

  bool verify = true;
  // An inconclusive check writes nothing, and throws InconclusiveError.
  bool strict = false;
  // Real inputs to verify and calibrate with: an .npz file or a picture, or a folder of them. For one such file,
  // `expect` may name an .npz file of the outputs that it must give.
  std::string data;
  std::string expect;
  // 0 for one on each core.
  int threads = 0;

  // Rule names.
  std::vector<std::string> disable;
  // Regular expressions: nodes whose names match are left alone.
  std::vector<std::string> keep;
  // Rule or node names to report on.
  std::vector<std::string> explain;
  // Stages after which the graph is printed into the report: read, edit, canonicalise, fuse, lower, quantise.
  std::vector<std::string> print_after;
  // Where to write a web page about the compile. Both models are timed for it.
  std::string report;

  Progress progress;

  // For Precision::kInt8, kInt4 and kW8A16: the error that is allowed on `data`. The default is 0.02, and 0.1 for
  // kInt4.
  std::optional<double> max_error;

  WeightPlace weights = WeightPlace::kAutomatic;
  // Puts the kernel library into the result's folder.
  bool copy_kernels = false;
  // Leaves out the bodies of the `ai.cleave` operators, so that the result does not load without the kernel library.
  bool require_kernels = false;
  // For a folder, regular expressions: the .onnx files whose paths match are compiled, and the others copied. By
  // default all are, except variants such as model_fp16.onnx beside a model.onnx.
  std::vector<std::string> parts;
};

struct OutputError {
  std::string name;
  // L2 distance over the reference's L2 norm, and largest distance over its largest magnitude. The worst of the input
  // sets on which the verdict rests.
  double relative_l2 = 0;
  double relative_max = 0;
  double tolerance = 0;
  // Set where the outputs are unequal at any tolerance: in shape, in an integer, or in a NaN.
  std::string fault;
  // For a quantised decoder's logits: the mean KL divergence of the predictions, which is then what `tolerance` limits.
  double divergence = 0;
};

struct Verification {
  // From kVerified on, each is worse than the one before.
  enum class Status : uint8_t {
    kSkipped,
    kVerified,
    // The result agrees with cleave's own plain translation of the source, which nothing has checked.
    kTranslationUnchecked,
    kInconclusive,
    kDiffers,
  };

  struct InputSet {
    std::string description;
    // Whether it is the user's data.
    bool given = false;
    Status status = Status::kSkipped;
    std::string reason;
  };

  Status status = Status::kSkipped;
  // Why it is inconclusive, where the outputs differ, or what a verified result leaves unchecked.
  std::string reason;
  // The number of input sets that both models ran.
  int runs = 0;
  std::vector<OutputError> outputs;
  // The verdict on each, the user's data first.
  std::vector<InputSet> input_sets;
};

// The check showed nothing either way, and the result was not to be written without it. Status 4.
class CLEAVE_API InconclusiveError : public Error {
 public:
  using Error::Error;
};

struct ModelSize {
  // Nodes by operator, those in subgraphs included and Constants not.
  std::map<std::string, int64_t> operators;
  // With the data files.
  uint64_t file_bytes = 0;
  int opset = 0;
};

struct Explanation {
  std::string rule;
  std::string node;
  // Why the rule did not fire there; empty if it did.
  std::string reason;
};

struct KeptInFp32 {
  std::string node;
  std::string reason;
};

struct LayerPrecision {
  std::string node;
  // 4, 8, 16 or 32.
  int bits = 32;
  // Why it is not narrower; empty if it has the fewest bits that were asked for.
  std::string reason;
  // How far the outputs move if it alone is narrow. It is 0 if that was not measured.
  double sensitivity = 0;
  // With Precision::kW8A16: "w8a16", "w16a16", "fp16" or "fp32". Otherwise it is empty.
  std::string format;
};

// One mix of precisions whose error was measured.
struct TradeOff {
  // How many layers are narrow.
  int64_t layers = 0;
  // Of the estimated time that all of them would save, from 0 to 1.
  double share_of_gain = 0;
  double error = 0;
};

// What Precision::kInt8, kInt4 or kW8A16 chose, and what was measured of it. With another precision `max_error` is 0.
struct Quantisation {
  double max_error = 0;
  // Those of a narrow layer: 8 or 4.
  int bits = 0;
  // Whether errors are the KL divergence of a decoder's predictions. Otherwise they are relative L2 distances.
  bool is_divergence = false;
  // The worst output's: on the samples that did not calibrate or on those that did, whichever is larger.
  double error = 0;
  int64_t calibrating_samples = 0;
  int64_t held_out_samples = 0;
  std::vector<LayerPrecision> layers;
  std::vector<TradeOff> trade_off;

  // From verification: the error of the graph before it was quantised.
  double float_error = 0;
  // From verification: how many layers' kernels were held against their bodies, and their largest relative error.
  int64_t exact_layers = 0;
  double exactness_error = 0;
};

struct OperatorTime {
  std::string name;
  int64_t count = 0;
  // For one run of the model.
  double milliseconds = 0;
};

struct CompileReport {
  std::string output;
  ModelSize before;
  ModelSize after;
  // How often each rule fired.
  std::map<std::string, int64_t> rewrites;
  // The rules named fuse-NAME, as NAME, without the fusions that the target had to spell out again.
  std::map<std::string, int64_t> fusions;
  // The `ai.cleave` operators in the result, which the kernel library speeds up.
  std::map<std::string, int64_t> fused;
  // With Precision::kFp16, the nodes that stay as they were.
  std::vector<KeptInFp32> kept_fp32;
  Verification verification;
  std::vector<Explanation> explanations;
  // With `report` only: the fusions that matched and declined, and each operator's time in the source and the result.
  std::vector<Explanation> near_misses;
  std::vector<OperatorTime> times_before;
  std::vector<OperatorTime> times_after;
  // Stage and graph text, for `print_after`.
  std::vector<std::pair<std::string, std::string>> graphs;
  std::vector<std::string> warnings;
  double seconds = 0;
  Quantisation quantisation;
  // Whether its folder has the kernel library, and a config that loads it.
  bool brings_kernels = false;
  // For the target `cpu`, from 0 to 1: an estimate of the share of a run that the runtime's own operators take.
  // Otherwise it is -1.
  double runtime_share = -1;
  // Whether it loads only with the kernel library.
  bool requires_kernels = false;
  // Where the kernel library was copied to; empty if it was not.
  std::string kernels_copy;
};

// Writes all of the output or none of it. Throws MismatchError if the result gives other answers than the source, and
// InconclusiveError if that is unknown and the result would replace the source.
CLEAVE_API CompileReport compile(const std::string& model, const CompileOptions& options = {});

// Whether it is a model's folder as a library such as Optimum, diffusers or onnxruntime-genai opens it, or names one on
// the Hugging Face Hub as hf:OWNER/NAME.
CLEAVE_API bool is_pipeline(const std::string& path);
// Compiles the .onnx files of one into the new folder `options.output`, and copies the other files. If there are
// several, `data` and `expect` are folders with files such as unet.npz, or folders of samples such as unet/. For
// onnxruntime-genai they are the decoder's, and the kernel library is copied in.
CLEAVE_API std::vector<CompileReport> compile_pipeline(const std::string& folder, const CompileOptions& options = {});

// Writes a compiled model and its weights under another name, all or nothing. It changes no operator.
CLEAVE_API void copy_model(const std::string& model, const std::string& destination);

// Every file that reading the model opens, its own first.
CLEAVE_API std::vector<std::string> files_of(const std::string& model, const SourceOptions& options = {});

struct RuleInfo {
  std::string name;
  std::string summary;
};

// Every rule, in the order in which they are tried.
CLEAVE_API std::vector<RuleInfo> rules();

}  // namespace cleave

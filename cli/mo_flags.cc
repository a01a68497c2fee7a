#include "mo_flags.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <cstdint>
#include <optional>

#include "cleave/error.h"

namespace cleave::cli {
namespace {

enum class Takes : uint8_t { kValue, kSwitch };
enum class Fate : uint8_t { kMapped, kNoted, kRefused, kPassedOn };

struct Flag {
  std::string_view name;
  Takes takes;
  Fate fate;
  std::string_view text;
};

constexpr Takes kValue = Takes::kValue;
constexpr Takes kSwitch = Takes::kSwitch;
constexpr Fate kMapped = Fate::kMapped;
constexpr Fate kNoted = Fate::kNoted;
constexpr Fate kRefused = Fate::kRefused;
constexpr Fate kPassedOn = Fate::kPassedOn;

constexpr auto kFlags = std::to_array<Flag>({
    {"input_model", kValue, kMapped, "the model: ONNX, .pt2, a TensorFlow graph, or MXNet's .params"},
    {"saved_model_dir", kValue, kMapped, "the model, as a SavedModel"},
    {"saved_model_tags", kValue, kMapped, "--tags"},
    {"input_meta_graph", kValue, kMapped, "the model, as a MetaGraph"},
    {"input_checkpoint", kValue, kMapped, "--checkpoint"},
    {"input_symbol", kValue, kMapped, "the model, as MXNet's graph"},
    {"nd_prefix_name", kValue, kMapped, "--params PREFIX_args.nd --params PREFIX_auxs.nd"},
    {"pretrained_model_name", kValue, kMapped, "--params, before those"},
    {"save_params_from_nd", kSwitch, kMapped, "--save-params NAME-0000.params"},
    {"framework", kValue, kMapped, "only checked: the format is found from the file's contents"},
    {"output_dir", kValue, kMapped, "the folder of -o; default ."},
    {"model_name", kValue, kMapped, "the name in -o; by default the model's"},
    {"input", kValue, kMapped, "--input"},
    {"input_shape", kValue, kMapped, "the shapes in --input"},
    {"freeze_placeholder_with_value", kValue, kMapped, "--input"},
    {"output", kValue, kMapped, "--output"},
    {"batch", kValue, kMapped, "--batch"},
    {"mean_values", kValue, kMapped, "--mean"},
    {"scale_values", kValue, kMapped, "--scale"},
    {"scale", kValue, kMapped, "--scale for every float input"},
    {"reverse_input_channels", kSwitch, kMapped, "--reverse-channels"},
    {"move_to_preprocess", kSwitch, kMapped, "--note mean_values=..., in place of --mean"},
    {"layout", kValue, kMapped, "--layout"},
    {"source_layout", kValue, kMapped, "--layout"},
    {"target_layout", kValue, kMapped, "the second half of --layout"},
    {"data_type", kValue, kMapped, "--precision fp16 for FP16 and half"},
    {"compress_to_fp16", kSwitch, kMapped, "--precision fp16; off by default"},
    {"disable_fusing", kSwitch, kMapped, "--disable for the rules that fold scales and shifts"},
    {"finegrain_fusing", kValue, kMapped, "--keep"},
    {"disable_gfusing", kSwitch, kMapped, "--disable fuse-grouped-convolution"},
    {"disable_resnet_optimization", kSwitch, kMapped, "--disable move-stride-upstream"},
    {"silent", kSwitch, kMapped, "--quiet"},
    {"log_level", kValue, kMapped, "--print-after lower for DEBUG"},
    {"transformations_config", kValue, kMapped, "--collapse"},
    {"tensorflow_use_custom_operations_config", kValue, kMapped, "--collapse"},
    {"tensorflow_custom_operations_config_update", kValue, kMapped,
     "fills in that file's inputs and outputs, and converts nothing"},
    {"offload_unsupported_operations_to_tf", kSwitch, kMapped,
     "writes a manifest, in which TensorFlow runs those nodes"},
    {"tensorflow_operation_patterns", kValue, kMapped, "the same for these operators"},
    {"tensorflow_subgraph_patterns", kValue, kMapped, "the same for these nodes"},
    {"tensorflow_custom_layer_libraries", kValue, kMapped, "noted in that manifest"},
    {"tensorboard_logdir", kValue, kMapped, "also writes the source graph there"},

    {"input_model_is_text", kSwitch, kNoted, "is not needed: the format is found from the file's contents"},
    {"legacy_mxnet_model", kSwitch, kNoted, "is not needed: the files of every MXNet release are read"},
    {"enable_concat_optimization", kSwitch, kNoted, "is not needed: the rule reuse-earlier-concat is always on"},
    {"disable_nhwc_to_nchw", kSwitch, kNoted,
     "is not needed: inputs and outputs keep their layout unless --layout changes it"},
    {"keep_shape_ops", kSwitch, kNoted,
     "has no effect: shapes are computed at run time just where a size is ? in --input_shape"},
    {"static_shape", kSwitch, kNoted,
     "has no effect: shapes are folded just where the sizes in --input_shape are fixed"},
    {"generate_deprecated_IR_V2", kSwitch, kNoted,
     "has no effect: OpenVINO no longer loads that version, so this is IR 11"},
    {"generate_deprecated_IR_V7", kSwitch, kNoted,
     "has no effect: OpenVINO no longer loads that version, so this is IR 11"},
    {"generate_experimental_IR_V10", kSwitch, kNoted, "has no effect: this is IR 11, which followed it"},
    {"keep_quantize_ops_in_IR", kSwitch, kNoted, "is not needed: FakeQuantize is always kept"},
    {"disable_weights_compression", kSwitch, kNoted, "is not needed: weights before a FakeQuantize stay floats"},
    {"blobs_as_inputs", kSwitch, kNoted, "is not needed: in IR 11 weights are always inputs of their layers"},
    {"extensions", kValue, kNoted,
     "has no effect: cleave runs no Python extensions. Give an operator a meaning with --define"},
    {"enable_ssd_gluoncv", kSwitch, kNoted, "is not needed: GluonCV's operators are translated as they are"},
    {"use_legacy_frontend", kSwitch, kNoted, "has no effect: cleave has one reader for each format"},
    {"use_new_frontend", kSwitch, kNoted, "has no effect: cleave has one reader for each format"},
    {"progress", kSwitch, kNoted, "is not needed: progress is shown on a terminal"},
    {"stream_output", kSwitch, kNoted, "is not needed: progress is shown on a terminal"},

    {"tensorflow_object_detection_api_pipeline_config", kValue, kRefused,
     "feeds Model Optimizer's built-in rewrites, which cleave does not have; leave it out to translate the graph as it "
     "is"},
    {"transform", kValue, kRefused, "names OpenVINO's own transformations; apply them to the IR with OpenVINO"},
    {"input_proto", kValue, kRefused, "is for Caffe, which cleave does not read"},
    {"mean_file", kValue, kRefused, "is for Caffe, which cleave does not read"},

    {"define", kValue, kPassedOn, "as for compile"},
    {"signature", kValue, kPassedOn, "as for compile"},
    {"data", kValue, kPassedOn, "as for compile"},
    {"expect", kValue, kPassedOn, "as for compile"},
    {"threads", kValue, kPassedOn, "as for compile"},
    {"no-verify", kSwitch, kPassedOn, "as for compile"},
    {"strict", kSwitch, kPassedOn, "as for compile"},
    {"json", kSwitch, kPassedOn, "as for compile"},
    {"quiet", kSwitch, kPassedOn, "as for compile"},
});

std::optional<bool> as_truth(std::string word) {
  std::ranges::transform(word, word.begin(), [](unsigned char letter) { return std::tolower(letter); });
  if (word == "true" || word == "1" || word == "yes") return true;
  if (word == "false" || word == "0" || word == "no") return false;
  return std::nullopt;
}

const Flag& flag_named(const std::string& word) {
  static const std::map<std::string, std::string> kShortNames{{"-m", "input_model"}, {"-w", "input_model"},
                                                              {"-n", "model_name"},  {"-o", "output_dir"},
                                                              {"-s", "scale"},       {"-b", "batch"}};
  const std::string name = word.starts_with("--")       ? word.substr(2)
                           : kShortNames.contains(word) ? kShortNames.at(word)
                                                        : "";
  const auto* found = std::ranges::find(kFlags, name, &Flag::name);
  if (found == kFlags.end()) throw UsageError("cleave mo has no flag " + word);
  return *found;
}

}  // namespace

MoFlags::MoFlags(const Words& words) {
  for (size_t i = 0; i < words.size(); ++i) {
    // A lone word is the model, as for ovc.
    const std::string word = words[i].starts_with('-') ? words[i] : "--input_model=" + words[i];
    const size_t equals = word.find('=');
    const Flag& flag = flag_named(word.substr(0, equals));
    const std::string name(flag.name);
    std::string value = "True";
    if (equals != std::string::npos) {
      value = word.substr(equals + 1);
    } else if (i + 1 < words.size() &&
               (flag.takes == kValue ? !words[i + 1].starts_with("--") : as_truth(words[i + 1]).has_value())) {
      value = words[++i];
    } else if (flag.takes == kValue) {
      throw UsageError("--" + name + " needs a value");
    }
    if (flag.takes == kSwitch && !as_truth(value)) throw UsageError("--" + name + " takes True or False, not " + value);
    if (flag.fate == kRefused) throw Error("--" + name + " " + std::string(flag.text));
    if (flag.fate == kNoted) notes_.push_back("--" + name + " " + std::string(flag.text));
    if (flag.fate == kPassedOn) {
      if (flag.takes == kValue || *as_truth(value)) compile_words_.push_back("--" + name);
      if (flag.takes == kValue) compile_words_.push_back(value);
    } else if (!values_.emplace(name, value).second) {
      throw UsageError("--" + name + " is given twice");
    }
  }
}

bool MoFlags::is_on(const std::string& name) const { return has(name) && as_truth(values_.at(name)).value(); }

std::string mo_help() {
  constexpr size_t kColumn = 46;
  std::string help =
      "Takes the flags of OpenVINO's Model Optimizer, prints the equal `cleave compile` line, and runs it.\n\n";
  for (const Flag& flag : kFlags) {
    std::string line = "  --" + std::string(flag.name) + (flag.takes == kValue ? " X " : " ");
    line.resize(std::max(line.size(), kColumn), ' ');
    help += line + std::string(flag.text) + "\n";
  }
  return help;
}

}  // namespace cleave::cli

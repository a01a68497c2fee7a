#include "mo.h"

#include <algorithm>
#include <filesystem>
#include <set>

namespace cleave::cli {
namespace {

namespace fs = std::filesystem;

// At the commas outside all brackets.
Words split_list(const std::string& text) {
  Words items(text.empty() ? 0 : 1);
  int depth = 0;
  for (const char letter : text) {
    if (letter == '[' || letter == '(' || letter == '{') ++depth;
    if (letter == ']' || letter == ')' || letter == '}') --depth;
    if (letter == ',' && depth == 0) {
      items.emplace_back();
    } else if (letter != ' ' || !items.back().empty()) {
      items.back() += letter;
    }
  }
  return items;
}

bool is_bracketed(const std::string& item) { return item.size() >= 2 && (item.front() == '[' || item.front() == '('); }
std::string in_square_brackets(const std::string& item) { return "[" + item.substr(1, item.size() - 2) + "]"; }

size_t name_length(const std::string& input) {
  return std::min({input.find_first_of("[{"), input.find("->"), input.size()});
}
bool is_frozen(const std::string& input) { return input.find("->") != std::string::npos; }

std::string quoted(const std::string& word) {
  constexpr std::string_view kPlain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,:/@";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string::npos) return word;
  std::string text = "'";
  for (const char letter : word) text += letter == '\'' ? "'\\''" : std::string(1, letter);
  return text + "'";
}

class Mapping {
 public:
  explicit Mapping(const Words& words) : flags_(words), plan_{.notes = flags_.notes()} {}

  MoPlan plan() {
    check_framework();
    map_source();
    map_offload();
    words_.insert(words_.end(), flags_.compile_words().begin(), flags_.compile_words().end());
    add("--output", flags_["output"]);
    map_inputs();
    map_preprocessing();
    map_layouts();
    map_optimisation();
    map_verbosity();
    add("-o", (fs::path(plan_.output_folder) / (name_ + ".xml")).string());

    for (const std::string& word : words_) plan_.command_line += (plan_.command_line.empty() ? "" : " ") + quoted(word);
    plan_.arguments = parse_arguments(words_).value();
    if (plan_.offload) plan_.arguments.compile.output = (fs::path(plan_.output_folder) / (name_ + ".json")).string();
    plan_.tensorboard_folder = flags_["tensorboard_logdir"];
    return std::move(plan_);
  }

 private:
  void add(const char* option, const std::string& value) {
    if (!value.empty()) words_.insert(words_.end(), {option, value});
  }

  void note(const std::string& text) { plan_.notes.push_back(text); }

  // The one that was given, or an empty name.
  std::string one_of(const Words& names) const {
    Words given = names;
    std::erase_if(given, [&](const std::string& name) { return !flags_.has(name); });
    if (given.size() > 1) throw UsageError("--" + given[0] + " cannot go with --" + given[1]);
    return given.empty() ? "" : given.front();
  }

  // After the cuts that are mapped so far.
  std::vector<TensorInfo> model_inputs() const {
    const Arguments so_far = parse_arguments(words_).value();
    return inputs_of(so_far.models.front(), so_far.compile.source, so_far.compile.edits);
  }

  void check_framework() {
    const std::string framework = flags_["framework"];
    if (framework.empty()) return;
    if (framework == "caffe" || framework == "kaldi" || framework == "paddle") {
      throw Error("--framework " + framework + ": cleave reads only ONNX, PyTorch, TensorFlow and MXNet models");
    }
    if (framework != "tf" && framework != "mxnet" && framework != "onnx" && framework != "pytorch") {
      throw UsageError("--framework is tf, mxnet, onnx or pytorch, not " + framework);
    }
    note("--framework is not needed: the format is found from the file's contents");
  }

  void map_source() {
    const std::string main = flags_[one_of({"input_model", "saved_model_dir", "input_meta_graph"})];
    const std::string symbol = flags_["input_symbol"];
    if (main.empty() && symbol.empty())
      throw UsageError("give --input_model, --saved_model_dir, --input_meta_graph or --input_symbol");
    words_ = {"cleave", "compile", symbol.empty() ? main : symbol};
    name_ = flags_.has("saved_model_dir") ? "saved_model" : fs::path(main.empty() ? symbol : main).stem().string();
    if (flags_.has("model_name") || name_.empty()) name_ = flags_.has("model_name") ? flags_["model_name"] : "model";
    plan_.output_folder = flags_.has("output_dir") ? flags_["output_dir"] : ".";

    add("--checkpoint", flags_["input_checkpoint"]);
    add("--tags", flags_["saved_model_tags"]);
    const std::string update = "tensorflow_custom_operations_config_update";
    add("--collapse", flags_[one_of({"transformations_config", "tensorflow_use_custom_operations_config", update})]);
    plan_.completes_config = flags_.has(update);

    if (!symbol.empty()) add("--params", main);
    const std::string pretrained = flags_["pretrained_model_name"];
    if (!pretrained.empty())
      add("--params", fs::is_regular_file(pretrained) ? pretrained : pretrained + "-0000.params");
    if (const std::string prefix = flags_["nd_prefix_name"]; !prefix.empty()) {
      add("--params", prefix + "_args.nd");
      if (fs::exists(prefix + "_auxs.nd")) add("--params", prefix + "_auxs.nd");
    }
    if (flags_.is_on("save_params_from_nd"))
      add("--save-params", (fs::path(plan_.output_folder) / (name_ + "-0000.params")).string());
  }

  void map_offload() {
    const Offload offload{
        flags_.is_on("offload_unsupported_operations_to_tf"), split_list(flags_["tensorflow_operation_patterns"]),
        split_list(flags_["tensorflow_subgraph_patterns"]), split_list(flags_["tensorflow_custom_layer_libraries"])};
    if (offload.unsupported || !offload.operators.empty() || !offload.names.empty()) {
      plan_.offload = offload;
      note("OpenVINO can no longer call TensorFlow, so the graph is split, and " + name_ +
           ".json ties its segments together");
    } else if (!offload.libraries.empty()) {
      note("--tensorflow_custom_layer_libraries has no effect unless nodes are offloaded to TensorFlow");
    }
  }

  // Sizes such as 1..9 become open.
  std::string without_ranges(std::string input) {
    for (size_t dots = input.find("..", name_length(input)); dots < input.find("->"); dots = input.find("..", dots)) {
      const size_t start = input.find_last_of("[, ", dots) + 1;
      const size_t length = input.find_first_of("], ", dots) - start;
      note("the size " + input.substr(start, length) + " is written as ?, without its bounds");
      input.replace(dots = start, length, "?");
    }
    return input;
  }

  void add_shapes(Words& inputs) {
    const Words shapes = split_list(flags_["input_shape"]);
    if (!std::ranges::all_of(shapes, is_bracketed))
      throw UsageError("--input_shape takes shapes such as [1,3,224,224],[1,8]");
    if (inputs.empty()) {
      for (const TensorInfo& input : model_inputs()) inputs.push_back(input.name);
    }
    const bool skips_frozen = shapes.size() != inputs.size();
    std::vector<std::string*> shaped;
    std::string names;
    for (std::string& input : inputs) {
      if (skips_frozen && is_frozen(input)) continue;
      shaped.push_back(&input);
      names += " " + input.substr(0, name_length(input));
    }
    if (shaped.size() != shapes.size())
      throw UsageError("--input_shape has " + std::to_string(shapes.size()) + " shapes for the inputs" + names +
                       "; name those meant with --input");
    for (size_t i = 0; i < shapes.size(); ++i) {
      const size_t end = name_length(*shaped[i]);
      if ((*shaped[i])[end] == '[') throw UsageError("--input_shape cannot go with shapes in --input");
      shaped[i]->insert(end, in_square_brackets(shapes[i]));
    }
  }

  void map_inputs() {
    one_of({"input_shape", "batch"});
    Words inputs = split_list(flags_["input"]);
    note_cuts(inputs);
    for (const std::string& frozen : split_list(flags_["freeze_placeholder_with_value"])) {
      if (!is_frozen(frozen)) throw UsageError("--freeze_placeholder_with_value takes NAME->VALUE, not " + frozen);
      const auto named = std::ranges::find(inputs, frozen.substr(0, name_length(frozen)));
      if (named != inputs.end()) {
        *named = frozen;
      } else {
        add("--input", frozen);
      }
    }
    if (flags_.has("input_shape")) add_shapes(inputs);
    for (const std::string& input : inputs) {
      add("--input", without_ranges(input));
      if (input.find('{') != std::string::npos) retyped_.insert(input.substr(0, name_length(input)));
      if (!is_frozen(input)) input_order_.push_back(input.substr(0, name_length(input)));
    }
    add("--batch", flags_["batch"]);
  }

  // Model Optimizer kept an inner node that was named, and cut before it.
  void note_cuts(const Words& inputs) {
    std::optional<std::vector<TensorInfo>> own;
    for (const std::string& input : inputs) {
      const std::string name = input.substr(0, name_length(input));
      if (is_frozen(input) || name.find(':') != std::string::npos) continue;
      if (!own) own = model_inputs();
      if (std::ranges::count(*own, name, &TensorInfo::name) == 0)
        note("--input " + name + " replaces that tensor; to cut before a node and keep it, write 0:NODE");
    }
  }

  // Each list with the name of its input, which Model Optimizer could take from the lists' order.
  Words named_lists(const std::string& flag) {
    Words lists = split_list(flags_[flag]);
    const std::vector<TensorInfo> inputs = lists.empty() ? std::vector<TensorInfo>{} : model_inputs();
    Words order = input_order_;
    for (const TensorInfo& input : inputs) {
      if (input_order_.empty()) order.push_back(input.name);
    }
    for (size_t i = 0; i < lists.size(); ++i) {
      std::string& list = lists[i];
      const size_t start = list.find_first_of("[(");
      if (start == std::string::npos) throw UsageError("--" + flag + " takes lists such as [1,2,3] or NAME[1,2,3]");
      if (start == 0 && i >= order.size()) throw UsageError("--" + flag + " has more lists than the model has inputs");
      std::string name = start == 0 ? order[i] : list.substr(0, start);
      // TensorFlow's first output goes by its node's name.
      if (name.ends_with(":0") && std::ranges::count(inputs, name, &TensorInfo::name) == 0)
        name.resize(name.size() - 2);
      list = list.size() - start > 2 ? name + in_square_brackets(list.substr(start)) : "";
    }
    std::erase(lists, "");
    return lists;
  }

  void map_preprocessing() {
    Words scales = named_lists("scale_values");
    if (one_of({"scale", "scale_values"}) == "scale") {
      for (const TensorInfo& input : model_inputs()) {
        if (input.type.starts_with('f') || retyped_.contains(input.name))
          scales.push_back(input.name + "[" + flags_["scale"] + "]");
      }
      if (scales.empty()) throw Error("--scale needs a float input");
    }
    std::string recorded;
    for (const std::string& mean : named_lists("mean_values")) {
      if (flags_.is_on("move_to_preprocess")) {
        recorded += (recorded.empty() ? "mean_values=" : ",") + mean;
      } else {
        add("--mean", mean);
      }
    }
    add("--note", recorded);
    if (flags_.is_on("move_to_preprocess")) {
      note(recorded.empty()
               ? "--move_to_preprocess has no effect without --mean_values"
               : "--move_to_preprocess: the mean is only recorded in rt_info, so the application must subtract it");
    }
    for (const std::string& scale : scales) add("--scale", scale);
    if (flags_.is_on("reverse_input_channels")) words_.emplace_back("--reverse-channels");
  }

  void map_layouts() {
    one_of({"layout", "source_layout"});
    Words layouts = split_list(flags_["layout"] + flags_["source_layout"]);
    for (const std::string& target : split_list(flags_["target_layout"])) {
      const size_t open = target.find('(') + 1;
      const auto source = std::ranges::find_if(layouts, [&](const std::string& layout) {
        return layout.substr(0, layout.find('(') + 1) == target.substr(0, open);
      });
      if (source == layouts.end())
        throw UsageError("--target_layout " + target + " needs a --source_layout for the same name");
      *source = source->substr(0, source->size() - (open > 0 ? 1 : 0)) + "->" + target.substr(open);
    }
    for (const std::string& layout : layouts) add("--layout", layout);
  }

  void map_optimisation() {
    const std::string type = flags_["data_type"];
    const bool is_half = type == "FP16" || type == "half";
    if (!is_half && !type.empty() && type != "FP32" && type != "float")
      throw UsageError("--data_type is FP32, float, FP16 or half, not " + type);
    if (is_half)
      note("--data_type " + type + " stores the weights in half precision; inputs, outputs and the graph stay float32");
    if (is_half || flags_.is_on("compress_to_fp16")) add("--precision", "fp16");
    if (flags_.is_on("disable_fusing")) {
      for (const RuleInfo& rule : rules()) {
        const bool folds_scales =
            rule.name.find("-affine-") != std::string::npos || rule.name.starts_with("fold-scale-");
        if (folds_scales) add("--disable", rule.name);
      }
    }
    for (const std::string& pattern : split_list(flags_["finegrain_fusing"])) add("--keep", pattern);
    if (flags_.is_on("disable_gfusing")) add("--disable", "fuse-grouped-convolution");
    if (flags_.is_on("disable_resnet_optimization")) add("--disable", "move-stride-upstream");
  }

  void map_verbosity() {
    if (flags_.is_on("silent") && std::ranges::count(words_, "--quiet") == 0) words_.emplace_back("--quiet");
    const std::string level = flags_["log_level"];
    if (level == "DEBUG") {
      add("--print-after", "lower");
    } else if (level == "CRITICAL" || level == "ERROR" || level == "WARN" || level == "WARNING" || level == "INFO" ||
               level == "NOTSET") {
      note("--log_level " + level + " has no effect: errors and warnings are always shown, and DEBUG adds the graph");
    } else if (!level.empty()) {
      throw UsageError("--log_level is CRITICAL, ERROR, WARNING, INFO, DEBUG or NOTSET, not " + level);
    }
  }

  MoFlags flags_;
  MoPlan plan_;
  Words words_;
  std::string name_;
  Words input_order_;
  std::set<std::string> retyped_;
};

}  // namespace

MoPlan plan_mo(const Words& words) { return Mapping(words).plan(); }

}  // namespace cleave::cli

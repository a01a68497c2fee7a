#include "arguments.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cctype>
#include <charconv>
#include <cmath>

#include "cleave/targets.h"
#include "cleave/version.h"

namespace cleave::cli {
namespace {

using Words = std::vector<std::string>;

// CLI11's way of saying that there is no upper limit.
constexpr int kAnyNumber = -1;

// The words that an option takes, and its help, as the library lists them.
template <class Choice>
struct Choices {
  void add(const std::string& name, Choice choice, const std::string& summary) {
    if (!by_name.emplace(name, choice).second) return;
    help += help.empty() ? name + " (default): " + summary : ". " + name + ": " + summary;
  }

  std::map<std::string, Choice> by_name;
  std::string help;
};

Choices<Target> target_choices() {
  Choices<Target> choices;
  for (const TargetInfo& target : targets()) choices.add(target.name, target.target, target.summary);
  return choices;
}

Choices<Precision> precision_choices() {
  const std::vector<TargetInfo> all = targets();
  Choices<Precision> choices;
  for (const TargetInfo& target : all) {
    for (const PrecisionInfo& precision : target.precisions) {
      std::string takers;
      for (const TargetInfo& other : all) {
        if (std::ranges::count(other.precisions, precision.precision, &PrecisionInfo::precision) > 0)
          takers += (takers.empty() ? "" : ", ") + other.name;
      }
      choices.add(precision.name, precision.precision, precision.summary + " (" + takers + ")");
    }
  }
  return choices;
}

// Each occurrence takes one word, so that a model's name after it is not swallowed.
CLI::Option* add_repeatable(CLI::App& command, const char* name, Words& words, const char* type, const char* help) {
  const auto keep = [&words](const CLI::results_t& given) {
    words = given;
    return true;
  };
  return command.add_option(name, keep, help)->type_name(type)->take_all()->allow_extra_args(false);
}

std::map<std::string, int64_t> parse_dims(const Words& words) {
  std::map<std::string, int64_t> dims;
  for (const std::string& word : words) {
    const size_t equals = word.rfind('=');
    int64_t size = 0;
    const char* end = word.data() + word.size();
    const auto parsed = std::from_chars(word.data() + (equals + 1), end, size);
    if (equals == std::string::npos || parsed.ec != std::errc() || parsed.ptr != end)
      throw UsageError("--dim takes NAME=SIZE, not \"" + word + "\"");
    dims[word.substr(0, equals)] = size;
  }
  return dims;
}

std::map<std::string, std::string> parse_pairs(const Words& words, const std::string& usage) {
  std::map<std::string, std::string> pairs;
  for (const std::string& word : words) {
    const size_t equals = word.find('=');
    if (equals == std::string::npos) throw UsageError(usage + ", not \"" + word + "\"");
    pairs[word.substr(0, equals)] = word.substr(equals + 1);
  }
  return pairs;
}

// "2GB", "1.5 GiB" or a number of bytes. CLI11's own units either refuse fractions or round to six digits.
uint64_t parse_bytes(const std::string& text) {
  static const std::map<std::string, double> kUnits{{"", 1},     {"b", 1},        {"kb", 1e3},     {"mb", 1e6},
                                                    {"gb", 1e9}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}};
  double number = 0;
  std::string suffix(std::from_chars(text.data(), text.data() + text.size(), number).ptr);
  suffix.erase(0, suffix.find_first_not_of(' '));
  std::ranges::transform(suffix, suffix.begin(), [](unsigned char letter) { return std::tolower(letter); });
  const auto unit = kUnits.find(suffix);
  const double bytes = unit != kUnits.end() ? number * unit->second : 0;
  if (std::isnan(bytes) || bytes < 1 || bytes >= 0x1p63)
    throw UsageError("--memory takes a size such as 2GB, not \"" + text + "\"");
  return static_cast<uint64_t>(bytes);
}

class Parser {
 public:
  Parser() {
    app_.set_version_flag("--version", std::string("cleave ") + kVersion);
    app_.require_subcommand(0, 1);
    app_.footer(
        "Exit status: 0 done; 1 bad or unsupported input; 2 wrong usage; 3 outputs differ;\n"
        "4 the check was inconclusive; 70 a bug in cleave.");
    add_compile();
    add_split();
    add_run();
    add_bench();
    add_compare();
    add_inspect();
    add_info();
    // Only for the help: its flags have a parser of their own.
    app_.add_subcommand("mo", "Convert to OpenVINO IR with the flags of Model Optimizer");
  }

  std::optional<Arguments> parse(const Words& words) {
    std::vector<const char*> pointers;
    for (const std::string& word : words) pointers.push_back(word.c_str());
    try {
      app_.parse(static_cast<int>(pointers.size()), pointers.data());
    } catch (const CLI::Success& request) {
      app_.exit(request);
      return std::nullopt;
    } catch (const CLI::ParseError& error) {
      throw UsageError(error.what());
    }
    if (app_.get_subcommands().empty())
      throw UsageError("give a command: compile, split, run, bench, compare, inspect, info or mo");

    arguments_.command = app_.get_subcommands().front()->get_name();
    RunOptions& run = arguments_.bench.run;
    run.dims = parse_dims(dims_);
    run.source.assumptions = parse_pairs(assumptions_, "--assume takes NAME=VALUE");
    for (const std::string& device : devices_) {
      if (device.find('=') == std::string::npos) {
        run.device = device;
      } else {
        run.substitutes.merge(parse_pairs({device}, "--device takes OLD=NEW"));
      }
    }
    arguments_.split.providers = run.providers = parse_pairs(providers_, "--provider takes NAME=LIBRARY");
    if (!memory_.empty()) arguments_.split.memory = parse_bytes(memory_);
    CompileOptions& compile = arguments_.compile;
    compile.output = arguments_.output;
    compile.target = targets_.by_name.at(target_);
    compile.precision = precisions_.by_name.at(precision_);
    double& min_db = arguments_.split.min_db;
    min_db = min_db_.value_or(compile.precision == Precision::kW8A16 ? kUsualDbOfW8A16 : min_db);
    if (!weights_.empty()) compile.weights = weights_ == "inside" ? WeightPlace::kInside : WeightPlace::kBeside;
    compile.edits.dims = run.dims;
    compile.notes = parse_pairs(notes_, "--note takes KEY=VALUE");
    compile.source = run.source;
    compile.data = run.data;
    compile.threads = run.threads;
    return arguments_;
  }

 private:
  CLI::App& add_command(const char* name, const char* help) {
    CLI::App& command = *app_.add_subcommand(name, help);
    command.add_flag("--json", arguments_.json, "Print the result as JSON");
    command.add_flag("-q,--quiet", arguments_.quiet, "Print only errors, warnings and what was asked for by a flag");
    return command;
  }

  void add_models(CLI::App& command, const char* help, int fewest, int most) {
    command.add_option("MODEL", arguments_.models, help)
        ->required()
        ->expected(fewest, most)
        ->allow_extra_args(most != fewest);
    add_repeatable(command, "--define", arguments_.bench.run.source.defines, "OPS.onnxtxt",
                   "ONNX functions that give operators of your own a meaning");
    add_repeatable(command, "--assume", assumptions_, "NAME=VALUE",
                   "A fact that the file leaves out, such as align_corners=true");
    SourceOptions& source = arguments_.bench.run.source;
    command.add_option("--checkpoint", source.checkpoint, "TensorFlow: the variables of a graph that is not frozen")
        ->type_name("PREFIX");
    add_repeatable(command, "--tags", source.tags, "A,B", "TensorFlow: which graph of a SavedModel; default serve")
        ->delimiter(',');
    command.add_option("--signature", source.signature, "TensorFlow: which of its signatures; default serving_default")
        ->type_name("NAME");
    command
        .add_option("--collapse", source.collapse, "TensorFlow: make one custom node of each part that this file names")
        ->type_name("CONFIG.json");
    add_repeatable(command, "--params", source.params, "FILE", "MXNet: the weights, if they are not beside the graph");
  }

  void add_dims(CLI::App& command, const char* help) {
    add_repeatable(command, "--dim", dims_, "NAME=SIZE", help)->delimiter(',');
  }

  void add_data_and_threads(CLI::App& command, const char* data_help) {
    command.add_option("--data", arguments_.bench.run.data, data_help)->type_name("IN.npz");
    command.add_option("--threads", arguments_.bench.run.threads, "Threads to run with; by default one on each core")
        ->check(CLI::Range(1, 4096).description(""));
  }

  void add_providers(CLI::App& command) {
    add_repeatable(command, "--provider", providers_, "NAME=LIBRARY",
                   "A provider plugin as a device. Its options follow: ,KEY=VALUE");
  }

  void add_running_options(CLI::App& command, const char* data_help) {
    add_data_and_threads(command, data_help);
    add_repeatable(command, "--device", devices_, "DEVICE",
                   "cpu (default), cuda, cuda:N, webgpu or htp. For a manifest, OLD=NEW replaces one, as in htp=cpu")
        ->delimiter(',');
    add_providers(command);
    command.add_flag("!--no-kernels", arguments_.bench.run.kernels,
                     "Run as a stock ONNX Runtime would, without cleave's kernels");
  }

  // What compile and split share.
  void add_optimising_options(CLI::App& command) {
    CompileOptions& options = arguments_.compile;
    command.add_option("--opset", options.opset, "By default the source's for onnx, and at least 18 for cpu");

    Edits& edits = options.edits;
    add_repeatable(command, "--input", edits.inputs, "SPEC",
                   "'x[1,3,?,?]{f32}' sets a shape or type, 'train->false' freezes, an inner name cuts");
    add_repeatable(command, "--output", edits.outputs, "A,B", "End the graph at these tensors");
    add_dims(command, "Fix a named dimension");
    command.add_option("--batch", edits.batch, "Fix the batch axis of every input")->type_name("N");
    add_repeatable(command, "--mean", edits.mean, "VALUES",
                   "Subtract these from an input's channels: 1,2,3 or 'x[1,2,3]'");
    add_repeatable(command, "--scale", edits.scale, "VALUES", "Then divide by these");
    command.add_flag("--reverse-channels", edits.reverse_channels, "Before both, swap RGB and BGR");
    add_repeatable(command, "--layout", edits.layouts, "SPEC",
                   "'x(nhwc)' names an input's or output's axes, and 'x(nhwc->nchw)' reorders them");
    add_repeatable(command, "--note", notes_, "KEY=VALUE", "Record this in the result's metadata");
    command.add_flag("--fp16-io", edits.fp16_io, "Make every float32 input and output float16");
    command.add_flag("--last-logits", edits.last_logits, "Make a language model give only its last token's logits");
    command.add_flag("--fp16-cache", edits.fp16_cache, "Make a language model's caches of keys and values float16");

    add_data_and_threads(command, "Real inputs to verify and calibrate with: a file, or a folder of samples");
    command.add_option("--expect", options.expect, "The outputs that --data must give")->type_name("OUT.npz");
    command.add_flag("!--no-verify", options.verify, "Skip the check. The file is the same");
    command.add_flag("--strict", options.strict, "If the check is inconclusive, write nothing and exit with 4");
    add_repeatable(command, "--disable", options.disable, "RULE", "Turn a rule off; `cleave info --rules` lists them")
        ->delimiter(',');
    add_repeatable(command, "--keep", options.keep, "REGEX", "Leave alone the nodes whose names match");
    add_repeatable(command, "--explain", options.explain, "RULE|NODE",
                   "Tell where a rule fired or declined, or what became of a node");
    command.add_option("--report", arguments_.compile.report, "Also write a web page: what was done, and why")
        ->type_name("FILE.html");
  }

  void add_compile() {
    CLI::App& command = add_command("compile", "Optimise a model, verify the result and write it");
    CompileOptions& options = arguments_.compile;
    add_models(command, "An ONNX, PyTorch, TensorFlow or MXNet model, a folder of ONNX models, or hf:OWNER/NAME", 1, 1);
    command.add_option("-o", arguments_.output, "Where to write; by default NAME.cleave.onnx beside the model")
        ->type_name("OUT");
    command.add_option("--target", target_, targets_.help)->check(CLI::IsMember(targets_.by_name).description(""));
    command.add_option("--precision", precision_, precisions_.help)
        ->check(CLI::IsMember(precisions_.by_name).description(""));
    command
        .add_option("--max-error", options.max_error,
                    "The error allowed on --data: 0.02, or 0.1 for int4. Layers stay wider until it holds")
        ->type_name("E");
    add_repeatable(command, "--keep-fp32", options.keep_fp32, "REGEX",
                   "Exempt the nodes whose names match from --precision");
    add_optimising_options(command);
    command.add_option("--weights", weights_, "inside the ONNX file, which then loads from bytes, or beside it")
        ->type_name("inside|beside")
        ->check(CLI::IsMember({"inside", "beside"}).description(""));
    command.add_flag("--copy-kernels", options.copy_kernels, "Put the kernel library into the result's folder");
    command.add_flag("--require-kernels", options.require_kernels,
                     "Make a result that refuses to load without the kernel library");
    add_repeatable(command, "--part", options.parts, "REGEX", "In a folder, compile the models whose paths match");
    command.add_option("--save-params", options.save_params, "MXNet: also write all the weights as one file")
        ->type_name("OUT.params");
    add_repeatable(command, "--print-after", options.print_after, "STAGE",
                   "Print the graph after a stage, such as read, edit, canonicalise, fuse or lower")
        ->delimiter(',');
  }

  void add_split() {
    CLI::App& command = add_command("split", "Split a model between devices, prove the split and write its manifest");
    SplitOptions& options = arguments_.split;
    add_models(command, "Any model that compile reads", 1, 1);
    command.add_option("-o", arguments_.output, "The manifest; by default NAME.split.json beside the model")
        ->type_name("DIR/NAME.json");
    add_repeatable(command, "--devices", options.devices, "A,B",
                   "In order of preference: htp, cpu, cuda:N, webgpu or a --provider; default htp,cpu")
        ->delimiter(',');
    add_providers(command);
    add_repeatable(command, "--place", options.places, "REGEX=DEVICE",
                   "Pin the nodes whose names or module paths match");
    add_repeatable(command, "--constant", options.constants, "NAME",
                   "An input that seldom changes; work on it alone runs once")
        ->delimiter(',');
    command.add_option("--memory", memory_, "The most weights and activations in one segment, such as 2GB")
        ->type_name("SIZE");
    command.add_option("--soc", options.soc, "The chip; default SM8750");
    command.add_option("--vtcm", options.vtcm_mb, "Its on-chip memory to use; by default all")->type_name("MB");
    command.add_option("--precision", precision_, "w8a16 quantises the HTP's segments on --data; default fp32")
        ->check(CLI::IsMember({"fp32", "w8a16"}).description(""));
    add_repeatable(command, "--keep-fp32", arguments_.compile.keep_fp32, "REGEX",
                   "Exempt the nodes whose names match from --precision");
    command.add_option("--min-db", min_db_,
                       "Signal over error that each output must reach; default 45, or 35 for w8a16");
    command.add_flag("--contexts", options.contexts, "Also write each HTP segment precompiled");
    command
        .add_option("--deadline", options.deadline, "For compiling and simulating a segment; by default by its size")
        ->type_name("SECONDS");
    add_optimising_options(command);
  }

  void add_run() {
    CLI::App& command = add_command("run", "Run a model on arrays");
    add_models(command, "Any model that compile reads or writes", 1, 1);
    command.add_option("-o", arguments_.output, "Where to write the outputs; .npy for one alone")->type_name("OUT.npz");
    add_running_options(command, "The inputs: an .npz, .npy, PNG or JPEG file, or NAME=FILE,NAME=FILE");
  }

  void add_bench() {
    CLI::App& command = add_command("bench", "Time models on the same inputs");
    add_models(command, "The first is the baseline", 1, kAnyNumber);
    add_running_options(command, "The inputs; by default they are made up");
    add_dims(command, "A size for made-up inputs; by default 1 for the batch and 64 for others");
    command.add_option("--seconds", arguments_.bench.seconds, "Time each model for this long; default 2");
    command.add_flag("!--no-profile", arguments_.bench.profile, "Leave out the time of each operator");
  }

  void add_compare() {
    CLI::App& command = add_command("compare", "Run two models on the same inputs and report the error of each output");
    add_models(command, "The reference, then the other", 2, 2);
    add_running_options(command, "The inputs; by default they are made up");
    add_dims(command, "A size for made-up inputs");
    command.add_option("--tolerance", arguments_.tolerance, "The relative error allowed; by default as in compile");
  }

  void add_inspect() {
    CLI::App& command = add_command("inspect", "Show inputs, outputs, operators, parameters and FLOPs");
    add_models(command, "Several are shown side by side", 1, kAnyNumber);
    add_dims(command, "A size at which to count");
  }

  void add_info() {
    CLI::App& command = add_command("info", "Show versions, devices and the instruction set");
    CLI::Option* kernels =
        command.add_flag("--kernels", arguments_.only_kernels, "Print only the kernel library's path");
    command.add_flag("--rules", arguments_.only_rules, "List the rewrite rules")->excludes(kernels);
  }

  CLI::App app_{"cleave makes a trained model fast without changing its answers.", "cleave"};
  Arguments arguments_;
  const Choices<Target> targets_ = target_choices();
  const Choices<Precision> precisions_ = precision_choices();
  std::string target_ = "cpu";
  std::string precision_ = "fp32";
  std::optional<double> min_db_;
  Words dims_;
  Words notes_;
  Words assumptions_;
  Words devices_;
  Words providers_;
  std::string memory_;
  std::string weights_;
};

}  // namespace

std::optional<Arguments> parse_arguments(const Words& words) { return Parser().parse(words); }

}  // namespace cleave::cli

// Tells PyTorch's kinds of file apart, and turns an exported program's signature into a model's interface.
#include <algorithm>
#include <set>

#include "aten/complex.h"
#include "base/strings.h"
#include "base/unique_names.h"
#include "formats/common/file_kind.h"
#include "formats/common/names.h"
#include "formats/common/respelling.h"
#include "formats/common/state.h"
#include "formats/torch/guards.h"
#include "formats/torch/interpreter.h"
#include "formats/torch/torch.h"
#include "formats/torch/weights.h"
#include "ir/model.h"

namespace cleave::torch_format {
namespace {

using aten::Expr;

constexpr int kOpset = 18;
constexpr std::string_view kHowToExport =
    "torch.export.save(torch.export.export(model.eval(), example_inputs), \"model.pt2\")";

[[noreturn]] void refuse_pickle() {
  fail("it is a state dict or a module pickled by torch.save, and has no graph. Load it in PyTorch, and run {}",
       kHowToExport);
}

void refuse_other_kinds(const Archive& archive) {
  if (archive.has("serialized_exported_program.json")) {
    fail("PyTorch 2.7 or older exported it, with pickled weights. Export it again with 2.9 or later: {}", kHowToExport);
  }
  if (archive.has("constants.pkl") || !archive.names_under("code/").empty()) {
    fail("it is TorchScript, from torch.jit.save. Export the original module instead: {}", kHowToExport);
  }
  if (archive.has("data.pkl")) refuse_pickle();
  if (archive.names_under("models/").empty() && !archive.names_under("data/aotinductor/").empty()) {
    fail("it holds code compiled by AOTInductor, and no graph. Save the program itself: {}", kHowToExport);
  }
}

std::string model_name_in(Archive& archive) {
  const std::string folder = "models/";
  constexpr std::string_view kSuffix = ".json";
  refuse_other_kinds(archive);
  if (archive.has("byteorder") && archive.read("byteorder").text() != "little") fail("its weights are big-endian");
  std::vector<std::string> names;
  for (const std::string& entry : archive.names_under(folder)) {
    if (entry.ends_with(kSuffix))
      names.push_back(entry.substr(folder.size(), entry.size() - folder.size() - kSuffix.size()));
  }
  if (names.empty()) fail("its archive has no graph");
  if (names.size() > 1 && std::ranges::count(names, "model") == 0) {
    fail("it holds several programs ({}); save the one to compile by itself", join(names, ", "));
  }
  const std::string name = names.size() > 1 ? "model" : names.front();
  if (!archive.has(format("data/weights/{}_weights_config.json", name))) {
    fail(
        "PyTorch 2.8 exported it, with pickled weights. With 2.9 or later, torch.export.load it and torch.export.save "
        "it");
  }
  return name;
}

bool is_weight(const InputSpec& spec) { return is_among(spec.kind, "parameter buffer tensor_constant"); }

// Reads the program once. `state` lists the weights that are to be inputs, by their places among its inputs.
class Reader {
 public:
  Reader(const Program& program, Weights& weights, std::set<size_t> state, std::shared_ptr<const Schemas> schemas)
      : program_(program),
        weights_(weights),
        state_(std::move(state)),
        model_(std::make_unique<Model>(kOpset, std::move(schemas))) {}

  ReadResult run() {
    Graph& graph = model_->graph();
    graph.name = "main";
    model_->metadata.producer = "pytorch " + program_.torch_version;
    GraphBuilder builder(graph);
    const aten::Recording recording(builder);
    Checks checks(graph);
    add_inputs();
    warnings_ = require_traced_sizes(program_, checks);
    const Variables outputs = interpreter_.run(program_.body, inputs_, checks);
    add_outputs(outputs);
    add_state_outputs(outputs);
    settle_doubtful_axes(interpreter_.doubtful_axes(), checks);
    checks.attach();
    graph.remove_dead_nodes();
    return {.model = std::move(model_),
            .operators = interpreter_.operators(),
            .framework = "PyTorch",
            .warnings = warnings_};
  }

  // After `run`: the places of the weights that the program writes to.
  const std::set<size_t>& written_weights() const { return written_weights_; }

 private:
  void add_inputs() {
    inputs_.resize(program_.input_specs.size());
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (state_.contains(i)) continue;
      inputs_[i] = interpreter_.new_variable(read_input(program_.input_specs[i], program_.body.inputs[i]));
    }
    for (const size_t i : state_) {
      const std::string& target = program_.input_specs[i].target;
      const Tensor saved = weights_.read(target);
      const std::string& name = input_names_[i] = names_.claim(target, "state");
      inputs_[i] =
          interpreter_.new_variable(model_->graph().add_input({name}, {saved.dtype(), to_shape(saved.shape())}));
      saved_state_.emplace_back(name, saved);
    }
  }

  Expr read_input(const InputSpec& spec, const Item& item) {
    if (spec.kind == "custom_obj") fail("it uses the pickled object \"{}\"", spec.target);
    if (is_weight(spec)) {
      Value* weight = model_->constant(weights_.read(spec.target));
      if (weight->label().empty()) weight->set_label(spec.target);
      return weight;
    }
    if (spec.kind != "user_input" || item.name.empty()) return item.literal;
    if (names_.claim(item.name, "") != item.name) fail("it has two inputs named \"{}\"", item.name);
    refuse_complex(item.name);
    const Body& body = program_.body;
    if (const auto meta = body.tensors.find(item.name); meta != body.tensors.end()) {
      return model_->graph().add_input({item.name}, sizes_.input_type(meta->second));
    }
    const auto number = body.numbers.find(item.name);
    if (number == body.numbers.end()) fail("its input \"{}\" has no type", item.name);
    return Expr::item(model_->graph().add_input({item.name}, {number->second, Shape{}}));
  }

  void add_outputs(const Variables& outputs) {
    Graph& graph = model_->graph();
    const auto count = static_cast<size_t>(std::ranges::count(program_.output_specs, "user_output", &OutputSpec::kind));
    size_t position = 0;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (program_.output_specs[i].kind != "user_output") continue;
      const std::string key = program_.output_keys.size() == count ? program_.output_keys[position++] : "";
      const Expr value = outputs[i]->read();
      const std::string& name = program_.body.outputs[i].name;
      if (!value && !name.empty()) fail("it returns \"{}\", which only training has a use for", name);
      refuse_complex(name);
      if (value) graph.add_output({names_.claim(key, format("output_{}", graph.outputs().size()))}, value.value());
    }
    if (graph.outputs().empty()) fail("it returns no tensor");
  }

  // What an input holds after the call, or None if it stays as it was. Core ATen returns it instead of writing it.
  Expr final_value(size_t input, const Variables& outputs) const {
    const InputSpec& spec = program_.input_specs[input];
    const std::string& target = is_weight(spec) ? spec.target : program_.body.inputs[input].name;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const OutputSpec& output = program_.output_specs[i];
      const bool is_same_kind = output.kind.starts_with("user_input") != is_weight(spec);
      if (output.kind.ends_with("_mutation") && is_same_kind && output.target == target) return outputs[i]->read();
    }
    return inputs_[input]->was_written() ? inputs_[input]->read() : Expr();
  }

  // In the order of the model's inputs, where the caller's own come before the weights.
  void add_state_outputs(const Variables& outputs) {
    for (const bool of_weights : {false, true}) {
      for (size_t i = 0; i < inputs_.size(); ++i) {
        const Expr value = is_weight(program_.input_specs[i]) == of_weights ? final_value(i, outputs) : Expr();
        if (!value) continue;
        if (of_weights) written_weights_.insert(i);
        const std::string& name = state_.contains(i) ? input_names_[i] : program_.body.inputs[i].name;
        model_->graph().add_output({names_.claim(next_state_name(name), "")}, value.value());
      }
    }
    for (const auto& [name, saved] : saved_state_) note_first_state(name, saved, warnings_);
  }

  void refuse_complex(const std::string& name) const {
    const auto meta = program_.body.tensors.find(name);
    if (meta != program_.body.tensors.end() && aten::is_complex(meta->second.dtype)) {
      fail("\"{}\" is complex; pass it in or out through torch.view_as_real", name);
    }
  }

  const Program& program_;
  Weights& weights_;
  std::set<size_t> state_;
  std::unique_ptr<Model> model_;
  SizeTable sizes_;
  Interpreter interpreter_{sizes_, program_.body};
  UniqueNames names_;
  Variables inputs_;
  std::map<size_t, std::string> input_names_;
  std::vector<std::pair<std::string, Tensor>> saved_state_;
  std::set<size_t> written_weights_;
  std::vector<std::string> warnings_;
};

// Which weights are state shows only once the program has been read, so one that has any is read again.
ReadResult read_program(Archive& archive, const std::shared_ptr<const Schemas>& schemas) {
  const std::string name = model_name_in(archive);
  const Program program = parse_program(archive.read(format("models/{}.json", name)).text());
  Weights weights(archive, name);
  Reader first(program, weights, {}, schemas);
  ReadResult result = first.run();
  if (!first.written_weights().empty()) result = Reader(program, weights, first.written_weights(), schemas).run();
  finish_translation(result);
  return result;
}

}  // namespace

ReadResult read_file(const std::string& path, const std::shared_ptr<const Schemas>& schemas) {
  const Bytes file = map_file(path);
  try {
    if (kind_of(file) == FileKind::kTorchPickle) refuse_pickle();
    Archive archive(file);
    ReadResult result = read_program(archive, schemas);
    result.files = {path};
    return result;
  } catch (const Error& error) {
    fail("cannot read {}: {}", path, error.what());
  }
}

}  // namespace cleave::torch_format

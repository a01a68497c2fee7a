// Tells PyTorch's kinds of file apart, and turns an exported program's signature into a model's interface.
#include <sys/stat.h>

#include <algorithm>

#include "base/strings.h"
#include "base/unique_names.h"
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
// torch.save began its files with this pickled number before it used zip archives.
constexpr std::string_view kLegacyMagic = "\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19";

bool is_legacy_pickle(const Bytes& file) { return file.text().substr(0, 32).find(kLegacyMagic) != std::string::npos; }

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
  constexpr std::string_view kFolder = "models/";
  constexpr std::string_view kSuffix = ".json";
  refuse_other_kinds(archive);
  if (archive.has("byteorder") && archive.read("byteorder").text() != "little") fail("its weights are big-endian");
  std::vector<std::string> names;
  for (const std::string& entry : archive.names_under(kFolder)) {
    if (entry.ends_with(kSuffix))
      names.push_back(entry.substr(kFolder.size(), entry.size() - kFolder.size() - kSuffix.size()));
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

class Reader {
 public:
  Reader(Archive& archive, const std::string& name, std::shared_ptr<const Schemas> schemas)
      : program_(parse_program(archive.read(format("models/{}.json", name)).text())),
        weights_(archive, name),
        model_(std::make_unique<Model>(kOpset, std::move(schemas))) {}

  ReadResult run() {
    Graph& graph = model_->graph();
    graph.name = "main";
    model_->metadata.producer = "pytorch " + program_.torch_version;
    GraphBuilder builder(graph);
    const aten::Recording recording(builder);
    Variables inputs;
    for (size_t i = 0; i < program_.input_specs.size(); ++i) {
      inputs.push_back(interpreter_.new_variable(read_input(program_.input_specs[i], program_.body.inputs[i])));
    }
    add_outputs(interpreter_.run(program_.body, inputs, graph));
    graph.remove_dead_nodes();
    return {.model = std::move(model_),
            .operators = interpreter_.operators(),
            .framework = "PyTorch",
            .warnings = warnings_about_writes(inputs)};
  }

 private:
  Expr read_input(const InputSpec& spec, const Item& item) {
    if (spec.kind == "custom_obj") fail("it uses the pickled object \"{}\"", spec.target);
    if (spec.kind == "parameter" || spec.kind == "buffer" || spec.kind == "tensor_constant") {
      Value* weight = model_->constant(weights_.read(spec.target));
      if (weight->label().empty()) weight->set_label(spec.target);
      return weight;
    }
    if (spec.kind != "user_input" || item.name.empty()) return item.literal;
    if (names_.claim(item.name, "") != item.name) fail("it has two inputs named \"{}\"", item.name);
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
    const auto count = static_cast<size_t>(std::ranges::count(program_.output_kinds, "user_output"));
    size_t position = 0;
    for (size_t i = 0; i < outputs.size(); ++i) {
      if (program_.output_kinds[i] != "user_output") continue;
      const std::string key = program_.output_keys.size() == count ? program_.output_keys[position++] : "";
      const Expr value = outputs[i]->read();
      const std::string& name = program_.body.outputs[i].name;
      if (!value && !name.empty()) fail("it returns \"{}\", which only training has a use for", name);
      if (value) graph.add_output({names_.claim(key, format("output_{}", graph.outputs().size()))}, value.value());
    }
    if (graph.outputs().empty()) fail("it returns no tensor");
  }

  std::vector<std::string> warnings_about_writes(const Variables& inputs) const {
    std::vector<std::string> written;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const std::string& target = program_.input_specs[i].target;
      if (inputs[i]->was_written()) written.push_back(target.empty() ? program_.body.inputs[i].name : target);
    }
    const auto is_write = [](const std::string& kind) { return kind.ends_with("_mutation"); };
    if (written.empty() && std::ranges::none_of(program_.output_kinds, is_write)) return {};
    return {format("the program writes to {}, but the result keeps no state: each run is like PyTorch's first",
                   written.empty() ? "its buffers or inputs" : join(written, ", "))};
  }

  Program program_;
  Weights weights_;
  std::unique_ptr<Model> model_;
  SizeTable sizes_;
  Interpreter interpreter_{sizes_, program_.body};
  UniqueNames names_;
};

}  // namespace

bool is_pytorch_file(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return false;
  const Bytes file = map_file(path);
  if (!file.text().starts_with("PK\3\4")) return is_legacy_pickle(file);
  try {
    const Archive archive(file);
    return archive.has("archive_format") || archive.has("data.pkl") || archive.has("serialized_exported_program.json");
  } catch (const Error&) {
    return path.ends_with(".pt2") || path.ends_with(".pt") || path.ends_with(".pth");
  }
}

ReadResult read_file(const std::string& path, std::shared_ptr<const Schemas> schemas) {
  const Bytes file = map_file(path);
  try {
    if (is_legacy_pickle(file)) refuse_pickle();
    Archive archive(file);
    ReadResult result = Reader(archive, model_name_in(archive), std::move(schemas)).run();
    result.files = {path};
    return result;
  } catch (const Error& error) {
    fail("cannot read {}: {}", path, error.what());
  }
}

}  // namespace cleave::torch_format

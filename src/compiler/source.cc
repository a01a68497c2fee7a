#include "compiler/source.h"

#include <filesystem>

#include "compiler/readers.h"
#include "targets/onnx/lowering.h"
#include "verify/sensitivity.h"

namespace cleave {

ModelSize size_of(const ReadResult& file) {
  ModelSize size{.opset = file.model->opset};
  for (const std::string& name : file.operators) ++size.operators[name];
  for (const std::string& path : file.files) size.file_bytes += std::filesystem::file_size(path);
  return size;
}

Source::Source(std::string path, Edits edits, SourceOptions options)
    : path_(std::move(path)),
      edits_(std::move(edits)),
      options_(std::move(options)),
      read_(read_model(path_, options_, edits_)),
      size_(size_of(read_)) {}

std::unique_ptr<Model> Source::fresh_model() const { return read_model(path_, options_, edits_).model; }

RuntimeSession Source::open(const SessionOptions& options) {
  if (!framework().empty() || edits_ != Edits{}) return open_rewritten(*fresh_model(), options);
  try {
    return RuntimeSession::open_file(path_, options);
  } catch (const Error& refusal) {
    // It refuses some harmless things, such as two nodes with one name, and has no CPU kernel for some fused operators.
    refusal_ = refusal.what();
    try {
      return open_rewritten(*fresh_model(), options);
    } catch (const Error&) {
      fail("ONNX Runtime cannot load {}: {}", path_, refusal.what());
    }
  }
}

RuntimeSession Source::open_perturbed(const SessionOptions& options, double relative) {
  const std::unique_ptr<Model> model = fresh_model();
  perturb_weights(*model, relative);
  return open_rewritten(*model, options);
}

RuntimeSession Source::open_rewritten(Model& model, const SessionOptions& options) {
  Rewriter rewriter(model, {});
  decompose_unwritable_nodes(rewriter);
  // A new folder each time: an earlier session may still map the files in the last one.
  scratch_ = std::make_unique<TemporaryFolder>();
  const std::string path = scratch_->file("source.onnx");
  onnx_format::write_file(model, path);
  return RuntimeSession::open_file(path, options);
}

}  // namespace cleave

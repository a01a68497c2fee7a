#include "compiler/source.h"

#include <filesystem>

#include "compiler/folder_contents.h"
#include "compiler/readers.h"
#include "compiler/writers.h"
#include "formats/common/file_kind.h"
#include "formats/openvino/openvino.h"
#include "partition/manifest.h"
#include "passes/folding.h"
#include "passes/fp16/fp16.h"
#include "runtime/environment.h"
#include "runtime/manifest_runner.h"
#include "runtime/registry.h"
#include "targets/openvino/target.h"
#include "verify/sensitivity.h"

namespace cleave {

ModelSize size_of(const ReadResult& file) {
  ModelSize size{.opset = file.model->opset};
  for (const std::string& name : file.operators) ++size.operators[name];
  for (const std::string& path : file.files) size.file_bytes += std::filesystem::file_size(path);
  return size;
}

Source::Source(const std::string& path, const Edits& edits, const SourceOptions& options)
    : path_(model_file_of(path)),
      is_edited_(edits != Edits{}),
      read_(read_model(path_, options, edits)),
      size_(size_of(read_)) {}

RuntimeSession Source::open(const SessionOptions& options) {
  if (is_manifest(path_))
    return options.substitutes ? open_manifest(path_, options) : open_rewritten(*model().clone(), options);
  if (framework() == openvino_format::kFramework) return open_ir(path_, options);
  if (!framework().empty() || is_edited_) return open_rewritten(*model().clone(), options);
  try {
    return RuntimeSession::open_file(path_, options);
  } catch (const UsageError&) {
    throw;
  } catch (const Error& refusal) {
    throw_if_environmental(refusal);
    if (!options.device.is_cpu()) throw;
    // It refuses some harmless things, such as two nodes with one name, and has no CPU kernel for some fused operators.
    if (refusal_.empty() && !options.optimise) refusal_ = refusal.what();
    try {
      const std::unique_ptr<Model> copy = model().clone();
      Rewriter rewriter(*copy, {});
      // It has hardly any CPU kernels for bfloat16.
      round_after_each_node(rewriter, DType::kBF16);
      return open_rewritten(*copy, options);
    } catch (const Error& error) {
      throw_if_environmental(error);
      fail("ONNX Runtime cannot load {}: {}", path_, refusal.what());
    }
  }
}

std::string Source::lower_precision() const { return recorded_precision(model()); }

RuntimeSession Source::open_as_on_a_gpu(const SessionOptions& options) {
  const std::unique_ptr<Model> model = read_.model->clone();
  OperatorRegistry registry;
  Rewriter rewriter(*model, {});
  // Weights that were transposed while running would all be in memory at once.
  rewriter.run(folding_rules(registry));
  round_after_each_node(rewriter, DType::kF16);
  return open_rewritten(*model, options);
}

RuntimeSession Source::open_perturbed(const SessionOptions& options, double relative) {
  const std::unique_ptr<Model> model = read_.model->clone();
  perturb_weights(*model, relative);
  return open_rewritten(*model, options);
}

RuntimeSession Source::open_rewritten(Model& model, const SessionOptions& options) {
  // A new folder each time: an earlier session may still map the files in the last one.
  scratch_ = std::make_unique<TemporaryFolder>();
  const std::string path = scratch_->file("source.onnx");
  write_as_onnx(model, path);
  return RuntimeSession::open_file(path, options);
}

}  // namespace cleave

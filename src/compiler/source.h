// A model as the user gave it, with their edits. It is read once, and whatever changes it takes a clone.
#pragma once

#include <string>

#include "base/output.h"
#include "cleave/compile.h"
#include "formats/onnx/onnx.h"
#include "runtime/session.h"

namespace cleave {

class Source {
 public:
  // A folder for onnxruntime-genai stands for its decoder.
  explicit Source(const std::string& path, const Edits& edits = {}, const SourceOptions& options = {});

  const std::string& path() const { return path_; }
  // As read and edited, and otherwise untouched.
  const Model& model() const { return *read_.model; }
  const ModelSize& size() const { return size_; }
  const std::vector<std::string>& files() const { return read_.files; }
  // Empty for ONNX.
  const std::string& framework() const { return read_.framework; }
  const std::vector<std::string>& warnings() const { return read_.warnings; }
  // What --precision it was compiled with, unless that was fp32.
  std::string lower_precision() const;
  bool uses_kernels() const { return model().domains.contains(std::string(kCleaveDomain)); }

  // The file itself, or our unoptimised rewriting of it if it is not ONNX, has edits, or ONNX Runtime refuses it.
  RuntimeSession open(const SessionOptions& options);
  // Why ONNX Runtime refused the file itself with its optimiser off; empty if it did not.
  const std::string& refusal() const { return refusal_; }
  // Our rewriting of it, in which each fp16 node rounds its results.
  RuntimeSession open_as_on_a_gpu(const SessionOptions& options);
  // Our rewriting of it, with the weights perturbed by up to this share.
  RuntimeSession open_perturbed(const SessionOptions& options, double relative);

 private:
  RuntimeSession open_rewritten(Model& model, const SessionOptions& options);

  std::string path_;
  bool is_edited_;
  ReadResult read_;
  ModelSize size_;
  std::string refusal_;
  std::unique_ptr<TemporaryFolder> scratch_;
};

ModelSize size_of(const ReadResult& file);

}  // namespace cleave

// Describes a model, and this installation.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "cleave/compile.h"

namespace cleave {

struct TensorInfo {
  std::string name;
  // "f32[batch,3,224,224]"
  std::string type;
};

struct ModelInfo {
  std::string model;
  std::string producer;
  ModelSize size;
  std::vector<TensorInfo> inputs;
  std::vector<TensorInfo> outputs;
  // The elements of all constants, shapes and axes aside.
  int64_t parameters = 0;
  // Of convolutions and matrix products, a multiply-add counting as two. A free batch counts as 1.
  double flops = 0;
  // False if the sizes of some are unknown, so that `flops` is only a lower bound.
  bool flops_are_complete = true;
  // The named sizes that `dims` did not fix, the batch aside.
  std::vector<std::string> free_dims;
};

CLEAVE_API ModelInfo inspect(const std::string& model, const std::map<std::string, int64_t>& dims = {},
                             const SourceOptions& source = {});

struct SystemInfo {
  std::string version;
  std::string onnxruntime_version;
  std::string onnxruntime_path;
  // ONNX Runtime's execution providers.
  std::vector<std::string> devices;
  std::string kernels_path;
  std::string instruction_set;
};

CLEAVE_API SystemInfo system_info();

// The kernel library, for ONNX Runtime's `register_custom_ops_library`.
CLEAVE_API std::string kernels_path();

// For a program that is being interrupted and is about to exit: removes all unfinished output. Call it from an ordinary
// thread, not from a signal handler. Nothing can be written afterwards.
CLEAVE_API void abandon_unfinished_output();

}  // namespace cleave

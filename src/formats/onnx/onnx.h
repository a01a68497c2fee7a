// Reads and writes ONNX files. This header is free of protobuf.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "cleave/compile.h"
#include "formats/common/read_result.h"

namespace cleave::onnx_format {

// The newest opset whose operators we have checked against our table. A newer model passes through unoptimised.
inline constexpr int kNewestOpset = 29;

struct ReadOptions {
  // Keeps calls of `ai.cleave` functions as nodes, to look at a compiled model. Other functions are always inlined.
  bool keep_cleave_operators = false;
};

// Weights stay in their files, mapped. Throws Error with the cause for anything that is not a valid model.
ReadResult read_file(const std::string& path, const ReadOptions& options = {});
// For a model without external data.
ReadResult read_bytes(const Bytes& bytes, const ReadOptions& options = {});

struct DataFileLayout {
  // Beside the model. By default the model's own name, with ".data" added.
  std::string name;
  // No file gets larger, the model's own included. Further weights go into NAME_1, NAME_2 and so on.
  uint64_t largest_file = UINT64_MAX;
};

struct WriteOptions {
  // Told the share of the weights that has been written.
  std::function<void(double)> progress;
  DataFileLayout data_file;
  WeightPlace weights = WeightPlace::kAutomatic;
  // Leaves out the operators' bodies, so that the file runs only with the kernel library.
  bool omits_bodies = false;
  // Joins short steps into Chains. Not for a model that gives out its inner values, since a Chain holds all its
  // outputs at once.
  bool makes_chains = false;
};

struct SharingModel {
  const Model* model;
  std::string path;
  bool omits_bodies = false;
};

// One weight at a time is in memory.
void write_file(const Model& model, const std::string& path, const WriteOptions& options = {});
// Writes models of one folder with one data file, which has each distinct weight once.
void write_with_shared_weights(const std::vector<SharingModel>& models, const std::string& data_path);
// Rewrites a file without its operators' bodies.
void remove_bodies(const std::string& path);
// With the weights inside.
std::string write_bytes(const Model& model);

std::shared_ptr<const Schemas> schemas();

}  // namespace cleave::onnx_format

// PyTorch's symbolic sizes as Dims.
#pragma once

#include <map>
#include <string>

#include "formats/torch/program.h"

namespace cleave::torch_format {

// A size in SymPy's spelling, with a named dimension for each of its symbols.
Dim parse_size(std::string_view expression);

class SizeTable {
 public:
  // Each size that varies becomes a named dimension: "s7", or "8*s3" for a derived one.
  Type input_type(const TensorMeta& meta);
  // In terms of the inputs' dimensions. Any other symbol is an unknown of its own.
  Type type_of(const TensorMeta& meta);

 private:
  std::map<std::string, Dim, std::less<>> symbols_;
  std::map<std::string, Dim> expressions_;
};

}  // namespace cleave::torch_format

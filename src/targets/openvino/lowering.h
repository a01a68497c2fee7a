// One node while it is turned into OpenVINO's layers, and the table of how.
//
// A layer is an opaque node whose domain is its opset, such as "opset8". A lowering may also add ordinary nodes, which
// are lowered in their turn, so every port of the file has a type that was inferred.
#pragma once

#include "formats/common/emitter.h"
#include "formats/common/names.h"

namespace cleave::openvino_format {

struct Layer {
  std::string_view type;
  int opset = 1;
};

class Lowering final : public Emitter {
 public:
  explicit Lowering(Node& source);

  // Null if it is omitted.
  Value* input(size_t index) const { return node.input(index); }
  Value* input_or(size_t index, Value* fallback) const { return input(index) != nullptr ? input(index) : fallback; }
  const Type& result_type() const { return node.output()->type(); }
  // For operators outside our table, whose defaults are not filled in.
  int64_t integer(std::string_view name, int64_t fallback) const;
  float real(std::string_view name, float fallback) const;
  std::string text(std::string_view name, std::string_view fallback) const;
  // "true" or "false".
  Attribute flag(std::string_view key, std::string_view source_name) const {
    return truth(key, integer(source_name, 0) != 0);
  }
  static Attribute truth(std::string_view key, bool value) { return {key, value ? "true" : "false"}; }

  // A layer whose one output has the type of the node's first.
  Value* layer(Layer kind, Values inputs, Attributes settings = {});
  Values layer_giving(const Types& types, Layer kind, Values inputs, Attributes settings = {});

  const Node& node;
  const Attributes& attributes;
};

// Gives the node's outputs, or the first few of them. Throws Error for a form that OpenVINO lacks.
using Lower = Values (*)(Lowering& lowering);
using Lowerings = NameTable<Lower>;

// A file to a family.
void add_math_lowerings(Lowerings& table);
void add_shape_lowerings(Lowerings& table);
void add_image_lowerings(Lowerings& table);
void add_transformer_lowerings(Lowerings& table);
void add_recurrent_lowerings(Lowerings& table);
void add_quantiser_lowerings(Lowerings& table);

}  // namespace cleave::openvino_format

// One node while it is turned into OpenVINO's layers, and the table of how.
//
// A layer is an opaque node whose domain is its opset, such as "opset8". A lowering may also add ordinary nodes, which
// are lowered in their turn, so every port of the file has a type that was inferred.
#pragma once

#include "formats/common/emitter.h"
#include "formats/common/names.h"
#include "ir/named_attributes.h"
#include "rewrite/patch.h"

namespace cleave::openvino {

struct Layer {
  std::string_view type;
  int opset = 1;
};

const OpDef& layer_op(Layer kind);

// A layer's attributes go by the names that they have in OpenVINO's XML.
using Setting = NamedAttribute;
using Settings = NamedAttributes;

class Lowering final : public Emitter {
 public:
  // All that it adds goes into the patch.
  Lowering(const Node& root, Patch& into);

  Value* constant(const Tensor& tensor) override { return patch.constant(tensor); }

  // Null if it is omitted.
  Expr input(size_t index) { return {*this, node.input(index)}; }
  Exprs inputs() { return exprs_of(*this, node.inputs()); }
  Expr input_or(size_t index, Expr fallback) { return input(index) != nullptr ? input(index) : fallback; }
  const Type& result_type() const { return node.output()->type(); }
  // "true" or "false".
  Setting flag(std::string_view key, Attr<bool> source) const { return truth(key, node.get_or(source, false)); }
  static Setting truth(std::string_view key, bool value) { return {key, value ? "true" : "false"}; }

  // A layer whose one output has the type of the node's first.
  Expr layer(Layer kind, const Exprs& operands, Settings settings = {});
  Exprs layer_giving(const Types& types, Layer kind, const Exprs& operands, Settings settings = {});

  const Node& node;
  const Attributes& attributes;
  // A node with a subgraph must be added to this directly.
  Patch& patch;

 private:
  Node& place(std::unique_ptr<Node> made) override;
  Node& named_after_root(Node& added) const;
};

// Gives the node's outputs, or the first few of them. Declines a form that OpenVINO lacks.
using Lower = Exprs (*)(Lowering& lowering);
using Lowerings = NameTable<Lower>;

// A file to a family.
void add_math_lowerings(Lowerings& table);
void add_shape_lowerings(Lowerings& table);
void add_image_lowerings(Lowerings& table);
void add_transformer_lowerings(Lowerings& table);
void add_recurrent_lowerings(Lowerings& table);
void add_quantiser_lowerings(Lowerings& table);

}  // namespace cleave::openvino

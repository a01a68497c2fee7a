// The definition of an operator: all that cleave knows of it. The table of them is in ops/.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "ir/attribute_schema.h"
#include "ir/type.h"

namespace cleave {

class Builder;
class Node;
class Value;

using Types = std::vector<Type>;
using Values = std::vector<Value*>;

inline constexpr std::string_view kCleaveDomain = "ai.cleave";

enum Trait : uint32_t {
  // Nothing is known of it: never folded or merged, and rewritten only by a rule that names it.
  kOpaque = 1 << 0,
  // May give another result on each run.
  kRandom = 1 << 1,
  // Each output element depends only on the same element of the inputs, which broadcast.
  kElementwise = 1 << 2,
  // Its two inputs may be swapped.
  kCommutative = 1 << 3,
  // The output is the first input's elements in the same order, under another shape.
  kReshapes = 1 << 4,
  // Reduces its first input over the axes in its second.
  kReduces = 1 << 5,
  // A rounding error in a float input can change the result by far more.
  kDiscontinuous = 1 << 6,
  // A matrix product, convolution, attention or the like: one of the layers that take a model's time.
  kComputeBound = 1 << 7,
  // Slides a window over an image. Its strides, dilations and pads are filled in when a node is made.
  kSlidesWindow = 1 << 8,
  // The size of its result depends on the data, but never passes a small multiple of the input's.
  kBoundedResult = 1 << 9,
  // --precision fp16 leaves its operands in float32.
  kNoFp16Form = 1 << 10,
  // Its image operands and results are [batch, spatial axes..., channels].
  kChannelsLast = 1 << 11,
  // Its kernel can apply elementwise steps to the result before storing it.
  kHasEpilogue = 1 << 12,
  // It has no entry in the table, so its attributes are not declared. ONNX's schemas check them when it is written.
  kUndeclaredAttributes = 1 << 13,
  // The kernel library's Linear in any number format. Only the inputs that hold the weights differ among those.
  kLinearLayer = 1 << 14,
};

struct OpDef {
  static constexpr int kAnyNumber = 1 << 30;

  std::string_view name;
  // Empty for standard ONNX operators, which take the form of the newest opset.
  std::string_view domain;
  // The first `min_inputs` must be present.
  int min_inputs = 0;
  int max_inputs = kAnyNumber;
  uint32_t traits = 0;
  AttributeSchema attributes;

  // Completes attributes that depend on the inputs' ranks: negative axes, omitted strides.
  void (*normalise)(const Node& node, Attributes& attributes) = nullptr;
  // The outputs' types. Throws Error for inputs that cannot be valid. An empty result leaves it to ONNX's own schemas.
  Types (*infer)(const Node& node) = nullptr;
  // Floating-point operations, a multiply-add counting as two. Called only when inputs and outputs have shapes.
  Dim (*flops)(const Node& node) = nullptr;
  // Computes the same from plainer operators, for a target that lacks this one; empty if it cannot. For an `ai.cleave`
  // operator this is the function body in the written file, and then no input is a known constant.
  Values (*decompose)(const Node& node, Builder& builder) = nullptr;

  bool has(Trait trait) const { return (traits & trait) != 0; }
  // Why a node of this operator cannot have these attributes. Empty if it can.
  std::string attribute_violation(const Attributes& given) const {
    return has(kUndeclaredAttributes) ? "" : attributes.violation(given);
  }
};

}  // namespace cleave

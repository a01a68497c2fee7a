// Which operators the HTP computes rightly on 16-bit integers, and what each needs of its operands.
#pragma once

#include "ir/node.h"

namespace cleave::htp {

enum class Role : uint8_t {
  // It has no float32 result, converts types, or is evaluated when the model is loaded.
  kUntouched,
  // It has no integer form, or one that is refused or wrong.
  kFloatOnly,
  // Its result consists of elements of its first input, and so shares their encoding.
  kMove,
  // Each of its float operands and results has an encoding of its own.
  kArithmetic,
  // A product whose second factor is computed.
  kProduct,
  // A normalisation, with a constant gain and bias.
  kNorm,
  // A convolution or a product, with constant weights and bias.
  kLayer,
};

Role role_of(const Node& node);

struct Bounds {
  double low;
  double high;
};
// For a Relu, or a Clip with constant bounds.
std::optional<Bounds> bounds_of(const Node& node);

// Whether the operand is a float32 tensor that the node computes with, as opposed to an index or a setting.
bool is_data(const Node& node, size_t index);

// Whether the HTP's compiler would fuse this operand of a Mul with its neighbours, into a 16-bit kernel that gives
// noise for some shapes. Converting the operand to another encoding prevents that. It looks through QDQ.
bool is_fused_wrongly(const Node& node, size_t index);

}  // namespace cleave::htp

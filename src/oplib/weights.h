// Reads a product's weights, with a class for each number format. The adapters of Linear and Convolution take one.
//
// `k` lists the axes that a sum runs over: a window's, and then the input channels. A format has
//
//   may_use_tiles()                    whether the node allows them, or they would change nothing
//   kAllowsRoughActivations            as kernels::Activation::is_rough
//   kMagnitudes, kGateMagnitudes       the inputs that set the size of the weights: they themselves, or their scales
//   measures_input()                   whether the quantiser depends on the input as it is stored
//   weights(call, columns, k)          the matrix
//   gate(call, columns, k)             the gate's, whose panels are null if there is none
//   quantiser(call, input, k)          how the other operand is rounded
#pragma once

#include "kernels/weight_survey.h"
#include "oplib/operator.h"

namespace cleave::oplib {

// [panels, lines..., 16], and then `per_line` if a column has several numbers in each line.
Ints packed_shape(int64_t columns, const Ints& lines, int64_t per_line = 1);
// The length of a sum of 8-bit products, with its padding. Fails if it could overflow.
int64_t padded_for_bytes(const Ints& k);
int64_t read_rotation(const Attributes& attributes, const abi::Setting<int64_t>& key);
// Fails unless pixels of so many channels can be rounded on their own.
void check_rounded_channels(int64_t channels, int64_t rotation);

inline const std::byte* as_bytes(const void* data) { return static_cast<const std::byte*>(data); }

// A required input with one entry for each column of the panels.
template <class T>
const T* read_by_column(const Invocation& call, const abi::PortOf<T>& port, int64_t columns) {
  return call.input(port, /*is_required=*/true).with_shape(packed_shape(columns, {}));
}

// Checks that they are [panels, k..., 16]. Null if they are absent.
const float* float_panels(const Input& weights, int64_t columns, const Ints& k);

// Null unless that input is a constant of floats.
std::unique_ptr<kernels::WeightSurvey> survey_of(const Attributes& attributes, const abi::Port& port);

// A format whose kernels take the other operand as it is, or round it in a way of their own.
class FormatWithoutQuantiser {
 public:
  static constexpr bool kAllowsRoughActivations = false;

  explicit FormatWithoutQuantiser(const Attributes& attributes) : may_use_tiles_(attributes.get(abi::kTiles)) {}

  bool may_use_tiles() const { return may_use_tiles_; }
  static bool measures_input() { return false; }
  static kernels::Quantiser quantiser(const Invocation& /*call*/, const Input& /*input*/, const Ints& /*k*/) {
    return {};
  }

 private:
  bool may_use_tiles_;
};

class FloatFormat : public FormatWithoutQuantiser {
 public:
  static constexpr auto kMagnitudes = abi::kWeights.values;
  static constexpr auto kGateMagnitudes = abi::kGate.values;

  explicit FloatFormat(const Attributes& attributes)
      : FormatWithoutQuantiser(attributes),
        survey_(survey_of(attributes, abi::kWeights.values)),
        gate_survey_(survey_of(attributes, abi::kGate.values)) {}

  kernels::Weights weights(const Invocation& call, int64_t columns, const Ints& k) const;
  kernels::Weights gate(const Invocation& call, int64_t columns, const Ints& k) const;

 private:
  std::unique_ptr<kernels::WeightSurvey> survey_;
  std::unique_ptr<kernels::WeightSurvey> gate_survey_;
};

class Int16Format : public FormatWithoutQuantiser {
 public:
  static constexpr auto kMagnitudes = abi::int16::kWeights.scales;
  static constexpr auto kGateMagnitudes = abi::int16::kGate.scales;

  using FormatWithoutQuantiser::FormatWithoutQuantiser;

  kernels::Weights weights(const Invocation& call, int64_t columns, const Ints& k) const;
  kernels::Weights gate(const Invocation& call, int64_t columns, const Ints& k) const;

 private:
  kernels::Weights read(const Invocation& call, const abi::Int16Weights& ports, int64_t columns, const Ints& k) const;
};

class Int8Format {
 public:
  static constexpr bool kAllowsRoughActivations = true;
  static constexpr auto kMagnitudes = abi::int8::kWeights.scales;
  static constexpr auto kGateMagnitudes = abi::int8::kGate.scales;

  explicit Int8Format(const Attributes& attributes);

  static bool may_use_tiles() { return true; }
  bool measures_input() const { return is_dynamic_; }
  static kernels::Weights weights(const Invocation& call, int64_t columns, const Ints& k);
  static kernels::Weights gate(const Invocation& call, int64_t columns, const Ints& k);
  kernels::Quantiser quantiser(const Invocation& call, const Input& input, const Ints& k) const;

 private:
  kernels::Quantiser settings_;
  // Whether the scale and the zero point follow from each input's range.
  bool is_dynamic_ = false;
};

}  // namespace cleave::oplib

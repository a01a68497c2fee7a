#include "targets/cpu/int8_gain.h"

#include "operators/attention/attention.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

constexpr double kInt16MultiplyAddsPerCycle = 64;
constexpr double kInt8MultiplyAddsPerCycle = 128;
// To fetch it from memory. An embedding is hardly read, but this gives its bytes a worth beside those of the weights.
constexpr double kCyclesPerWeightByte = 0.125;
// Beyond what packing it in 16 bits takes.
constexpr double kCyclesToRotateAnElement = 0.2;
constexpr double kCyclesToGatherAnElement = 0.25;

double weights_in(const Node& layer) {
  const Tensor& weights = *layer.input(layer.is(op::Gather) ? 0 : abi::kWeights.values.index)->constant();
  return static_cast<double>(weights.count()) * (is_gated(layer) ? 2 : 1);
}

double rows_of(const Node& layer, double output_elements) {
  return output_elements / static_cast<double>(layer.get(abi::kChannels));
}

// In 16 bits these use Winograd's method, which bytes have too few digits for.
bool has_winograd_form(const Node& layer) {
  if (!layer.is(op::Convolution)) return false;
  const Ints& window = layer.get(attr::kKernelShape);
  return (window == Ints{3, 3} || window == Ints{1, 3, 3}) && all_equal_to(layer.get(attr::kStrides), 1) &&
         all_equal_to(layer.get(attr::kDilations), 1);
}

// The time of such a convolution over that of a direct one. Its transforms of the weights weigh on small images, and
// those of the pixels on few channels. The numbers fit the layers of ResNet-50 on an Ice Lake Xeon.
double winograd_share(const Node& layer, double rows) {
  const auto channels = static_cast<double>(layer.get(abi::kChannels));
  const double products = layer.get(abi::convolution::kUpsample) == 2 ? 0.2 : 0.3;
  return std::min(products + 100 / rows + 35 / channels, 1.0);
}

// For each patch whose pixels are rotated apart: finding its scale, and multiplying the zeros that pad K. With 32
// channels in and out, as in the last layers of a vocoder, that is more than the bytes save.
double cycles_to_assemble_a_patch(const Node& layer, int64_t inputs) {
  constexpr double kCyclesToScaleAPatch = 50;
  const int64_t taps = layer.is(op::Convolution) ? product(layer.get(attr::kKernelShape)) : 1;
  if (taps == 1 || inputs % abi::int8::kRotations.back() != 0) return 0;
  const int64_t padding = (abi::int8::kPaddedTo - taps * inputs % abi::int8::kPaddedTo) % abi::int8::kPaddedTo;
  return kCyclesToScaleAPatch + static_cast<double>(padding * layer.get(abi::kChannels)) / kInt8MultiplyAddsPerCycle;
}

// The kernel skips the keys that such a mask hides.
bool may_be_causal(const Node& attention) {
  const auto differs_by_query = [&](size_t place) {
    const Value* mask = attention.input(place);
    return mask != nullptr && mask->has_shape() && mask->rank() >= 2 && mask->dim(-2) != 1;
  };
  return differs_by_query(abi::attention::kBias) || differs_by_query(abi::attention::kKeep);
}

}  // namespace

double multiply_adds_of(const Node& layer, double output_elements) {
  return rows_of(layer, output_elements) * weights_in(layer);
}

double byte_scores_gain(const Node& attention, double output_elements, double keys) {
  constexpr double kCyclesToRoundAnElement = 1.2;
  const double query_elements = output_elements / static_cast<double>(attention.get(abi::attention::kValueSize)) *
                                static_cast<double>(attention.get(abi::kHeadSize));
  const double seen = may_be_causal(attention) ? keys / 2 : keys;
  const double saving = seen / kInt16MultiplyAddsPerCycle - seen / kInt8MultiplyAddsPerCycle;
  const double key_elements =
      keys * static_cast<double>(attention.get(abi::attention::kKvHeads) * attention.get(abi::kHeadSize));
  return query_elements * saving - (query_elements + key_elements) * kCyclesToRoundAnElement;
}

double int4_gain(const Node& layer) { return weights_in(layer) / 2 * kCyclesPerWeightByte; }

double int8_gain(const Node& layer, double output_elements) {
  const double fetching = weights_in(layer) * kCyclesPerWeightByte;
  if (layer.is(op::Gather)) return fetching;
  const double rows = rows_of(layer, output_elements);
  const double work = multiply_adds_of(layer, output_elements);
  const auto inputs = static_cast<double>(layer.input(abi::kInput)->dim(-1).value());
  const double narrow = work / kInt8MultiplyAddsPerCycle + rows * inputs * kCyclesToRotateAnElement;
  const double wide = work / kInt16MultiplyAddsPerCycle;
  if (!has_winograd_form(layer))
    return fetching + wide - narrow - rows * cycles_to_assemble_a_patch(layer, static_cast<int64_t>(inputs));
  // Both direct forms gather patches, but Winograd's does not.
  return fetching + wide * winograd_share(layer, rows) - narrow - rows * 9 * inputs * kCyclesToGatherAnElement;
}

}  // namespace cleave

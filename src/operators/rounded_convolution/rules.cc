// The rounding of a convolution's input moves into the convolution before it, where the floats are still in the cache.
// The integers stay the same. It takes three rules, so that each replaces one node where that node stands.
#include <algorithm>

#include "operators/rounded_convolution/rounded_convolution.h"
#include "targets/cpu/families.h"

namespace cleave {
namespace {

namespace stored = abi::rounded;
namespace int8 = abi::int8;

bool has_one_tap(const Node& convolution) { return all_equal_to(convolution.get(attr::kKernelShape), 1); }

bool is_plain(const Node& convolution) {
  const bool may_have_prologue = is_one_of(convolution, {&op::Convolution, &op::ConvolutionInt8});
  return !may_have_prologue || !has_prologue(convolution);
}

// Rounding pixels that a window steps over would be wasted.
bool suits_rounded_pixels(const Node& convolution) {
  const Value& input = *convolution.input(abi::kInput);
  const std::optional<int64_t> channels = input.has_shape() ? input.dim(-1).constant() : std::nullopt;
  return is_plain(convolution) && channels && *channels % int8::kPaddedTo == 0 &&
         std::ranges::equal(convolution.get(attr::kStrides), convolution.get(attr::kKernelShape), std::less_equal());
}

// Whether this use of a tensor starts by rounding each of its pixels alone, in a way that is known before it runs.
bool rounds_pixels(const Use& use) {
  const Node& reader = *use.user;
  if (use.index != abi::kInput || !is_one_of(reader, {&op::ConvolutionInt8, &op::ConvolutionToBytes})) return false;
  const std::string& quantiser = reader.get(int8::kQuantiser);
  const auto is_constant = [&](size_t place) {
    return reader.input(place) != nullptr && reader.input(place)->constant() != nullptr;
  };
  return (quantiser == int8::kRotatedPixels || (quantiser == int8::kRotatedRows && has_one_tap(reader))) &&
         suits_rounded_pixels(reader) && is_constant(int8::kCentre) && is_constant(int8::kSmoothing);
}

// y = ConvolutionInt8(x), where a convolution rounds y  =>  bytes, scales, y = ConvolutionToBytes(x, centre, smoothing)
Outcome round_output(const Node& root, Patch& patch) {
  const std::string& quantiser = root.get(int8::kQuantiser);
  if (quantiser != int8::kRotatedRows && quantiser != int8::kRotatedPixels) return no_match();
  const auto& uses = root.output()->uses();
  const auto use = std::ranges::find_if(
      uses, [&](const Use& one) { return &one.user->graph() == &root.graph() && rounds_pixels(one); });
  if (use == uses.end()) return no_match();
  if (!is_plain(root)) return decline("it normalises, scales or upsamples its input");
  const Node& reader = *use->user;
  Values inputs = inputs_with(root.inputs(), stored::kOutputCentre, reader.input(int8::kCentre));
  inputs = inputs_with(inputs, stored::kOutputSmoothing, reader.input(int8::kSmoothing));
  const OpDef& op = root.is(op::ConvolutionInt8) ? op::ConvolutionToBytes : op::ConvolutionBetweenBytes;
  const Attributes attributes =
      op.attributes.declared_among(root.attributes())
          .with({{stored::kOutputRotation, reader.get(int8::kRotation)}, {stored::kOutputFloats, true}});
  return patch.replace(root, patch.add_node({op, inputs, attributes, stored::kOutputs.size()}).output(stored::kFloats));
}

// ConvolutionInt8(y), where bytes, scales, y = ConvolutionToBytes(...)  =>  ConvolutionFromBytes(bytes, scales)
Outcome read_rounded_input(const Node& root, Patch& patch) {
  const Value& floats = *root.input(abi::kInput);
  const Node* producer = floats.producer();
  if (producer == nullptr || !writes_rounded_pixels(*producer) || floats.output_index() != stored::kFloats)
    return no_match();
  const auto is_by_root = [&](const Use& use) { return use.user == &root && rounds_pixels(use); };
  if (std::ranges::none_of(floats.uses(), is_by_root)) return no_match();
  if (producer->input(stored::kOutputCentre) != root.input(int8::kCentre) ||
      producer->input(stored::kOutputSmoothing) != root.input(int8::kSmoothing) ||
      producer->get(stored::kOutputRotation) != root.get(int8::kRotation)) {
    return decline("the bytes are rounded for another convolution");
  }
  Values inputs = inputs_with(root.inputs(), stored::kInputScales, producer->output(stored::kScales));
  inputs[stored::kInputBytes] = producer->output(stored::kBytes);
  const OpDef& op = root.is(op::ConvolutionInt8) ? op::ConvolutionFromBytes : op::ConvolutionBetweenBytes;
  const Attributes attributes =
      op.attributes.declared_among(root.attributes()).with({{int8::kQuantiser, std::string(int8::kRotatedPixels)}});
  return patch.replace(root, patch.add_node({op, inputs, attributes, root.output_count()}).outputs());
}

// bytes, scales, unread = ConvolutionToBytes(...)  =>  bytes, scales = ConvolutionToBytes(...)
Outcome drop_unread_floats(const Node& root, Patch& patch) {
  if (root.output_count() <= stored::kFloats || !root.output(stored::kFloats)->uses().empty()) return no_match();
  const Node& narrow = patch.add_node(
      {root.op(), root.inputs(), root.attributes().with({{stored::kOutputFloats, false}}), stored::kFloats.index});
  patch.replace(root.output(stored::kBytes), narrow.output(stored::kBytes));
  return patch.replace(root.output(stored::kScales), narrow.output(stored::kScales));
}

}  // namespace

bool may_get_rounded_pixels(const Node& convolution) {
  const Node* producer = convolution.input(abi::kInput)->produced_by(op::Convolution);
  return producer != nullptr && is_plain(*producer) && suits_rounded_pixels(convolution);
}

Rules rounded_convolution_rules() {
  return {{"round-output",
           "an 8-bit convolution rounds its result for the next",
           {&op::ConvolutionInt8, &op::ConvolutionFromBytes},
           round_output,
           RuleKind::kLowering},
          {"read-rounded-input",
           "an 8-bit convolution reads the bytes that the one before has rounded for it",
           {&op::ConvolutionInt8, &op::ConvolutionToBytes},
           read_rounded_input,
           RuleKind::kLowering},
          {"drop-unread-floats",
           "a convolution whose result is read only as bytes writes no floats",
           {&op::ConvolutionToBytes, &op::ConvolutionBetweenBytes},
           drop_unread_floats,
           RuleKind::kLowering}};
}

}  // namespace cleave

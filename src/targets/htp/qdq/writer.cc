#include "targets/htp/qdq/writer.h"

#include <map>

#include "analysis/operands.h"
#include "targets/htp/htp.h"
#include "targets/htp/qdq/roles.h"
#include "tensor/recipes.h"

namespace cleave::htp {
namespace {

// Gives a computed operand as it comes out of a DequantizeLinear with this encoding.
using RoundOperand = std::function<Value*(Value* operand, const Encoding& encoding)>;

const Encoding& encoding_in(const Calibrated& calibrated, const Value* value) {
  const Encoding* encoding = calibrated.activations.encoding_of(*value);
  if (encoding == nullptr) bug("\"{}\" is quantised, but has no encoding", value->label());
  return *encoding;
}

// `operands` stand for the inputs of `node`, which is a calibrated one.
Values dequantised_operands(Builder& builder, const Calibrated& calibrated, const Node& node, Values operands,
                            NumberFormat number_format, const RoundOperand& round) {
  const Role role = role_of(node);
  if (role == Role::kLayer || role == Role::kNorm) {
    const Encoding& input = encoding_in(calibrated, node.input(0));
    operands = {round(operands[0], input)};
    const bool is_narrow = number_format == NumberFormat::kNarrow;
    const Values parameters =
        role == Role::kNorm
            ? add_norm_parameters(builder, node, input)
            : add_parameters(builder, node, input, is_narrow ? calibrated.narrow.at(&node) : wide_weights(node, input));
    operands.insert(operands.end(), parameters.begin(), parameters.end());
    return operands;
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!is_data(node, i)) continue;
    const Encoding& own = encoding_in(calibrated, node.input(i));
    Encoding wanted = is_fused_wrongly(node, i) ? unfused_encoding(own) : own;
    // The provider would narrow a second factor in uint16 to 8 bits.
    if (role == Role::kProduct && i == 1) wanted = signed_encoding(own.range());
    if (const Tensor* constant = operands[i]->constant()) {
      operands[i] = add_encoded(builder, *constant, wanted);
      continue;
    }
    // It has its own encoding first, in which it can pass between segments.
    operands[i] = round(operands[i], own);
    if (wanted != own) operands[i] = round(operands[i], wanted);
  }
  return operands;
}

// Whether it is a Relu or a Clip whose operand's encoding holds nothing beyond its bounds.
bool is_done_by_rounding(const Calibrated& calibrated, const Node& node) {
  const std::optional<Bounds> bounds = bounds_of(node);
  if (!bounds) return false;
  const Encoding& encoding = encoding_in(calibrated, node.input(0));
  const Range range = encoding.range();
  const bool is_within =
      range.low >= bounds->low - encoding.scale / 2 && range.high <= bounds->high + encoding.scale / 2;
  return is_within && encoding == encoding_in(calibrated, node.output());
}

class QdqWriter {
 public:
  explicit QdqWriter(const Calibrated& calibrated) : calibrated_(calibrated) {}

  // Adds the new form just before `copy`, and hands it the readers.
  void rewrite(const Node& node, Node& copy, NumberFormat number_format) {
    GraphBuilder builder(copy);
    if (number_format <= NumberFormat::kWide) {
      write_in_integers(builder, node, copy, number_format);
    } else if (number_format == NumberFormat::kHalf) {
      write_in_fp16(builder, copy);
    } else if (number_format == NumberFormat::kUnchanged && copy.is(op::Gelu) && role_of(node) != Role::kUntouched) {
      Graph::replace_uses(*copy.output(), *add_accurate_gelu(builder, copy, copy.input(0)));
    } else {
      keep_in_floats(builder, node, copy);
    }
  }

 private:
  Value* round(Builder& builder, Value* operand, const Encoding& encoding) {
    Value*& result = rounded_[{operand, encoding}];
    if (result == nullptr) result = labelled_rounding(builder, operand, encoding, operand->label());
    return result;
  }

  // The integers may come to be a segment's output, whose name the manifest has.
  static Value* labelled_rounding(Builder& builder, Value* x, const Encoding& encoding, const std::string& label) {
    Value* result = add_rounding(builder, x, encoding);
    if (!label.empty()) result->producer()->input(0)->set_label(label + ".q");
    return result;
  }

  static Node& add_in_place_of(Builder& builder, const Node& copy, const Values& operands) {
    Node& added = builder.add_like(copy, operands);
    Graph::set_origins(added, copy.origins());
    return added;
  }

  void write_in_integers(Builder& builder, const Node& node, const Node& copy, NumberFormat number_format) {
    const Values operands = dequantised_operands(builder, calibrated_, node, copy.inputs(), number_format,
                                                 std::bind_front(&QdqWriter::round, this, std::ref(builder)));
    if (is_done_by_rounding(calibrated_, node)) {
      rounded_[{operands[0], encoding_in(calibrated_, node.output())}] = operands[0];
      Graph::replace_uses(*copy.output(), *operands[0]);
      return;
    }
    const Node& added = add_in_place_of(builder, copy, operands);
    for (size_t i = 0; i < added.output_count(); ++i) {
      const Encoding& encoding = encoding_in(calibrated_, node.output(i));
      Value* result = labelled_rounding(builder, added.output(i), encoding, copy.output(i)->label());
      rounded_[{result, encoding}] = result;
      Graph::replace_uses(*copy.output(i), *result);
    }
  }

  Value* in_fp16(Builder& builder, Value* x) {
    if (x->constant() != nullptr) return builder.constant(converted(*x->constant(), DType::kF16));
    Value*& half = halves_[x];
    if (half == nullptr) half = builder.add(op::Cast, {x}, {{attr::kTo, DType::kF16}});
    return half;
  }

  // The Casts keep the provider from taking it for a quantised node because its neighbours are.
  void write_in_fp16(Builder& builder, const Node& copy) {
    Values operands = copy.inputs();
    for (size_t i = 0; i < operands.size(); ++i) {
      const bool is_float32 = operands[i] != nullptr && operands[i]->dtype() == DType::kF32;
      if (is_float32 && (i == 0 || !copy.is(op::Resize))) operands[i] = in_fp16(builder, operands[i]);
    }
    const Values results = copy.is(op::Gelu) ? Values{add_accurate_gelu(builder, copy, operands[0])}
                                             : add_in_place_of(builder, copy, operands).outputs();
    for (size_t i = 0; i < results.size(); ++i) {
      Value* result = results[i];
      if (result->is_omitted()) continue;
      if (result->dtype() != copy.output(i)->dtype()) {
        result = builder.add(op::Cast, {result}, {{attr::kTo, DType::kF32}});
        halves_[result] = results[i];
      }
      result->set_label(copy.output(i)->label());
      Graph::replace_uses(*copy.output(i), *result);
    }
  }

  // Between quantised tensors ONNX Runtime rounds a layer's float weights to 8 bits by itself, on any device.
  void keep_in_floats(Builder& builder, const Node& node, Node& copy) const {
    if (role_of(node) != Role::kLayer || node.is(op::MatMul) || !is_dequantised(copy.input(0))) return;
    const auto is_finite_or_absent = [](const Value* input) {
      return input == nullptr || is_finite(*input->constant());
    };
    if (!is_finite_or_absent(node.input(1)) || !is_finite_or_absent(node.input(2))) return;
    const Encoding& input = encoding_in(calibrated_, node.input(0));
    const Values parameters = add_parameters(builder, node, input, wide_weights(node, input));
    for (size_t i = 0; i < parameters.size(); ++i) Graph::set_input(copy, i + 1, parameters[i]);
  }

  const Calibrated& calibrated_;
  // The other forms that float32 values have so far.
  std::map<std::pair<const Value*, Encoding>, Value*> rounded_;
  std::unordered_map<const Value*, Value*> halves_;
};

}  // namespace

Owners write_qdq(Model& model, const Calibrated& calibrated, const NumberFormats& formats) {
  Graph& graph = model.graph();
  std::vector<Node*> copies;
  for (Node& node : graph) copies.push_back(&node);
  QdqWriter writer(calibrated);
  for (size_t i = 0; i < copies.size(); ++i) writer.rewrite(*calibrated.nodes.at(i), *copies[i], formats.at(i));

  // Each new node lies just before the one that it serves.
  Owners all;
  size_t owner = 0;
  for (const Node& node : graph) {
    all.emplace(&node, owner);
    if (&node == copies[owner]) ++owner;
  }
  graph.remove_dead_nodes();
  Owners owners;
  for (const Node& node : graph) owners.emplace(&node, all.at(&node));
  return owners;
}

Value* add_wide_form(Builder& builder, const Calibrated& calibrated, const Node& node, const Values& operands) {
  const auto round = [&](Value* operand, const Encoding& encoding) { return add_rounding(builder, operand, encoding); };
  const Values inputs = dequantised_operands(builder, calibrated, node, operands, NumberFormat::kWide, round);
  return round(builder.add_like(node, inputs).output(), encoding_in(calibrated, node.output()));
}

}  // namespace cleave::htp

#include "formats/onnx/raising.h"

#include <algorithm>

#include "formats/onnx/history.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/signatures.h"
#include "ir/origin_builder.h"
#include "ops/ops.h"
#include "ops/queries.h"
#include "tensor/recipes.h"

namespace cleave::onnx_format {
namespace {

// A node on its way up. Each step returns false if the node has no exact newer form.
struct Draft {
  std::string name;
  Values inputs;
  Attributes attributes;
  size_t output_count;
  int opset;

  Value* input(size_t index) const { return index < inputs.size() ? inputs[index] : nullptr; }
  void set_input(size_t index, Value* value) {
    inputs.resize(std::max(inputs.size(), index + 1));
    inputs[index] = value;
  }
};

std::optional<Tensor> as_tensor(const MovedAttribute& moved, const Draft& draft) {
  const Attributes& attributes = draft.attributes;
  const std::string_view name = moved.attribute;
  switch (moved.kind) {
    case MovedAttribute::kInts:
      return Tensor::list(attributes.get(Attr<Ints>{name}));
    case MovedAttribute::kOneInt:
      return Tensor::list(Ints{attributes.get(Attr<int64_t>{name})});
    case MovedAttribute::kScalarInt:
      return Tensor::list(Ints{attributes.get(Attr<int64_t>{name})}).reshaped({});
    case MovedAttribute::kFloats: {
      const std::vector<float>& floats = attributes.get(Attr<std::vector<float>>{name});
      const std::vector<double> values(floats.begin(), floats.end());
      return Tensor::of_doubles(DType::kF32, {std::ssize(values)}, values);
    }
    case MovedAttribute::kScalarFloat:
      return Tensor::scalar(DType::kF32, attributes.get(Attr<float>{name}));
    case MovedAttribute::kScalarLikeData:
      if (draft.input(0) == nullptr || !is_float(draft.input(0)->dtype())) return std::nullopt;
      return Tensor::scalar(draft.input(0)->dtype(), attributes.get(Attr<float>{name}));
  }
  return std::nullopt;
}

bool move_attributes_to_inputs(Draft& draft, Builder& builder) {
  if (draft.name == "DFT" && draft.opset < 20) draft.attributes.set_default({attr::kAxis, 1});
  for (const MovedAttribute& moved : kMovedAttributes) {
    if (!moved.applies_to(draft.name, draft.opset) || draft.attributes.find(moved.attribute) == nullptr) continue;
    const std::optional<Tensor> tensor = as_tensor(moved, draft);
    if (!tensor || draft.input(moved.input) != nullptr) return false;
    // An empty list of axes meant the same as none.
    const bool is_absent = tensor->count() == 0 && (draft.name == "Squeeze" || draft.name.starts_with("Reduce"));
    if (!is_absent) draft.set_input(moved.input, builder.constant(*tensor));
    draft.attributes.erase(moved.attribute);
  }
  return true;
}

bool raise_resize(Draft& draft) {
  const Value* scales = draft.input(1);
  if (draft.inputs.size() != 2 || scales == nullptr) return false;
  // Shrinking by nearest neighbours rounded up at opset 10, and growing down.
  const bool is_nearest = !draft.attributes.has(attr::kMode) || draft.attributes.get(attr::kMode) == "nearest";
  if (draft.name == "Resize" && is_nearest) {
    if (scales->constant() == nullptr || !is_float(scales->dtype())) return false;
    if (std::ranges::any_of(scales->constant()->to_doubles(), [](double scale) { return scale < 1; })) return false;
  }
  draft.name = "Resize";
  draft.inputs.insert(draft.inputs.begin() + 1, nullptr);
  draft.attributes.set({attr::kCoordinateTransformationMode, "asymmetric"});
  draft.attributes.set({attr::kNearestMode, "floor"});
  return true;
}

void drop_empty_resize_inputs(Draft& draft) {
  for (size_t i = 1; i < draft.inputs.size(); ++i) {
    const Tensor* tensor = draft.inputs[i] != nullptr ? draft.inputs[i]->constant() : nullptr;
    if (tensor != nullptr && tensor->count() == 0) draft.inputs[i] = nullptr;
  }
}

void raise_softmax(Draft& draft) {
  draft.attributes.set_default({attr::kAxis, 1});
  const int64_t axis = draft.attributes.get(attr::kAxis);
  const Value* input = draft.input(0);
  if (axis == -1 || (input != nullptr && input->has_rank(axis + 1))) return;
  draft.attributes.set({attr::kFunction, draft.name});
  draft.name = op::FlatSoftmax.name;
}

// Scale and bias had one entry for each group, and now have one for each channel.
bool raise_group_norm(Draft& draft, Builder& builder) {
  const Value* x = draft.input(0);
  if (draft.inputs.size() != 3 || x == nullptr || !x->has_shape() || !x->dim(1).is_constant()) return false;
  const int64_t channels = x->dim(1).value();
  const int64_t groups = draft.attributes.get(attr::kNumGroups);
  if (groups < 1 || channels % groups != 0) return false;
  for (Value*& vector : std::span(draft.inputs).subspan(1)) {
    const Tensor* tensor = vector != nullptr ? vector->constant() : nullptr;
    if (tensor == nullptr || tensor->count() != groups || !is_float(tensor->dtype())) return false;
    const Tensor repeated = broadcast_to(tensor->reshaped({groups, 1}), {groups, channels / groups});
    vector = builder.constant(repeated.reshaped({channels}));
  }
  return true;
}

bool raise_batch_norm(Draft& draft) {
  if (draft.attributes.has(attr::legacy::kSpatial) && !draft.attributes.get(attr::legacy::kSpatial)) return false;
  draft.attributes.erase(attr::legacy::kSpatial);
  return draft.opset >= 14 || draft.output_count == 1;  // More outputs meant training.
}

// Lines the second operand up with `axis` of the first, where NumPy's rule would line up their ends.
bool align_second_operand(Draft& draft, int64_t axis, Builder& builder) {
  const Value* first = draft.input(0);
  Value* second = draft.input(1);
  if (first == nullptr || second == nullptr || !have_shapes(draft.inputs)) return false;
  if (product(second->shape()) == 1) return second->rank() <= first->rank();
  const int64_t end = first->rank() - normalise_axis(axis, first->rank());
  if (end < second->rank()) return false;
  if (end > second->rank())
    draft.inputs[1] = builder.add(op::Unsqueeze, {second, builder.ints(iota(second->rank(), end))});
  return true;
}

bool raise_to_opset_7(Draft& draft, Builder& builder) {
  Attributes& attributes = draft.attributes;
  if (draft.name == "BatchNormalization" || draft.name == "Dropout") {
    if (!attributes.has(attr::legacy::kIsTest) || !attributes.get(attr::legacy::kIsTest)) return false;
    attributes.erase(attr::legacy::kIsTest);
  }
  attributes.erase(attr::legacy::kOutputSequence);
  // A vector of slopes had one for each channel.
  if (draft.name == "PRelu" && draft.input(1) != nullptr && draft.input(1)->has_rank(1))
    return (draft.input(0) != nullptr && draft.input(0)->has_rank(1)) || align_second_operand(draft, 1, builder);
  if (!find_signature(draft.name, draft.opset)->attribute_names.contains("broadcast")) return true;
  const bool is_aligned = attributes.has(attr::legacy::kBroadcast) && attributes.get(attr::legacy::kBroadcast) &&
                          attributes.has(attr::kAxis);
  if (is_aligned && !align_second_operand(draft, attributes.get(attr::kAxis), builder)) return false;
  attributes.erase(attr::legacy::kBroadcast);
  attributes.erase(attr::kAxis);
  return true;
}

bool raise_special_cases(Draft& draft, Builder& builder) {
  if (draft.opset < 7 && !raise_to_opset_7(draft, builder)) return false;
  const std::string name = draft.name;
  const int opset = draft.opset;
  if (name == "Upsample" || (name == "Resize" && opset < kFirstOpsetWithResizeModes)) return raise_resize(draft);
  if (name == "GroupNormalization" && opset < kFirstOpsetWithChannelGroupNorm) return raise_group_norm(draft, builder);
  if (name == "BatchNormalization") return raise_batch_norm(draft);
  if (name == "Scan" && opset < 9) return false;
  if (name == "Dropout" && opset < kFirstOpsetWithDropoutMask) return draft.output_count == 1;
  if (name == "Resize") drop_empty_resize_inputs(draft);
  if (name == "Scatter") draft.name = "ScatterElements";
  if (is_softmax(name) && opset < kFirstOpsetWithAxisSoftmax) raise_softmax(draft);
  if (name == "RoiAlign" && opset < kFirstOpsetWithRoiAlignModes) {
    draft.attributes.set_default({attr::kCoordinateTransformationMode, "output_half_pixel"});
  }
  if (name == "GridSample" && opset < kFirstOpsetWithNewGridSampleModes && draft.attributes.has(attr::kMode)) {
    const std::string& mode = draft.attributes.get(attr::kMode);
    if (mode.starts_with("bi")) draft.attributes.set({attr::kMode, mode.substr(2)});
  }
  return true;
}

bool fits(const Draft& draft, const Signature* signature) {
  if (signature == nullptr || draft.inputs.size() > signature->max_inputs) return false;
  return std::ranges::all_of(draft.attributes, [&](const Attribute& attribute) {
    return signature->attribute_names.contains(attribute.name);
  });
}

// ONNX may have given the operator an attribute that our rules would overlook.
bool knows_all_attributes(const OpDef& op, const Draft& draft) {
  const auto is_declared = [&](const Attribute& attribute) { return op.attributes.declares(attribute.name); };
  return op.has(kUndeclaredAttributes) || std::ranges::all_of(draft.attributes, is_declared);
}

}  // namespace

void raise(const std::string& name, int opset, NodeSpec& spec, Builder& builder) {
  spec.op = &opaque_op("", name);
  Draft draft{name, spec.inputs, spec.attributes, spec.output_count - spec.omitted_outputs.size(), opset};
  if (opset < kOldestRaisedOpset || opset > kNewestOpset || !fits(draft, find_signature(name, opset))) return;
  find_signature(name, opset)->check_types_agree(draft.inputs);
  if (!move_attributes_to_inputs(draft, builder) || !raise_special_cases(draft, builder)) return;

  const bool is_flat_softmax = draft.name == op::FlatSoftmax.name;
  if (!is_flat_softmax && !fits(draft, find_signature(draft.name, kNewestOpset))) return;
  const OpDef& op = is_flat_softmax ? op::FlatSoftmax : standard_op(draft.name);
  if (!knows_all_attributes(op, draft)) return;
  spec.op = &op;
  spec.inputs = std::move(draft.inputs);
  spec.attributes = std::move(draft.attributes);
}

std::optional<Values> expand_old_dropout(const NodeSpec& spec, int opset, Graph& graph) {
  constexpr int kFirstOpsetWithConstantOfShape = 9;
  constexpr int kFirstOpsetWithBooleanMask = 10;
  if (spec.op != &opaque_op("", "Dropout") || spec.output_count != 2 || !spec.omitted_outputs.empty())
    return std::nullopt;
  if (opset < kFirstOpsetWithConstantOfShape || opset >= kFirstOpsetWithDropoutMask) return std::nullopt;
  Value* x = spec.inputs.size() == 1 ? spec.inputs.front() : nullptr;
  if (x == nullptr || !is_float(x->dtype())) return std::nullopt;
  OriginBuilder builder(graph.return_node(), spec.origins);
  const Tensor zero = Tensor::filled(opset < kFirstOpsetWithBooleanMask ? x->dtype() : DType::kBool, {1}, 0);
  Value* mask = builder.add(op::ConstantOfShape, {builder.add(op::Shape, {x})}, {{attr::kValue, zero}});
  return Values{builder.add(op::Dropout, {x}), mask};
}

}  // namespace cleave::onnx_format

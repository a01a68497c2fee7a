#include "formats/onnx/lowering.h"

#include <algorithm>

#include "base/error.h"
#include "formats/onnx/history.h"
#include "formats/onnx/onnx.h"
#include "formats/onnx/signatures.h"
#include "ir/model.h"
#include "ops/ops.h"
#include "ops/queries.h"

namespace cleave::onnx_format {
namespace {

using Operand = Spelling::Operand;

Tensor empty_floats() { return Tensor::filled(DType::kF32, {0}, 0); }

bool lacks_broadcasting(const Node& node, int opset) {
  return opset < kFirstOpsetWithVariadicBroadcast &&
         (node.is(op::Max) || node.is(op::Min) || node.is(op::Sum) || node.is(op::Mean));
}

class Speller {
 public:
  Speller(const Node& node, int opset) : node_(node), opset_(opset) {
    spelling_.name = node.op().name;
    spelling_.attributes = node.attributes();
    for (Value* input : node.inputs()) spelling_.inputs.push_back({input});
  }

  // The kernel library has the same ones.
  Spelling without_defaults() {
    for (const Attribute& fallback : node_.op().attributes.defaults()) {
      if (*node_.attributes().find(fallback.name) == fallback) spelling_.attributes.erase(fallback.name);
    }
    return spelling_;
  }

  Spelling run() {
    if (node_.has(kOpaque)) return spelling_;
    if (node_.op().domain == kCleaveDomain) return without_defaults();
    lower_special_cases();
    move_inputs_to_attributes();
    if (opset_ < kFirstOpsetWithNegativeAxes) count_axes_from_the_front();
    while (!spelling_.inputs.empty() && !spelling_.inputs.back().is_present()) spelling_.inputs.pop_back();

    const Signature* signature = find_signature(spelling_.name, opset_);
    if (signature == nullptr || signature->is_deprecated) reject("");
    if (spelling_.inputs.size() > signature->max_inputs) reject(format("with {} inputs", spelling_.inputs.size()));
    if (spelling_.inputs.size() < signature->min_inputs) reject("without its optional inputs");
    if (node_.output_count() > signature->max_outputs) reject(format("with {} outputs", node_.output_count()));
    Values operands;
    for (const Operand& input : spelling_.inputs) operands.push_back(input.value);
    signature->check_types_agree(operands);
    drop_implied_attributes(*signature);
    return spelling_;
  }

 private:
  [[noreturn]] void reject(std::string_view detail) const {
    fail("opset {} has no {}{}{}", opset_, node_.op().name, detail.empty() ? "" : " ", detail);
  }

  Attributes& attributes() { return spelling_.attributes; }

  Operand& operand(size_t index) {
    spelling_.inputs.resize(std::max(spelling_.inputs.size(), index + 1));
    return spelling_.inputs[index];
  }

  void reject_text(Attr<std::string> key, std::string_view value, int since) {
    if (opset_ < since && attributes().has(key) && attributes().get(key) == value) {
      reject(format("with {}=\"{}\"", key.name, value));
    }
  }

  void lower_special_cases() {
    const std::string name = spelling_.name;
    if (node_.is(op::FlatSoftmax)) lower_flat_softmax();
    if (is_softmax(name) && opset_ < kFirstOpsetWithAxisSoftmax) require_last_axis();
    if (node_.is(op::Resize)) lower_resize();
    if (node_.is(op::Split)) lower_split();
    if (node_.is(op::Slice) && opset_ < 10 && node_.input(4) != nullptr) drop_unit_steps();
    if (node_.is(op::Pad) && opset_ < 18 && node_.input(3) != nullptr) spell_out_pads();
    if (node_.is(op::Gemm) && opset_ < 11 && node_.input(2) == nullptr && is_numeric(node_.input(0)->dtype())) {
      operand(2).filler = Tensor::filled(node_.input(0)->dtype(), {1}, 0);
    }
    if (node_.is(op::GroupNormalization) && opset_ < kFirstOpsetWithChannelGroupNorm) reject("");
    // ONNX Runtime runs Swish through its function body, which it finds only at the opset that introduced it.
    if (node_.is(op::Swish) && opset_ > 24) reject("that ONNX Runtime can run");
    if (node_.is(op::ScatterElements) && opset_ < 11) spelling_.name = "Scatter";
    if (node_.is(op::RoiAlign) && opset_ < kFirstOpsetWithRoiAlignModes) lower_roi_align();
    if (node_.is(op::GridSample) && opset_ < kFirstOpsetWithNewGridSampleModes) lower_grid_sample();
    if (name == "DFT" && opset_ < 20 && node_.input(2) == nullptr) attributes().set({attr::kAxis, -2});
    if (node_.is(op::Dropout) && opset_ < kFirstOpsetWithDropoutMask && !node_.uses_only_first_output())
      reject("that sets its mask");
    if (lacks_broadcasting(node_, opset_)) reject_unequal_operands();
    if (node_.is(op::Pad)) reject_text(attr::kMode, "wrap", 19);
    reject_text(attr::kReduction, "max", 18);
    reject_text(attr::kReduction, "min", 18);
  }

  void reject_unequal_operands() const {
    for (const Value* input : node_.inputs()) {
      if (contradicts(input->type(), node_.output()->type())) reject("that broadcasts");
    }
  }

  // Without a rank they stay as they are, which is how old exporters wrote them and runtimes take them.
  void count_axes_from_the_front() {
    const bool adds_axes = node_.is(op::Unsqueeze) || spelling_.name == "OneHot";
    const Value* ranked = adds_axes ? node_.output() : node_.input(0);
    if (ranked == nullptr || !ranked->has_shape()) return;
    const auto from_front = [&](int64_t axis) { return axis < 0 ? axis + ranked->rank() : axis; };
    const auto all_from_front = [&](Ints axes) {
      std::ranges::transform(axes, axes.begin(), from_front);
      return axes;
    };
    if (attributes().has(attr::kAxis)) attributes().set({attr::kAxis, from_front(attributes().get(attr::kAxis))});
    if (attributes().has(attr::kAxes)) attributes().set({attr::kAxes, all_from_front(attributes().get(attr::kAxes))});
    const auto sliced = node_.is(op::Slice) && operand(3).is_present() ? known_ints(node_.input(3)) : std::nullopt;
    if (sliced && *sliced != all_from_front(*sliced))
      operand(3) = {nullptr, Tensor::of_ints(node_.input(3)->dtype(), {std::ssize(*sliced)}, all_from_front(*sliced))};
  }

  void lower_flat_softmax() {
    if (opset_ >= kFirstOpsetWithAxisSoftmax) reject("");
    spelling_.name = attributes().get(attr::kFunction);
    attributes().erase(attr::kFunction);
  }

  void require_last_axis() {
    const int64_t axis = attributes().get(attr::kAxis);
    if (axis != -1 && !node_.input(0)->has_rank(axis + 1)) reject("over one inner axis");
  }

  void lower_resize() {
    reject_text(attr::kCoordinateTransformationMode, "half_pixel_symmetric", 19);
    if (opset_ >= 13) return;
    if (opset_ >= kFirstOpsetWithResizeModes) {
      for (const size_t index : {1, 2}) {
        if (!operand(index).is_present()) operand(index).filler = empty_floats();
      }
      return;
    }
    const Value* scales = node_.input(2);
    const bool is_nearest = attributes().get(attr::kMode) == "nearest";
    const bool shrinks = scales != nullptr && scales->constant() != nullptr &&
                         std::ranges::any_of(scales->constant()->to_doubles(), [](double scale) { return scale < 1; });
    if (scales == nullptr || node_.input(3) != nullptr || attributes().get(attr::kMode) == "cubic" ||
        attributes().get(attr::kCoordinateTransformationMode) != "asymmetric" ||
        (is_nearest && attributes().get(attr::kNearestMode) != "floor") || (shrinks && (is_nearest || opset_ < 10))) {
      reject("with these modes");
    }
    attributes().erase(attr::kCoordinateTransformationMode);
    attributes().erase(attr::kNearestMode);
    spelling_.inputs = {{node_.input(0)}, {node_.input(2)}};
    if (opset_ < 10) spelling_.name = "Upsample";
  }

  void lower_split() {
    if (node_.input(1) != nullptr) return;
    if (opset_ >= 18) {
      attributes().set_default({attr::kNumOutputs, node_.output_count()});
      return;
    }
    if (!attributes().has(attr::kNumOutputs)) return;
    attributes().erase(attr::kNumOutputs);
    Shape sizes;
    for (const Value* piece : node_.outputs()) {
      sizes.push_back(piece->has_shape() ? piece->dim(attributes().get(attr::kAxis)) : Dim::unknown());
    }
    if (sizes.front() == sizes.back() && node_.input(0)->has_shape()) return;
    const auto fixed = to_ints(sizes);
    if (!fixed) reject("into pieces that may be unequal");
    operand(1).filler = Tensor::list(*fixed);
  }

  void drop_unit_steps() {
    const auto steps = known_ints(node_.input(4));
    if (!steps || !all_equal_to(*steps, 1)) reject("with steps");
    operand(4) = {};
  }

  void spell_out_pads() {
    const auto amounts = pad_amounts(node_);
    const auto fixed = amounts ? to_ints(*amounts) : std::nullopt;
    if (!fixed) reject("with axes");
    operand(1) = {nullptr, Tensor::list(*fixed)};
    operand(3) = {};
  }

  void lower_roi_align() {
    attributes().set_default({attr::kCoordinateTransformationMode, "half_pixel"});
    reject_text(attr::kCoordinateTransformationMode, "half_pixel", kFirstOpsetWithRoiAlignModes);
    attributes().erase(attr::kCoordinateTransformationMode);
  }

  void lower_grid_sample() {
    if (node_.input(0)->has_shape() && node_.input(0)->rank() != 4) reject("of this rank");
    if (attributes().has(attr::kMode) && attributes().get(attr::kMode) != "nearest") {
      attributes().set({attr::kMode, "bi" + attributes().get(attr::kMode)});
    }
  }

  static Attribute as_attribute(const MovedAttribute& moved, const Tensor& tensor) {
    if (moved.kind == MovedAttribute::kInts) return Attribute::named(moved.attribute, tensor.to_ints());
    const std::vector<double> values = tensor.to_doubles();
    if (moved.kind == MovedAttribute::kFloats)
      return Attribute::named(moved.attribute, std::vector<float>(values.begin(), values.end()));
    if (values.size() != 1) fail("its {} is not one number", moved.attribute);
    if (moved.kind == MovedAttribute::kOneInt || moved.kind == MovedAttribute::kScalarInt) {
      return Attribute::named(moved.attribute, tensor.to_ints().front());
    }
    if (static_cast<float>(values[0]) != values[0]) fail("its {} does not fit a float attribute", moved.attribute);
    return Attribute::named(moved.attribute, values[0]);
  }

  void move_inputs_to_attributes() {
    for (const MovedAttribute& moved : kMovedAttributes) {
      if (!moved.applies_to(spelling_.name, opset_) || !operand(moved.input).is_present()) continue;
      const Operand taken = std::exchange(operand(moved.input), {});
      const Tensor* tensor = taken.filler ? &*taken.filler : taken.value->constant();
      if (tensor == nullptr) reject(format("with computed {}", moved.attribute));
      if (tensor->count() > 0 || !node_.has(kReduces)) attributes().set(as_attribute(moved, *tensor));
    }
  }

  bool is_neutral_window_list(const Attribute& attribute) const {
    const Ints* list = std::get_if<Ints>(&attribute.data);
    if (list == nullptr || !node_.has(attr::kKernelShape)) return false;
    if (attribute.name == "pads") return all_equal_to(*list, 0);
    return (attribute.name == "strides" || attribute.name == "dilations") && all_equal_to(*list, 1) &&
           node_.has(kSlidesWindow);
  }

  // An attribute that an opset lacks can go if it has the default, which keeps the older meaning.
  void drop_implied_attributes(const Signature& signature) {
    const Signature* newest = find_signature(node_.op().name, kNewestOpset);
    Attributes kept;
    for (const Attribute& attribute : spelling_.attributes) {
      const bool exists = signature.attribute_names.contains(attribute.name);
      const Attribute* fallback = (exists || newest == nullptr ? signature : *newest).defaults.find(attribute.name);
      if ((fallback != nullptr && *fallback == attribute) || is_neutral_window_list(attribute)) continue;
      if (!exists) reject(format("with this {}", attribute.name));
      kept.set(attribute);
    }
    spelling_.attributes = std::move(kept);
  }

  const Node& node_;
  int opset_;
  Spelling spelling_;
};

void check_type(const std::vector<std::set<DType>>& allowed, size_t index, const Value* value, std::string_view name,
                int opset) {
  if (value == nullptr || value->dtype() == DType::kUnknown || allowed.empty()) return;
  if (allowed[std::min(index, allowed.size() - 1)].contains(value->dtype())) return;
  // Types that our schemas have never heard of came with later opsets.
  if (opset > newest_schema_opset() && !is_numeric(value->dtype())) return;
  fail("opset {} has no {} for {}", opset, name, value->dtype());
}

}  // namespace

Spelling spell(const Node& node, int opset) { return Speller(node, opset).run(); }

void check_types(const Node& node, const Spelling& spelling, int opset) {
  if (node.has(kOpaque) && node.op().domain.empty() && opset != node.graph().model().opset) {
    fail("cleave cannot convert this form of {} to opset {}", node.op().name, opset);
  }
  if (node.has(kOpaque) || node.op().domain == kCleaveDomain) return;
  const auto has_result_shape = [&](const Value* input) { return have_same_shape(input, node.output()); };
  const bool had_broadcasting = !lacks_broadcasting(node, node.graph().model().opset);
  if (had_broadcasting && lacks_broadcasting(node, opset) && !std::ranges::all_of(node.inputs(), has_result_shape))
    fail("opset {} has no {} that may broadcast", opset, node.op().name);
  const Signature& signature = *find_signature(spelling.name, opset);
  for (size_t i = 0; i < spelling.inputs.size(); ++i) {
    check_type(signature.input_types, i, spelling.inputs[i].value, spelling.name, opset);
  }
  for (size_t i = 0; i < node.output_count(); ++i) {
    if (!node.output(i)->is_omitted()) check_type(signature.output_types, i, node.output(i), spelling.name, opset);
  }
}

}  // namespace cleave::onnx_format

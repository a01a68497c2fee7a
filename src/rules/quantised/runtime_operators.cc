// ONNX Runtime's QLinear operators take the QDQ spelling, which the other rules know. The runtime makes them again of
// whatever is left in it.
#include <algorithm>

#include "ops/contrib_attributes.h"
#include "rules/quantised/operands.h"
#include "rules/quantised/quantised.h"

namespace cleave {
namespace {

// Each tensor is followed by its scale and its zero point.
constexpr size_t kInputsPerOperand = 3;

struct QLinearForm {
  std::string_view name;
  const OpDef* in_floats;
  // 0 for any number of them, which then follow the result's scale and zero point.
  size_t operands;
};

const std::array<QLinearForm, 7> kQLinearForms{{{"QLinearAdd", &op::Add, 2},
                                                {"QLinearAveragePool", &op::AveragePool, 1},
                                                {"QLinearConcat", &op::Concat, 0},
                                                {"QLinearGlobalAveragePool", &op::GlobalAveragePool, 1},
                                                {"QLinearLeakyRelu", &op::LeakyRelu, 1},
                                                {"QLinearMul", &op::Mul, 2},
                                                {"QLinearSigmoid", &op::Sigmoid, 1}}};

// QLinearAdd(a, ..., b, ...)  =>  QuantizeLinear(DequantizeLinear(a) + DequantizeLinear(b)), and so for the others
Outcome raise_qlinear_operator(const Node& root, Patch& patch) {
  const QLinearForm& form = *std::ranges::find(kQLinearForms, root.op().name, &QLinearForm::name);
  if (root.get_or(attr::contrib::kChannelsLast, false)) return decline("its channels come last");
  const size_t first = form.operands > 0 ? 0 : 2;
  const size_t end = form.operands > 0 ? form.operands * kInputsPerOperand : root.inputs().size();
  Values operands;
  for (size_t place = first; place < end; place += kInputsPerOperand)
    operands.push_back(add_dequantised_operand(patch, root, place));
  if (operands.empty()) return no_match();

  Attributes attributes = root.attributes();
  attributes.erase(attr::contrib::kChannelsLast);
  for (const Attribute& attribute : attributes) {
    if (!form.in_floats->attributes.declares(attribute.name)) return decline("it has the attribute {}", attribute.name);
  }
  Value* floats = patch.add(*form.in_floats, operands, attributes);
  return patch.replace(
      root, add_quantised_result(patch, floats, root, form.operands > 0 ? end : 0, root.input(first)->dtype()));
}

}  // namespace

Rule qlinear_operator_rule() {
  std::vector<const OpDef*> roots;
  for (const QLinearForm& form : kQLinearForms) roots.push_back(&opaque_op("com.microsoft", form.name));
  return {"raise-qlinear-operator",
          "QLinearAdd and its kin are float operators between DequantizeLinear and QuantizeLinear", roots,
          raise_qlinear_operator, RuleKind::kDecomposition};
}

}  // namespace cleave

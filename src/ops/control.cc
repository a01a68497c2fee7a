// Control flow and sequences.
#include "ops/inference.h"

namespace cleave {
namespace {

// A subgraph's symbols may stand for other sizes on each iteration, so only constants leave it.
Type escaping(const Type& inner) {
  Type type{.dtype = inner.dtype, .shape = inner.shape, .container = inner.container};
  if (!type.shape) return type;
  for (Dim& size : *type.shape) {
    if (!size.is_constant()) size = Dim::unknown();
  }
  return type;
}

// What holds of a value that has one type or the other.
Type either(const Type& a, const Type& b) {
  Type type{.dtype = a.dtype != DType::kUnknown ? a.dtype : b.dtype};
  if (a.container == b.container) type.container = a.container;
  if (!a.shape || !b.shape || a.shape->size() != b.shape->size()) return type;
  type.shape = a.shape;
  for (size_t axis = 0; axis < a.shape->size(); ++axis) {
    if ((*a.shape)[axis] != (*b.shape)[axis]) (*type.shape)[axis] = Dim::unknown();
  }
  return type;
}

Types infer_if(const Node& node) {
  const Values& yes = node.subgraph("then_branch").outputs();
  const Values& no = node.subgraph("else_branch").outputs();
  if (yes.size() != node.output_count() || no.size() != node.output_count()) {
    fail("it has {} outputs, but its branches have {} and {}", node.output_count(), yes.size(), no.size());
  }
  Types types;
  for (size_t i = 0; i < yes.size(); ++i) types.push_back(either(yes[i]->type(), no[i]->type()));
  return types;
}

Types infer_loop(const Node& node) {
  const Graph& body = node.subgraph("body");
  const size_t carried = std::max<size_t>(node.inputs().size(), 2) - 2;
  if (body.inputs().size() != carried + 2 || body.outputs().size() < node.output_count() + 1) {
    fail("its body's inputs and outputs do not match its own");
  }
  Types types;
  for (size_t i = 0; i < node.output_count(); ++i) {
    const Type inner = escaping(body.outputs()[i + 1]->type());
    if (i < carried) {
      if (node.input(i + 2) == nullptr) fail("its input {} is missing", i + 2);
      types.push_back(either(node.input(i + 2)->type(), inner));
    } else {
      // After no iterations a runtime can only guess the stacked values' sizes.
      types.push_back(inner.shape ? Type::with_rank(inner.dtype, std::ssize(*inner.shape) + 1) : Type{inner.dtype});
    }
  }
  return types;
}

Types infer_scan(const Node& node) {
  Types types;
  for (const Value* output : node.subgraph("body").outputs()) types.push_back({output->dtype()});
  return types;
}

}  // namespace

const OpDef op::If{.name = "If", .min_inputs = 1, .max_inputs = 1, .traits = kNoFp16Form, .infer = infer_if};
const OpDef op::Loop{.name = "Loop", .traits = kNoFp16Form, .infer = infer_loop};
const OpDef op::Scan{
    .name = "Scan",
    .min_inputs = 1,
    .traits = kNoFp16Form,
    .attributes = {required(attr::kNumScanInputs), optional(attr::kScanInputAxes), optional(attr::kScanInputDirections),
                   optional(attr::kScanOutputAxes), optional(attr::kScanOutputDirections)},
    .infer = infer_scan};

const OpDef op::SplitToSequence{.name = "SplitToSequence",
                                .min_inputs = 1,
                                .max_inputs = 2,
                                .traits = kNoFp16Form,
                                .attributes = {{attr::kAxis, 0}, {attr::kKeepdims, true}},
                                .normalise = normalise_axis_attribute};
const OpDef op::SequenceAt{.name = "SequenceAt", .min_inputs = 2, .max_inputs = 2, .traits = kNoFp16Form};
const OpDef op::SequenceConstruct{.name = "SequenceConstruct", .min_inputs = 1, .traits = kNoFp16Form};
const OpDef op::ConcatFromSequence{.name = "ConcatFromSequence",
                                   .min_inputs = 1,
                                   .max_inputs = 1,
                                   .traits = kNoFp16Form,
                                   .attributes = {{attr::kNewAxis, false}, required(attr::kAxis)}};

}  // namespace cleave

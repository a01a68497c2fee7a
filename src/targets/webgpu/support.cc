// What ONNX Runtime's WebGPU provider computes rightly. tests/test_webgpu.py tries some of its limits there.
#include <algorithm>
#include <cmath>
#include <map>
#include <unordered_set>

#include "analysis/operands.h"
#include "ir/model.h"
#include "ops/contrib_attributes.h"
#include "ops/group_query_attention.h"
#include "targets/common/operator_table.h"
#include "targets/webgpu/webgpu.h"

namespace cleave::webgpu {
namespace {

// The types of the first input. Sizes and indices may be int64 wherever ONNX has them.
enum Takes : uint8_t { kFloats = 1, kInt32 = 2, kBooleans = 4, kOthers = 8 };
constexpr uint8_t kNumbers = kFloats | kInt32;
constexpr uint8_t kAnything = kNumbers | kBooleans | kOthers;

struct Entry {
  uint8_t takes;
  // The forms that the provider takes, and then fails on or computes wrongly.
  Limit fault = nullptr;
  // The forms that it leaves to the CPU.
  Limit gap = nullptr;
};

uint8_t kind_of(DType dtype) {
  if (dtype == DType::kF32 || dtype == DType::kF16) return kFloats;
  return dtype == DType::kI32 ? kInt32 : dtype == DType::kBool ? kBooleans : kOthers;
}

// 0 unless it is fixed.
int64_t width_of(const Value* value) { return value->has_shape() ? value->dim(-1).constant().value_or(0) : 0; }

const char* convolution_limit(const Node& node) {
  if (!node.input(1)->has_shape() || node.input(1)->rank() <= 4) return nullptr;
  const bool is_plain = node.is(op::Conv) && node.input(1)->rank() == 5 && node.get(attr::kGroup) == 1;
  return is_plain ? nullptr : "with three spatial axes, only a Conv without groups runs";
}

const char* pool_limit(const Node& node) {
  return node.output_count() > 1 ? "it fails where it gives indices" : nullptr;
}

const char* batch_norm_limit(const Node& node) {
  return node.get_or(attr::kTrainingMode, false) ? "training fails" : nullptr;
}

const char* instance_norm_limit(const Node& node) {
  return keeps_epsilon(node.get_or(attr::kEpsilon, 0)) ? nullptr : "its epsilon is rounded to six decimals";
}

const char* resize_limit(const Node& node) {
  return node.get_or(attr::kAntialias, false) ? "antialiasing fails" : nullptr;
}

const char* cast_limit(const Node& node) {
  const DType to = node.output()->dtype();
  return kind_of(to) == kOthers && to != DType::kI64 ? "its result has a type that the GPU lacks" : nullptr;
}

const char* grid_limit(const Node& node) {
  return node.graph().model().opset > kNewestOpsetForGridSample ? "it has no kernel from opset 20 on" : nullptr;
}

const char* slice_limit(const Node& node) {
  const auto is_wrong = [&](const SlicedAxis& sliced) {
    const Dim last = node.input(0)->dim(sliced.axis) - 1;
    const int64_t start = sliced.start.constant().value_or(0);
    const bool is_past_the_end = start >= last.constant().value_or(INT32_MAX);
    return sliced.step < 0 && start != -1 && sliced.start != last && !is_past_the_end;
  };
  const auto axes = node.input(0)->has_shape() ? sliced_axes(node) : std::nullopt;
  const Ints steps = node.input(4) != nullptr ? known_ints(node.input(4)).value_or(Ints{-1}) : Ints{};
  if (!axes && std::ranges::any_of(steps, [](int64_t step) { return step < 0; }))
    return "it may step backwards, which goes wrong";
  return axes && std::ranges::any_of(*axes, is_wrong) ? "it steps backwards from the last element, whatever its start"
                                                      : nullptr;
}

// Its shader for one element is taken for that of other broadcasts, which are the ones that go wrong.
const char* and_limit(const Node& node) {
  const bool is_safe = is_flag(*node.output()) || have_same_shape(node.input(0), node.input(1));
  return is_safe ? nullptr : "it may go wrong where it broadcasts";
}

const char* log_sum_exp_limit(const Node& /*node*/) { return "it overflows, since it does not subtract the maximum"; }

const char* where_limit(const Node& node) {
  return (kind_of(node.output()->dtype()) & kNumbers) == 0 ? "it chooses only floats and int32" : nullptr;
}

const char* gate_limit(const Node& node) {
  if (node.input(0)->dtype() == DType::kF16) return "its shader does not compile for fp16";
  const int64_t width = width_of(node.input(0));
  return width > 0 && width % 8 == 0 ? nullptr : "the kernel needs a fixed width that is a multiple of 8";
}

const char* attention_limit(const Node& node) {
  const int64_t heads = node.get_or(attr::kNumHeads, 0);
  const Value* value = node.input(2);
  if (value == nullptr || node.input(4) != nullptr) return "packed inputs and a padding mask fail";
  if (heads < 1 || !node.input(0)->has_rank(3) || !value->has_shape()) return "the size of its heads is not known";
  const int64_t value_size = width_of(value) / (value->rank() == 3 ? heads : 1);
  const bool is_wrong = may_use_flash_attention(node.input(0)->dim(1), width_of(node.input(0)) / heads, value_size);
  return is_wrong ? "flash attention gives wrong answers from 32 queries on" : nullptr;
}

// Whether only a branch for few queries reads the value.
bool serves_few_queries(const Value& result) {
  return std::ranges::all_of(result.uses(), [](const Use& use) {
    const Node* choice = use.user->graph().owner();
    if (choice == nullptr || !choice->is(op::If) || &choice->subgraph("then_branch") != &use.user->graph())
      return false;
    const Node* test = choice->input(0)->produced_by(op::LessOrEqual);
    return test != nullptr && single_element(test->input(1)) == kMostQueries;
  });
}

const char* grouped_attention_limit(const Node& node) {
  if (node.get_or(attr::kSoftcap, 0) != 0) return "the kernel ignores its soft cap";
  // Flash attention has no smooth softmax, and so is not chosen for one.
  const bool is_smooth = node.get_or(gqa::kSmoothSoftmax, 0) == 1 && node.input(gqa::kSinks) == nullptr;
  if (is_smooth || serves_few_queries(*node.output())) return nullptr;
  const int64_t size = gqa::head_size_of(node).value_or(0);
  const bool is_wrong = size == 0 || may_use_flash_attention(node.output()->dim(1), size, size);
  return is_wrong ? "flash attention gives wrong answers from 32 queries on" : nullptr;
}

const char* zero_point_limit(const Node& node) {
  return node.input(3) != nullptr && is_float(node.input(3)->dtype()) ? "its zero points are floats" : nullptr;
}

const char* group_list_limit(const Node& node) { return node.input(4) != nullptr ? "a list of groups fails" : nullptr; }

const OperatorTable<Entry>& table() {
  static const auto entries = [] {
    OperatorTable<Entry> all;
    all.add({"Abs",       "Acos",      "Acosh", "Asin",     "Asinh", "Atan",  "Atanh",      "Ceil",
             "Cos",       "Cosh",      "Elu",   "Erf",      "Exp",   "Floor", "Gelu",       "HardSigmoid",
             "HardSwish", "LeakyRelu", "Log",   "Mish",     "Neg",   "PRelu", "Reciprocal", "Relu",
             "Sigmoid",   "Sin",       "Sinh",  "Softplus", "Sqrt",  "Tan",   "Tanh",       "ThresholdedRelu"},
            {kFloats});
    all.add({"ArgMax", "ArgMin", "DepthToSpace", "DFT", "Einsum", "Gemm", "GlobalAveragePool", "GlobalMaxPool", "GRU",
             "LayerNormalization", "LpNormalization", "LSTM", "MatMul", "Softmax", "TopK"},
            {kFloats});
    all.add({"Add", "Clip", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul",
             "Pow", "Range", "Sub"},
            {kNumbers});
    all.add({"CumSum", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd",
             "ReduceSum", "ReduceSumSquare"},
            {kNumbers});
    all.add(
        {"Concat", "GatherElements", "GatherND", "Pad", "ScatterElements", "ScatterND", "Split", "Tile", "Transpose"},
        {kNumbers});
    all.add({"Expand", "Flatten", "Gather", "Reshape", "Squeeze", "Unsqueeze"}, {kNumbers | kBooleans});
    all.add({"Not"}, {kBooleans});
    all.add({"And"}, {kBooleans, and_limit});
    all.add({"DequantizeLinear", "GatherBlockQuantized", "Identity", "If", "Shape"}, {kAnything});
    all.add({"Conv", "ConvTranspose"}, {kFloats, convolution_limit});
    all.add({"AveragePool", "MaxPool"}, {kFloats, pool_limit});
    all.add({"BatchNormalization"}, {kFloats, batch_norm_limit});
    all.add({"Cast"}, {.takes = kNumbers | kBooleans, .gap = cast_limit});
    all.add({"GridSample"}, {.takes = kFloats, .gap = grid_limit});
    all.add({"InstanceNormalization"}, {kFloats, instance_norm_limit});
    all.add({"ReduceLogSumExp"}, {kFloats, log_sum_exp_limit});
    all.add({"Resize"}, {kFloats, resize_limit});
    all.add({"Slice"}, {kFloats, slice_limit});
    all.add({"Where"}, {.takes = kBooleans, .gap = where_limit});
    // ONNX Runtime's own.
    all.add({"BiasAdd", "RotaryEmbedding", "SimplifiedLayerNormalization", "SkipLayerNormalization",
             "SkipSimplifiedLayerNormalization"},
            {kFloats});
    all.add({"BiasSplitGelu"}, {kFloats, gate_limit});
    all.add({"GroupQueryAttention"}, {kFloats, grouped_attention_limit});
    all.add({"MatMulNBits"}, {kFloats, group_list_limit, zero_point_limit});
    all.add({"MultiHeadAttention"}, {kFloats, attention_limit});
    return all;
  }();
  return entries;
}

// Why the runtime gives the node to the CPU by itself; empty if the provider takes it.
std::string gap_of(const Node& node) {
  const Entry* entry = table().find(node);
  if (entry == nullptr || node.input(0) == nullptr) return format("there is no kernel for {}", node.op().name);
  const DType dtype = node.input(0)->dtype();
  if ((entry->takes & kind_of(dtype)) == 0) return format("there is no kernel for {} of {}", node.op().name, dtype);
  const char* reason = reason_against(node, entry->gap);
  return reason != nullptr ? format("{}: {}", node.op().name, reason) : "";
}

// Whether the target's rules take the node's fault away.
bool can_be_mended(const Node& node) {
  if (node.is(gqa::op())) return obstacle_to_recomputing(node) == nullptr;
  if (node.is(op::InstanceNormalization)) return node.get(attr::kEpsilon) > 0;
  return is_one_of(node, {&op::And, &op::MaxPool, &op::ReduceLogSumExp, &op::Slice});
}

}  // namespace

bool may_use_flash_attention(Dim queries, int64_t key_size, int64_t value_size) {
  const bool has_few_queries = queries.is_constant() && queries.value() <= kMostQueries;
  return !has_few_queries && key_size == value_size && key_size % 4 == 0;
}

bool keeps_epsilon(float epsilon) {
  const double millionths = epsilon * 1e6;
  return std::abs(millionths - std::round(millionths)) <= 1e-5 * millionths;
}

bool is_flag(const Value& value) { return value.has_shape() && product(value.shape()) == 1; }

const char* fault_of(const Node& node) {
  return gap_of(node).empty() ? reason_against(node, table().find(node)->fault) : nullptr;
}

std::string why_not(const Node& node) {
  const char* fault = fault_of(node);
  return fault != nullptr ? format("{}: {}", node.op().name, fault) : gap_of(node);
}

std::string why_it_must_avoid_the_gpu(const Node& node) {
  return fault_of(node) != nullptr && !can_be_mended(node) ? why_not(node) : "";
}

// Work on sizes, and on integers that come from the inputs, is the CPU's anyway. It costs no copy from the GPU.
std::string summary_of_support(const Graph& graph) {
  std::unordered_set<const Value*> data;
  for (const Value* input : graph.inputs()) {
    if (is_float(input->dtype())) data.insert(input);
  }
  std::map<std::string, int> refusals;
  for_each_node(graph, [&](const Node& node) {
    const std::string reason = why_not(node);
    const bool reads_data =
        std::ranges::any_of(node.inputs(), [&](const Value* input) { return data.contains(input); });
    if (node.is(op::Shape) || node.is(op::Size)) return;
    if (reads_data && !reason.empty()) ++refusals[reason];
    for (const Value* output : node.outputs()) {
      if (reason.empty() && (reads_data || is_float(output->dtype()))) data.insert(output);
    }
  });
  std::string summary;
  for (const auto& [reason, count] : refusals)
    summary += format("\n  {} node{}: {}", count, count == 1 ? "" : "s", reason);
  return summary.empty() ? "" : "WebGPU does not run all of the model" + summary;
}

}  // namespace cleave::webgpu

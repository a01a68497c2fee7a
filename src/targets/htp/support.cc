// What the HTP computes correctly. support_test.cc holds this table against the provider and its simulator.
#include <algorithm>
#include <cmath>

#include "base/strings.h"
#include "targets/common/operator_table.h"
#include "targets/htp/htp.h"

namespace cleave::htp {
namespace {

enum Takes : uint8_t { kFloats = 1, kIntegers = 2, kBooleans = 4, kQuantised = 8 };
constexpr uint8_t kNumbers = kFloats | kIntegers;
constexpr uint8_t kAnything = kNumbers | kBooleans;
constexpr size_t kAllInputs = SIZE_MAX;

struct Entry {
  uint8_t takes;
  // The inputs from this one on are settings, which must be constants.
  size_t data_inputs = kAllInputs;
  Limit limit = nullptr;
};

bool is_dilated(const Node& node) { return !all_equal_to(node.get(attr::kDilations), 1); }

const char* convolution_limit(const Node& node) {
  // Its tiles, with their margins, no longer fit the on-chip memory.
  constexpr int64_t kWidestReach = 64;
  constexpr int64_t kLargeImage = int64_t{1} << 21;
  if (!is_dilated(node)) return nullptr;
  if (node.is(op::ConvTranspose)) return "it is dilated";
  const int64_t reach =
      std::ranges::max(node.get(attr::kDilations)) * (std::ranges::max(node.get(attr::kKernelShape)) - 1);
  const bool stalls = reach >= kWidestReach && product(node.input(0)->shape()).value() >= kLargeImage;
  return stalls ? "so wide a dilation stalls the compiler" : nullptr;
}

const char* average_limit(const Attributes& attributes) {
  if (attributes.get(attr::kCeilMode)) return "ceil_mode comes out wrong";
  if (!attributes.has(attr::kPads) || attributes.get(attr::kCountIncludePad)) return nullptr;
  const Ints& pads = attributes.get(attr::kPads);
  const bool is_even = std::equal(pads.begin() + std::ssize(pads) / 2, pads.end(), pads.begin());
  return !is_even && contains(attributes.get(attr::kStrides), 1) ? "uneven padding at a stride of 1 crashes it"
                                                                 : nullptr;
}

const char* pool_limit(const Node& node) {
  if (is_dilated(node)) return "it is dilated";
  if (node.is(op::AveragePool)) return average_limit(node.attributes());
  if (node.output_count() > 1) return "it gives indices";
  return node.input(0)->rank() > 4 ? "it pools three axes" : nullptr;
}

const char* pad_limit(const Node& node) {
  const std::string& mode = node.get(attr::kMode);
  if (mode == "edge") return "edge padding comes out wrong";
  if (mode == "wrap") return "it wraps";
  return node.input(3) != nullptr ? "it has a list of axes" : nullptr;
}

const char* cast_limit(const Node& node) {
  const DType from = node.input(0)->dtype();
  const DType to = node.output()->dtype();
  if (to == DType::kI64 && from != DType::kI32) return "only int32 becomes int64";
  return from == DType::kF16 && to == DType::kBool ? "float16 does not become bool" : nullptr;
}

const char* gemm_limit(const Node& node) {
  return node.get(attr::kAlpha) != 1 || node.get(attr::kBeta) != 1 ? "it has a factor" : nullptr;
}

const char* last_axis_limit(const Node& node) {
  if (node.output_count() > 1) return "it gives its statistics";
  if (node.is(op::RMSNormalization) && node.input(0)->rank() > 2) return "only that of a matrix always comes out right";
  return node.get(attr::kAxis) != node.input(0)->rank() - 1 ? "it is not over the last axis alone" : nullptr;
}

const OperatorTable<Entry>& table() {
  static const auto entries = [] {
    OperatorTable<Entry> all;
    all.add({"Atan",      "Ceil",       "Cos",       "Elu",   "Exp",  "Floor",          "Gelu", "HardSigmoid",
             "HardSwish", "IsNaN",      "LeakyRelu", "Log",   "Mean", "Mish",           "Neg",  "Pow",
             "PRelu",     "Reciprocal", "Relu",      "Round", "Selu", "Sigmoid",        "Sign", "Sin",
             "Softplus",  "Sqrt",       "Sum",       "Tan",   "Tanh", "ThresholdedRelu"},
            {kFloats});
    all.add({"ArgMax", "ArgMin", "DepthToSpace", "GlobalAveragePool", "GlobalMaxPool", "GridSample", "LogSoftmax",
             "LpNormalization", "LRN", "MatMul", "ScatterElements", "ScatterND", "Softmax", "SpaceToDepth"},
            {kFloats});
    all.add({"Abs", "Add", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min", "Mul",
             "Sub", "Where", "GatherElements", "GatherND"},
            {kNumbers});
    all.add({"And", "Not", "Or", "Xor"}, {kBooleans});
    all.add({"Concat", "Flatten", "Gather", "Identity"}, {kAnything});
    all.add({"Expand", "Reshape", "Slice", "Split", "Squeeze", "Unsqueeze"}, {kAnything, 1});
    all.add({"CumSum", "ReduceMax", "ReduceMin", "ReduceSum", "Tile"}, {kNumbers, 1});
    all.add({"BatchNormalization", "Clip", "GroupNormalization", "ReduceL2", "ReduceLogSumExp", "ReduceMean", "TopK"},
            {kFloats, 1});
    all.add({"DequantizeLinear", "QuantizeLinear"}, {kFloats | kQuantised, 1});
    all.add({"AveragePool", "MaxPool"}, {kFloats, 1, pool_limit});
    all.add({"Conv", "ConvTranspose"}, {kFloats, kAllInputs, convolution_limit});
    all.add({"LayerNormalization", "RMSNormalization"}, {kFloats, 1, last_axis_limit});
    all.add({"Cast"}, {kAnything, 1, cast_limit});
    all.add({"Gemm"}, {kFloats, kAllInputs, gemm_limit});
    all.add({"Pad"}, {kFloats, 1, pad_limit});
    all.add({"InstanceNormalization"},
            {kFloats, 1, [](const Node& node) { return node.input(0)->rank() > 4 ? "its rank is 5" : nullptr; }});
    all.add({"Mod"},
            {kIntegers, kAllInputs, [](const Node& node) { return node.get(attr::kFmod) ? "it has fmod" : nullptr; }});
    all.add({"Resize"}, {kFloats, 1, [](const Node& node) {
                           return is_safe_resize(node) ? nullptr : "this form comes out wrong";
                         }});
    all.add({"Transpose"}, {kAnything, 1, [](const Node& node) {
                              return node.input(0)->dtype() == DType::kI64 ? "it moves int64" : nullptr;
                            }});
    return all;
  }();
  return entries;
}

uint8_t kind_of(DType type) {
  if (type == DType::kF32 || type == DType::kF16) return kFloats;
  if (type == DType::kI32 || type == DType::kI64) return kIntegers;
  if (type == DType::kBool) return kBooleans;
  return (is_integer(type) && bit_width(type) <= 16) || type == DType::kI4 || type == DType::kU4 ? kQuantised : 0;
}

bool is_fixed_within(const Value* value, int depth) {
  constexpr int kLongestChain = 4;
  if (value == nullptr || value->constant() != nullptr) return true;
  const Node* node = value->producer();
  if (node == nullptr || depth == kLongestChain || is_unpredictable(*node)) return false;
  return std::ranges::all_of(node->inputs(), [&](const Value* input) { return is_fixed_within(input, depth + 1); });
}

Values data_of(const Node& node, const Entry& entry) {
  Values values(node.inputs().begin(), node.inputs().begin() + std::min(entry.data_inputs, node.inputs().size()));
  std::ranges::copy(node.outputs(), std::back_inserter(values));
  std::erase_if(values, [](const Value* value) { return value == nullptr || value->is_omitted(); });
  return values;
}

}  // namespace

bool is_fixed(const Value* value) { return is_fixed_within(value, 0); }

bool is_safe_resize(const Node& node) {
  const Attributes& attributes = node.attributes();
  const auto from = to_ints(node.input(0)->shape());
  const auto to = to_ints(node.output()->shape());
  if (!from || !to || from->size() != 4 || (*from)[0] != (*to)[0] || (*from)[1] != (*to)[1]) return false;
  if (attributes.get(attr::kAntialias) || attributes.get(attr::kExcludeOutside) || attributes.has(attr::kAxes))
    return false;
  if (const Value* scales = node.input(2)) {
    // It samples by the ratio of the sizes, whatever the scale.
    const std::vector<double> factors =
        scales->constant() != nullptr ? scales->constant()->to_doubles() : std::vector<double>{};
    for (size_t axis = 0; axis < from->size(); ++axis) {
      const double ratio = static_cast<double>((*to)[axis]) / static_cast<double>((*from)[axis]);
      if (axis >= factors.size() || static_cast<float>(ratio) != factors[axis]) return false;
    }
  }
  const std::string& mode = attributes.get(attr::kCoordinateTransformationMode);
  if (attributes.get(attr::kMode) == "nearest") {
    // At other ratios a coordinate can round to either side of a pixel's edge.
    const auto is_whole = [&](size_t axis) { return (*to)[axis] % (*from)[axis] == 0; };
    return mode == "asymmetric" && attributes.get(attr::kNearestMode) == "floor" && is_whole(2) && is_whole(3);
  }
  if (attributes.get(attr::kCubicCoeffA) != -0.75F) return false;
  if (mode == "pytorch_half_pixel") return (*to)[2] > 1 && (*to)[3] > 1;
  return mode == "half_pixel" || mode == "asymmetric" || mode == "align_corners";
}

std::string Support::why_not(const Node& node) {
  const Entry* found = node.has(kOpaque) || !node.op().domain.empty() ? nullptr : table().find(node);
  if (found == nullptr) return format("the HTP has no {}", node.op().name);
  const Entry& entry = *found;
  // A translation's checks read a table of one entry out of bounds, which only the CPU reports.
  if (node.is(op::GatherElements) && single_element(node.input(0))) return "it checks a condition";
  for (const Value* value : data_of(node, entry)) {
    const auto shape = value->has_shape() ? to_ints(value->shape()) : std::nullopt;
    if (!shape) return "a shape depends on the data";
    if (contains(*shape, 0)) return "an empty tensor crashes the HTP's compiler";
    if (std::ssize(*shape) > kHighestRank) return format("the HTP takes no rank above {}", kHighestRank);
    if (kind_of(value->dtype()) == 0 || (kind_of(value->dtype()) == kQuantised && (entry.takes & kQuantised) == 0)) {
      return format("the HTP does not compute in {}", value->dtype());
    }
    if (value->dtype() == DType::kI64 && !ranges_.fits_32_bits(*value))
      return "its int64 values may not fit in 32 bits";
  }
  const DType type = node.input(node.is(op::Where) ? 1 : 0)->dtype();
  if ((kind_of(type) & entry.takes) == 0) return format("the HTP has no {} for {}", node.op().name, type);
  for (size_t i = entry.data_inputs; i < node.inputs().size(); ++i) {
    if (!is_fixed(node.input(i))) return format("on the HTP, {} needs constant settings", node.op().name);
  }
  const char* reason = reason_against(node, entry.limit);
  return reason != nullptr ? format("not for the HTP, since {}", reason) : "";
}

}  // namespace cleave::htp

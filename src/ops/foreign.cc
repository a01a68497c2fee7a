#include "ops/foreign.h"

#include <map>

#include "ops/contrib_attributes.h"
#include "ops/inference.h"
#include "ops/window.h"

namespace cleave {
namespace {

using Infer = Types (*)(const Node&);
using Flops = Dim (*)(const Node&);

const Value& operand(const Node& node, size_t index) {
  if (node.input(index) == nullptr) fail("its input {} is missing", index);
  return *node.input(index);
}

const Shape& shape_of_rank(const Node& node, size_t index, int64_t rank) {
  if (!operand(node, index).has_rank(rank)) fail("its input {} does not have {} axes", index, rank);
  return operand(node, index).shape();
}

Shape with_last_size(const Value& value, Dim size) {
  Shape shape = value.shape();
  if (shape.empty()) fail("the input is a scalar");
  shape.back() = size;
  return shape;
}

Types same_type(const Node& node) { return {{operand(node, 0).dtype(), operand(node, 0).type().shape}}; }

// The element type is the file's to state.
Types same_shape(const Node& node) { return {{.shape = operand(node, 0).type().shape}}; }

Types infer_dequantised(const Node& node) { return {{operand(node, 1).dtype(), operand(node, 0).type().shape}}; }

Types same_shape_of_floats(const Node& node) { return {{DType::kF32, operand(node, 0).type().shape}}; }

// The last output is the sum before the norm.
Types infer_skip_norm(const Node& node) {
  const Type type = same_type(node).front();
  return {type, {}, {}, type};
}

Types infer_quantised_binary(const Node& node) {
  return {{operand(node, 0).dtype(), broadcast_shapes(operand(node, 0).shape(), operand(node, 3).shape())}};
}

Types infer_blocked_matmul(const Node& node) {
  const Value& x = operand(node, 0);
  if (!x.has_shape()) return {{x.dtype()}};
  return {{x.dtype(), with_last_size(x, node.get(attr::contrib::kN))}};
}

// `kTyped` is the input whose element type the result has.
template <size_t kTyped>
Types infer_foreign_matmul(const Node& node) {
  const DType dtype = operand(node, kTyped).dtype();
  if (!operand(node, 0).has_shape() || !operand(node, 1).has_shape()) return {{dtype}};
  return {{dtype, op::MatMul.infer(node).front().shape}};
}

// `kRight` is the input that holds the second matrix.
template <size_t kRight>
Shape gemm_shape(const Node& node) {
  return {shape_of_rank(node, 0, 2)[node.get_or(attr::kTransA, false) ? 1 : 0],
          shape_of_rank(node, kRight, 2)[node.get_or(attr::kTransB, false) ? 0 : 1]};
}

Types infer_fused_gemm(const Node& node) { return {{operand(node, 0).dtype(), gemm_shape<1>(node)}}; }

Types infer_quantised_gemm(const Node& node) {
  const Value* zero_point = node.input(8);
  return {{zero_point != nullptr ? zero_point->dtype() : DType::kF32, gemm_shape<3>(node)}};
}

Types infer_fused_conv(const Node& node) {
  Shape shape = shape_of_rank(node, 0, operand(node, 1).rank());
  Attributes window = op::Conv.attributes.defaults().with(node.attributes());
  op::Conv.normalise(node, window);
  if (window.get(attr::kKernelShape).size() + 2 != shape.size()) fail("the window does not fit the input");
  shape[1] = operand(node, 1).dim(0);
  for (size_t axis = 2; axis < shape.size(); ++axis) shape[axis] = window_output_size(window, axis - 2, shape[axis]);
  return {{operand(node, 0).dtype(), shape}};
}

Types infer_quantised_gather(const Node& node) {
  const Value& table = operand(node, 0);
  const int64_t bits = node.get_or(attr::contrib::kBits, 4);
  if (node.get_or(attr::contrib::kGatherAxis, 0) != 0 || table.rank() < 2 || bits < 1) return {};
  Shape shape = operand(node, 1).shape();
  shape.insert(shape.end(), table.shape().begin() + 1, table.shape().end());
  // Each byte of a uint8 table packs several elements.
  if (table.dtype() == DType::kU8) shape.back() = shape.back() * (8 / bits);
  return {{operand(node, 2).dtype(), shape}};
}

Types infer_embed_layer_norm(const Node& node) {
  const Shape& ids = shape_of_rank(node, 0, 2);
  const Type embedded{operand(node, 2).dtype(), Shape{ids[0], ids[1], shape_of_rank(node, 2, 2)[1]}};
  return {embedded, {DType::kI32, Shape{ids[0]}}, embedded};
}

// For Attention and QAttention, which project their input themselves.
template <size_t kTyped>
Types infer_self_attention(const Node& node) {
  Shape shape = shape_of_rank(node, 0, 3);
  shape.back() = floor_div(shape_of_rank(node, 1, 2)[1], 3);
  if (node.has(attr::contrib::kQkvHiddenSizes)) {
    const Ints& sizes = node.get(attr::contrib::kQkvHiddenSizes);
    if (sizes.size() != 3) return {};
    shape.back() = sizes.back();
  }
  return {{operand(node, kTyped).dtype(), shape}};
}

Types infer_multi_head_attention(const Node& node) {
  Shape shape = shape_of_rank(node, 0, 3);
  const Value& value = operand(node, 2);
  shape.back() = value.has_rank(4) ? value.dim(1) * value.dim(3) : shape_of_rank(node, 2, 3).back();
  return {{operand(node, 0).dtype(), shape}};
}

Types infer_group_query_attention(const Node& node) {
  Shape shape = shape_of_rank(node, 0, 3);
  // Without keys, the first input packs the heads of all three.
  if (node.input(1) == nullptr) {
    const Dim heads = node.get(attr::kNumHeads);
    const Dim all_heads = heads + Dim(node.get(attr::kKvNumHeads)) * 2;
    if (all_heads.lower_bound() < 1) return {};
    shape.back() = floor_div(shape.back(), all_heads) * heads;
  }
  const Type cache{operand(node, node.input(3) != nullptr ? 3 : 0).dtype()};
  return {{operand(node, 0).dtype(), shape}, cache, cache};
}

template <const Attr<int64_t>& kTargets>
Types infer_regressor(const Node& node) {
  const int64_t targets = node.get_or(kTargets, 1);
  return {{DType::kF32, Shape{shape_of_rank(node, 0, 2)[0], targets}}};
}

Types infer_feature_vectorizer(const Node& node) {
  Dim width = 0;
  for (const int64_t size : node.get(attr::contrib::kInputdimensions)) width = width + size;
  return {{DType::kF32, Shape{shape_of_rank(node, 0, 2)[0], width}}};
}

Types infer_feature_extractor(const Node& node) {
  const Value& x = operand(node, 0);
  if (x.rank() < 2) return {};
  return {{x.dtype(), with_last_size(x, product(operand(node, 1).shape()))}};
}

Types infer_one_hot_encoder(const Node& node) {
  const bool has_integers = node.has(attr::contrib::kCatsInt64s);
  if (has_integers == node.has(attr::contrib::kCatsStrings)) return {};
  Shape shape = operand(node, 0).shape();
  shape.emplace_back(has_integers ? std::ssize(node.get(attr::contrib::kCatsInt64s))
                                  : std::ssize(node.get(attr::contrib::kCatsStrings)));
  return {{DType::kF32, shape}};
}

Dim foreign_matmul_flops(const Node& node) { return 2 * product(node.output()->shape()) * operand(node, 0).dim(-1); }

Dim foreign_gemm_flops(const Node& node) { return 2 * product(operand(node, 0).shape()) * node.output()->dim(1); }

template <size_t kWeights>
Dim foreign_conv_flops(const Node& node) {
  const Value& weights = operand(node, kWeights);
  if (weights.rank() < 3) return Dim::unknown();
  return 2 * product(node.output()->shape()) * product(std::span(weights.shape()).subspan(1));
}

Dim uncounted_flops(const Node& /*node*/) { return Dim::unknown(); }

template <Infer kInfer>
Types or_nothing(const Node& node) {
  try {
    return kInfer(node);
  } catch (const Error&) {
    return {};
  }
}

template <Flops kFlops>
Dim or_unknown(const Node& node) {
  try {
    return kFlops(node);
  } catch (const Error&) {
    return Dim::unknown();
  }
}

struct Description {
  Infer infer = nullptr;
  // Given for the compute-bound operators only.
  Flops flops = nullptr;
};
using Descriptions = std::map<std::string_view, Description>;

// ONNX's schemas infer these.
Descriptions standard_operators() {
  return {{"ConvInteger", {.flops = or_unknown<foreign_conv_flops<1>>}},
          {"MatMulInteger", {.flops = or_unknown<foreign_matmul_flops>}},
          {"QLinearConv", {.flops = or_unknown<foreign_conv_flops<3>>}},
          {"QLinearMatMul", {.flops = or_unknown<foreign_matmul_flops>}}};
}

Descriptions runtime_operators() {
  Descriptions all{
      {"Attention", {or_nothing<infer_self_attention<0>>, uncounted_flops}},
      {"DynamicQuantizeMatMul", {or_nothing<infer_foreign_matmul<0>>, or_unknown<foreign_matmul_flops>}},
      {"EmbedLayerNormalization", {or_nothing<infer_embed_layer_norm>}},
      {"FusedConv", {or_nothing<infer_fused_conv>, or_unknown<foreign_conv_flops<1>>}},
      {"FusedGemm", {or_nothing<infer_fused_gemm>, or_unknown<foreign_gemm_flops>}},
      {"GatherBlockQuantized", {or_nothing<infer_quantised_gather>}},
      {"GemmFastGelu", {or_nothing<infer_foreign_matmul<0>>, or_unknown<foreign_matmul_flops>}},
      {"GroupQueryAttention", {or_nothing<infer_group_query_attention>, uncounted_flops}},
      {"MatMulBnb4", {or_nothing<infer_blocked_matmul>, or_unknown<foreign_matmul_flops>}},
      {"MatMulIntegerToFloat", {or_nothing<infer_foreign_matmul<2>>, or_unknown<foreign_matmul_flops>}},
      {"MatMulNBits", {or_nothing<infer_blocked_matmul>, or_unknown<foreign_matmul_flops>}},
      {"MoE", {or_nothing<same_type>, uncounted_flops}},
      {"MultiHeadAttention", {or_nothing<infer_multi_head_attention>, uncounted_flops}},
      {"QAttention", {or_nothing<infer_self_attention<2>>, uncounted_flops}},
      {"QGemm", {or_nothing<infer_quantised_gemm>, or_unknown<foreign_gemm_flops>}},
      {"QLinearAdd", {or_nothing<infer_quantised_binary>}},
      {"QLinearMul", {or_nothing<infer_quantised_binary>}},
      {"QMoE", {or_nothing<same_type>, uncounted_flops}},
      {"SkipLayerNormalization", {or_nothing<infer_skip_norm>}},
      {"SkipSimplifiedLayerNormalization", {or_nothing<infer_skip_norm>}},
  };
  for (const char* name :
       {"BiasAdd", "BiasGelu", "BiasSoftmax", "FastGelu", "Gelu", "GroupNorm", "Inverse", "QLinearLeakyRelu",
        "QLinearSigmoid", "QLinearSoftmax", "QuickGelu", "RotaryEmbedding", "SkipGroupNorm", "Trilu"})
    all[name] = {or_nothing<same_type>};
  all["DequantizeLinear"] = {or_nothing<infer_dequantised>};
  all["QuantizeLinear"] = {or_nothing<same_shape>};
  return all;
}

Descriptions machine_learning_operators() {
  return {{"ArrayFeatureExtractor", {or_nothing<infer_feature_extractor>}},
          {"Binarizer", {or_nothing<same_type>}},
          {"CategoryMapper", {or_nothing<same_shape>}},
          {"FeatureVectorizer", {or_nothing<infer_feature_vectorizer>}},
          {"Imputer", {or_nothing<same_type>}},
          {"LabelEncoder", {or_nothing<same_shape>}},
          {"LinearRegressor", {or_nothing<infer_regressor<attr::contrib::kTargets>>, or_unknown<foreign_gemm_flops>}},
          {"Normalizer", {or_nothing<same_shape_of_floats>}},
          {"OneHotEncoder", {or_nothing<infer_one_hot_encoder>}},
          {"SVMRegressor", {or_nothing<infer_regressor<attr::contrib::kNTargets>>, uncounted_flops}},
          {"Scaler", {or_nothing<same_shape_of_floats>}},
          {"TreeEnsembleRegressor", {or_nothing<infer_regressor<attr::contrib::kNTargets>>, uncounted_flops}}};
}

}  // namespace

const OpDef& matmul_nbits() {
  static const OpDef& definition = opaque_op("com.microsoft", "MatMulNBits");
  return definition;
}

void describe_foreign_op(OpDef& op) {
  static const std::map<std::string_view, Descriptions> kDomains{
      {"", standard_operators()}, {"com.microsoft", runtime_operators()}, {"ai.onnx.ml", machine_learning_operators()}};
  const auto domain = kDomains.find(op.domain);
  if (domain == kDomains.end()) return;
  const auto found = domain->second.find(op.name);
  if (found == domain->second.end()) return;
  op.infer = found->second.infer;
  op.flops = found->second.flops;
  if (op.flops != nullptr) op.traits |= kComputeBound;
}

}  // namespace cleave

// tests/cuda holds this table against the provider itself, over a mock of the CUDA runtime or on a GPU.
#include "targets/cuda/support.h"

#include <cmath>
#include <deque>
#include <unordered_set>

#include "analysis/operands.h"
#include "ops/contrib_attributes.h"
#include "ops/group_query_attention.h"
#include "targets/common/operator_table.h"

namespace cleave::cuda {
namespace {

constexpr int64_t kThreadsInABlock = 1024;

// 0 unless it is fixed.
int64_t fixed_size(const Value* value, int64_t axis) { return value->dim(axis).constant().value_or(0); }

bool is_multiple_of(Dim size, int64_t factor) { return exact_div(size, factor).has_value(); }

const char* group_norm_limit(const Node& node) {
  constexpr int64_t kMostChannels = 512;
  const int64_t channels = fixed_size(node.input(0), -1) / node.get(attr::contrib::kGroups);
  const bool fits = channels > 0 && channels % 2 == 0 && channels <= kMostChannels;
  return fits ? nullptr : "the kernel needs a fixed, even number of channels in a group, at most 512";
}

const char* gate_limit(const Node& node) {
  const bool fits = contains(Ints{2560, 5120, 6144, 10240, 12288}, fixed_size(node.input(0), -1));
  return fits ? nullptr : "the kernel needs a width of 2560, 5120, 6144, 10240 or 12288";
}

const char* packing_limit(int64_t heads, int64_t size) {
  return fits_one_block(heads, size) ? nullptr : "packed heads so wide do not fit one block of threads";
}

// The memory-efficient kernel is chosen where the number of queries is aligned, but it reads the bias in rows of keys.
const char* bias_limit(const Node& node) {
  const Dim queries = node.input(0)->dim(1);
  const Dim keys = node.input(1)->dim(1);
  const bool is_never_chosen = queries.is_constant() && queries.value() % kKeyAlignment != 0;
  if (is_never_chosen || keys == queries || is_multiple_of(keys, kKeyAlignment)) return nullptr;
  return "the rows of the bias may not be aligned";
}

// TensorRT's kernel for cross-attention takes fp16 without a bias, and always scales by 1 / sqrt(size).
const char* scale_limit(const Node& node, int64_t size) {
  constexpr double kRoundingOfAScale = 1e-6;
  const double factor = node.get(attr::kScale) * std::sqrt(size);
  const bool is_safe = node.input(0)->dtype() != DType::kF16 || std::abs(factor - 1) < kRoundingOfAScale;
  return is_safe ? nullptr : "one of the kernels ignores the scale";
}

const char* attention_limit(const Node& node) {
  constexpr size_t kBias = 5;
  const int64_t heads = node.get(attr::kNumHeads);
  if (node.input(1) == nullptr) return packing_limit(heads, fixed_size(node.input(0), -1));
  if (node.input(kBias) != nullptr) return bias_limit(node);
  const int64_t size = fixed_size(node.input(0), -1) / heads;
  const char* reason = node.input(2) == nullptr ? packing_limit(heads, size) : nullptr;
  return reason != nullptr ? reason : scale_limit(node, size);
}

const char* grouped_attention_limit(const Node& node) {
  constexpr int64_t kLargestHead = 256;
  if (node.input(0)->dtype() != DType::kF16) return "the kernel takes only fp16";
  const int64_t size = gqa::head_size_of(node).value_or(0);
  const bool fits = size > 0 && size % 8 == 0 && size <= kLargestHead;
  return fits ? nullptr : "the fused kernels need a head size that is a multiple of 8, at most 256";
}

const char* rotary_limit(const Node& node) {
  const int64_t heads = node.input(0)->rank() == 3 ? node.get_or(attr::kNumHeads, 1) : 1;
  const int64_t size = fixed_size(node.input(0), -1) / std::max<int64_t>(heads, 1);
  return size > 0 && size <= kThreadsInABlock ? nullptr
                                              : "a head must have a fixed size that fits one block of threads";
}

const char* blocked_product_limit(const Node& node) {
  constexpr size_t kBias = 5;
  return node.input(kBias) != nullptr ? "ONNX Runtime 1.27 refuses a bias" : nullptr;
}

// ONNX Runtime gives the CPU each node that depends on sizes, and besides only on inputs and small constants. It does
// not ask whether the CPU has a kernel, and then fails to load the file.
bool is_given_to_the_cpu(const Node& node) {
  constexpr int64_t kSmallConstant = 100;
  bool reads_sizes = false;
  std::unordered_set<const Node*> seen;
  for (std::deque<const Node*> waiting{&node}; !waiting.empty(); waiting.pop_front()) {
    for (const Value* input : waiting.front()->inputs()) {
      if (input == nullptr) continue;
      if (input->dtype() == DType::kF16) return false;
      if (input->constant() != nullptr && input->constant()->count() > kSmallConstant) return false;
      const Node* producer = input->producer();
      if (producer == nullptr) continue;
      if (is_one_of(*producer, {&op::Shape, &op::Size})) {
        reads_sizes = true;
      } else if (seen.insert(producer).second) {
        waiting.push_back(producer);
      }
    }
  }
  return reads_sizes;
}

// The CPU has no kernel for these, or refuses their packed inputs.
bool needs_the_gpu(const Node& node) {
  const std::string_view name = node.op().name;
  if (name == "MultiHeadAttention") return node.input(2) == nullptr;
  return name == "NhwcConv" || name == "GroupNorm" || name == "SkipGroupNorm" || name == "BiasAdd";
}

const OperatorTable<Limit>& table() {
  static const auto limits = [] {
    OperatorTable<Limit> all;
    all.add({"BiasAdd", "NhwcConv", "SimplifiedLayerNormalization", "SkipLayerNormalization",
             "SkipSimplifiedLayerNormalization"},
            nullptr);
    all.add({"BiasSplitGelu"}, gate_limit);
    all.add({"GroupNorm", "SkipGroupNorm"}, group_norm_limit);
    all.add({"GroupQueryAttention"}, grouped_attention_limit);
    all.add({"MatMulNBits"}, blocked_product_limit);
    all.add({"MultiHeadAttention"}, attention_limit);
    all.add({"RotaryEmbedding"}, rotary_limit);
    return all;
  }();
  return limits;
}

}  // namespace

// Each of its threads moves up to four numbers.
bool fits_one_block(int64_t heads, int64_t size) {
  const int64_t numbers = size % 4 == 0 ? 4 : size % 2 == 0 ? 2 : 1;
  return heads * size <= numbers * kThreadsInABlock;
}

std::string why_not(const Node& node) {
  const Limit* limit = table().find(node);
  if (limit == nullptr) return format("there is no CUDA kernel for {}", node.op().name);
  if (node.input(0) == nullptr) return "it has no input";
  if (!is_f32_or_f16(node.input(0)->dtype())) return format("there is no CUDA kernel for {}", node.input(0)->dtype());
  const char* reason = reason_against(node, *limit);
  if (reason != nullptr) return reason;
  if (needs_the_gpu(node) && is_given_to_the_cpu(node))
    return "ONNX Runtime would take it for arithmetic on sizes and give it to the CPU";
  return "";
}

}  // namespace cleave::cuda

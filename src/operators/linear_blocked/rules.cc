// MatMulNBits runs on the kernels, with its own codes and scales. So does a product of floats and dequantised weights,
// which first becomes one.
#include <algorithm>
#include <array>

#include "analysis/blocked_product.h"
#include "operators/linear_blocked/linear_blocked.h"
#include "ops/contrib_attributes.h"
#include "ops/foreign.h"
#include "targets/contrib/contrib.h"
#include "targets/cpu/families.h"
#include "tensor/elements.h"

namespace cleave {
namespace {

using abi::kPanel;
constexpr int64_t kBlock = abi::kCodeBlock;

using nbits::BlockSizes;
using nbits::Input;
using enum nbits::Input;

int64_t panels_of(const BlockSizes& sizes) { return (sizes.columns + kPanel - 1) / kPanel; }

uint8_t half_byte_at(const std::byte* bytes, int64_t index) {
  return static_cast<uint8_t>(bytes[index / 2]) >> (index % 2 * 4) & 15;
}

// From [columns, K / 2] with its padding, to [panels, K / 8, 16, 4].
Tensor packed_codes(const Tensor& codes, const BlockSizes& sizes) {
  const auto fill = [sizes](std::span<const Tensor> sources, std::span<std::byte> out) {
    const Bytes bytes = sources[0].bytes();
    std::ranges::fill(out, std::byte{0});
    for (int64_t column = 0; column < sizes.columns; ++column) {
      const std::byte* from = bytes.data() + column * sizes.blocks() * sizes.block / 2;
      std::byte* to = out.data() + column / kPanel * sizes.k / 2 * kPanel + column % kPanel * 4;
      for (int64_t first = 0; first < sizes.k; first += 8, to += 4 * kPanel) {
        for (int64_t i = 0; i < 4; ++i)
          to[i] = static_cast<std::byte>(half_byte_at(from, first + i) | half_byte_at(from, first + i + 4) << 4);
      }
    }
  };
  return Tensor::recipe(format("pack {} columns of codes", sizes.columns), DType::kU8,
                        {panels_of(sizes), sizes.k / 8, kPanel, 4}, {codes}, fill);
}

// From [columns, K] with its padding, to [panels, K, 16].
Tensor packed_byte_codes(const Tensor& codes, const BlockSizes& sizes) {
  const auto fill = [sizes](std::span<const Tensor> sources, std::span<std::byte> out) {
    const Bytes bytes = sources[0].bytes();
    std::ranges::fill(out, std::byte{0});
    for (int64_t column = 0; column < sizes.columns; ++column) {
      const std::byte* from = bytes.data() + column * sizes.blocks() * sizes.block;
      std::byte* to = out.data() + column / kPanel * sizes.k * kPanel + column % kPanel;
      for (int64_t i = 0; i < sizes.k; ++i) to[i * kPanel] = from[i];
    }
  };
  return Tensor::recipe(format("pack {} columns of bytes", sizes.columns), DType::kU8,
                        {panels_of(sizes), sizes.k, kPanel}, {codes}, fill);
}

// [panels, K / 32, 16], from entry_of(bytes, column, block). A longer block's entry is repeated.
template <class T, class EntryOf>
Tensor packed_by_block(const Tensor& source, const BlockSizes& sizes, const EntryOf& entry_of) {
  const int64_t blocks = sizes.k / kBlock;
  const auto fill = [=](std::span<const Tensor> sources, std::span<std::byte> out) {
    const Bytes bytes = sources[0].bytes();
    std::ranges::fill(out, std::byte{0});
    for (int64_t column = 0; column < sizes.columns; ++column) {
      for (int64_t block = 0; block < blocks; ++block) {
        store_element<T>(out.data(), (column / kPanel * blocks + block) * kPanel + column % kPanel,
                         entry_of(bytes.data(), column, block * kBlock / sizes.block));
      }
    }
  };
  return Tensor::recipe(format("pack {} columns of {} bits in blocks of {}", sizes.columns, sizes.bits, sizes.block),
                        source.dtype(), {panels_of(sizes), blocks, kPanel}, {source}, fill);
}

const Tensor& constant_input(const Node& node, Input input, DType dtype, int64_t count) {
  const Tensor* tensor = node.input(input) != nullptr ? node.input(input)->constant() : nullptr;
  if (tensor == nullptr || tensor->dtype() != dtype || tensor->count() != count)
    throw_decline("input {} is not a constant with {} elements of {}", static_cast<int>(input), count, dtype);
  return *tensor;
}

BlockSizes sizes_of(const Node& node) {
  constexpr std::array kKnown{attr::contrib::kK.name, attr::contrib::kN.name, attr::contrib::kBits.name,
                              attr::kBlockSize.name, attr::contrib::kAccuracyLevel.name};
  for (const Attribute& attribute : node.attributes()) {
    if (std::ranges::count(kKnown, attribute.name) == 0) throw_decline("it has the attribute {}", attribute.name);
  }
  const BlockSizes sizes = nbits::block_sizes(node);
  if (sizes.k % kBlock != 0 || sizes.block % kBlock != 0)
    throw_decline("K and the size of its blocks must be multiples of {}", kBlock);
  return sizes;
}

// Empty if the kernels take these sizes and this input.
std::string why_no_blocked_kernel(const Node& node) {
  const BlockSizes sizes = sizes_of(node);
  const Value* x = node.input(kData);
  if (x == nullptr || x->dtype() != DType::kF32) return "it does not compute in f32";
  return x->has_shape() && x->rank() > 0 && x->dim(-1) == sizes.k ? "" : "the input's channels are not known";
}

// MatMulNBits(x, codes, scales)  =>  LinearBlocked(x, packed codes, packed scales), or LinearBlockedBytes
//
// Its accuracy_level only permits a less exact product.
Outcome lower_blocked_product(const Node& root, Patch& patch) {
  if (const std::string reason = why_no_blocked_kernel(root); !reason.empty()) return decline("{}", reason);
  const BlockSizes sizes = sizes_of(root);
  if (root.input(kBias) != nullptr) constant_input(root, kBias, DType::kF32, sizes.columns);

  const int64_t blocks = sizes.blocks();
  const bool has_bytes = sizes.bits == 8;
  const Tensor& codes =
      constant_input(root, kCodes, DType::kU8, sizes.columns * blocks * (sizes.block / 8 * sizes.bits));
  const Tensor& scales = constant_input(root, kScales, DType::kF32, sizes.columns * blocks);
  const auto scale_of = [blocks](const std::byte* all, int64_t column, int64_t block) {
    return load_element<float>(all, column * blocks + block);
  };
  const Tensor packed = has_bytes ? packed_byte_codes(codes, sizes) : packed_codes(codes, sizes);
  Values inputs{root.input(kData), patch.constant(packed), root.input(kBias)};
  inputs = inputs_with(inputs, abi::blocked::kWeights.scales,
                       patch.constant(packed_by_block<float>(scales, sizes, scale_of)));
  if (root.input(kZeroPoints) != nullptr) {
    // Those of each column start on a byte.
    const int64_t stride = has_bytes ? blocks : (blocks + 1) / 2;
    const auto zero_point_of = [=](const std::byte* all, int64_t column, int64_t block) {
      const std::byte* of_column = all + column * stride;
      return has_bytes ? static_cast<uint8_t>(of_column[block]) : half_byte_at(of_column, block);
    };
    const Tensor& zero_points = constant_input(root, kZeroPoints, DType::kU8, sizes.columns * stride);
    inputs = inputs_with(inputs, abi::blocked::kWeights.zero_points,
                         patch.constant(packed_by_block<uint8_t>(zero_points, sizes, zero_point_of)));
  }
  const OpDef& linear = has_bytes ? op::LinearBlockedBytes : op::LinearBlocked;
  return patch.replace(root, patch.add(linear, inputs, {{abi::kChannels, sizes.columns}}));
}

Outcome fuse_blocked_gate(const Node& root, Patch& patch) {
  const bool has_bytes = root.input(0)->produced_by(op::LinearBlockedBytes) != nullptr;
  return fuse_quantised_gate(root, patch, has_bytes ? op::LinearBlockedBytes : op::LinearBlocked,
                             abi::blocked::kWeights.all(), abi::blocked::kGate.all());
}

}  // namespace

Rules linear_blocked_rules() {
  return {contrib::dequantised_weights_rule(why_no_blocked_kernel),
          {"lower-blocked-product",
           "a MatMulNBits of 4 or 8 bits runs on the kernels",
           {&matmul_nbits()},
           lower_blocked_product,
           RuleKind::kLowering,
           /*may_grow_file=*/true},
          {"fuse-blocked-gate",
           "a product of weights in blocks and the one that gates it are one operator",
           {&op::Mul},
           fuse_blocked_gate,
           RuleKind::kFusion}};
}

}  // namespace cleave

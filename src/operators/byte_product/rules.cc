// A quantised product whose result is quantised again keeps its tensors in bytes. So it meets the runtime's own 8-bit
// operators, such as its pools and depthwise convolutions, without a conversion.
#include <algorithm>
#include <cmath>

#include "analysis/operands.h"
#include "operators/byte_product/byte_product.h"
#include "ops/quantised.h"
#include "ops/stored/definition.h"
#include "ops/stored/epilogue.h"
#include "ops/stored/images.h"
#include "rules/quantised/operands.h"
#include "targets/cpu/byte_weights.h"
#include "targets/layout/layout.h"

namespace cleave {
namespace {

namespace stored = abi::byte_product;

Attributes attributes_of(const Grid& grid, const stored::GridKeys& keys) {
  return {{keys.scale, grid.scale}, {keys.zero_point, grid.zero_point}};
}

// The QuantizeLinear to uint8 that alone reads a value, at once or through a Relu or a Clip.
struct Rounding {
  const Node* quantiser;
  // Its grid and its bounds.
  Attributes attributes;
};

std::optional<Rounding> rounding_of(const Value* value, const stored::GridKeys& keys) {
  const Node* reader = sole_reader(value);
  const bool is_bounded = reader != nullptr && is_one_of(*reader, {&op::Relu, &op::Clip}) && reader->input(0) == value;
  const std::optional<abi::Operation> clip = is_bounded ? as_activation(*reader) : std::nullopt;
  if (clip) reader = sole_reader(reader->output());
  if (reader == nullptr || !reader->is(op::QuantizeLinear) || reader->output()->dtype() != DType::kU8)
    return std::nullopt;
  const Grid grid = grid_of(*reader);
  Attributes attributes = attributes_of(grid, keys);
  if (!clip) return Rounding{reader, attributes};

  // Rounding keeps the order, so the bounds can come after it.
  const auto byte_for = [&](float bound) {
    const float byte = std::nearbyint(bound / grid.scale) + static_cast<float>(grid.zero_point);
    return static_cast<int64_t>(std::clamp<float>(byte, 0, UINT8_MAX));
  };
  const bool is_relu = clip->function == abi::Function::kRelu;
  return Rounding{reader, attributes.with({{stored::kLeast, byte_for(is_relu ? 0 : clip->alpha)},
                                           {stored::kGreatest, is_relu ? UINT8_MAX : byte_for(clip->beta)}})};
}

// Null unless it is a DequantizeLinear of uint8.
const Node* dequantiser_of(const Value* value) {
  const Node* node = value->produced_by(op::DequantizeLinear);
  return node != nullptr && node->input(0)->dtype() == DType::kU8 ? node : nullptr;
}

Value* add_in_region(Patch& patch, Value* image) {
  Value* source = channels_last_source(image);
  return source != nullptr ? source : add_channels_last(patch, image, image->rank());
}

// QuantizeLinear(QuantisedMatMul<static>(DequantizeLinear(q), w))  =>  ByteProduct(q, packed), and the same for
// QuantisedConv
Outcome lower_byte_product(const Node& root, Patch& patch) {
  const Node* dequantiser = dequantiser_of(root.input(kQuantisedData));
  if (dequantiser == nullptr || quantiser_of(root) != static_quantiser(grid_of(*dequantiser))) return no_match();
  const std::optional<Rounding> rounding = rounding_of(root.output(), stored::kProductGrid);
  if (!rounding) return decline("its result is not only quantised to uint8");
  const bool is_conv = root.is(op::QuantisedConv);
  Value* bytes = dequantiser->input(0);
  const Values inputs = inputs_with(add_byte_weights(patch, root), 0, is_conv ? add_in_region(patch, bytes) : bytes);
  const Attributes attributes = rounding->attributes.with(attributes_of(grid_of(*dequantiser), stored::kInputGrid))
                                    .with(window_of(root.attributes()))
                                    .with({{abi::kChannels, root.input(kQuantisedScales)->dim(0).value()}});
  Value* result = patch.add(op::ByteProduct, inputs, attributes);
  return patch.replace(*rounding->quantiser, is_conv ? add_channels_first(patch, result, bytes->rank()) : result);
}

// Null unless the bytes come from a ByteProduct, at once or through the Transpose that ends a region.
const Node* product_behind(const Value* bytes) {
  const Value* channels_last = channels_last_source(bytes);
  return (channels_last != nullptr ? channels_last : bytes)->produced_by(op::ByteProduct);
}

bool is_read_only_through(const Node& product, const Node& dequantiser) {
  return product.output()->has_one_use() && dequantiser.input(0)->has_one_use() && dequantiser.output()->has_one_use();
}

// QuantizeLinear(Relu(DequantizeLinear(ByteProduct(q))))  =>  ByteProduct<least>(q) on one grid, and the same for Clip
Outcome fuse_byte_clip(const Node& root, Patch& patch) {
  const Node* dequantiser = dequantiser_of(root.input(0));
  const Node* product = dequantiser != nullptr ? product_behind(dequantiser->input(0)) : nullptr;
  if (product == nullptr) return no_match();
  if (!is_read_only_through(*product, *dequantiser)) return decline("the unclipped bytes are read too");
  const stored::GridKeys& keys = product->input(stored::kResidual) != nullptr ? stored::kSumGrid : stored::kProductGrid;
  const std::optional<Rounding> rounding = rounding_of(dequantiser->output(), keys);
  if (!rounding || grid_of(*rounding->quantiser) != grid_of(*dequantiser))
    return decline("its result is not only quantised to the grid of its input");
  const int64_t least = rounding->attributes.get(stored::kLeast);
  const int64_t greatest = rounding->attributes.get(stored::kGreatest);
  const auto clipped = [&](int64_t byte) { return std::min(std::max(byte, least), greatest); };
  const Attributes bounds{{stored::kLeast, clipped(product->get(stored::kLeast))},
                          {stored::kGreatest, clipped(product->get(stored::kGreatest))}};
  Value* bytes = patch.add(op::ByteProduct, product->inputs(), product->attributes().with(bounds));
  const bool ends_a_region = dequantiser->input(0) != product->output();
  return patch.replace(*rounding->quantiser, ends_a_region ? add_channels_first(patch, bytes, bytes->rank()) : bytes);
}

// QuantizeLinear(DequantizeLinear(ByteProduct(q)) + DequantizeLinear(r))  =>  ByteProduct(q, residual = r)
Outcome fuse_byte_residual(const Node& root, Patch& patch) {
  Outcome outcome = no_match();
  for (const size_t side : {0, 1}) {
    const Node* own = dequantiser_of(root.input(side));
    const Node* other = dequantiser_of(root.input(1 - side));
    if (own == nullptr || other == nullptr) break;
    const Value* channels_last = channels_last_source(own->input(0));
    const Node* product = product_behind(own->input(0));
    if (product == nullptr) continue;
    const std::optional<Rounding> rounding = rounding_of(root.output(), stored::kSumGrid);
    const Grid grid{product->get(stored::kProductGrid.scale), product->get(stored::kProductGrid.zero_point)};
    if (!rounding) {
      outcome = decline("the sum is not only quantised to uint8");
    } else if (product->input(stored::kResidual) != nullptr || product->get(stored::kLeast) != 0 ||
               product->get(stored::kGreatest) != UINT8_MAX || grid_of(*own) != grid) {
      outcome = decline("more than a rounding lies between the product and the sum");
    } else if (!have_same_shape(own->output(), other->output())) {
      outcome = decline("{} is not known to be {}", other->output()->type(), own->output()->type());
    } else if (!is_read_only_through(*product, *own)) {
      outcome = decline("the result of {} is used outside the sum", product->describe());
    } else {
      Value* residual = channels_last != nullptr ? add_in_region(patch, other->input(0)) : other->input(0);
      const Attributes attributes =
          product->attributes().with(rounding->attributes).with(attributes_of(grid_of(*other), stored::kResidualGrid));
      Value* sum = patch.add(op::ByteProduct, inputs_with(product->inputs(), stored::kResidual, residual), attributes);
      return patch.replace(*rounding->quantiser,
                           channels_last != nullptr ? add_channels_first(patch, sum, sum->rank()) : sum);
    }
  }
  return outcome;
}

}  // namespace

Rules byte_product_rules() {
  return {{"lower-byte-product",
           "a quantised product between two tensors of bytes reads and writes those",
           {&op::QuantisedMatMul, &op::QuantisedConv},
           lower_byte_product,
           RuleKind::kLowering,
           /*may_grow_file=*/true},
          {"fuse-byte-clip",
           "a Relu or a Clip that keeps its grid joins the product of bytes before it",
           {&op::Relu, &op::Clip},
           fuse_byte_clip,
           RuleKind::kFusion},
          {"fuse-byte-residual",
           "a quantised sum joins the product of bytes before it",
           {&op::Add},
           fuse_byte_residual,
           RuleKind::kFusion}};
}

}  // namespace cleave

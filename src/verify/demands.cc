#include "verify/demands.h"

#include <algorithm>
#include <array>
#include <unordered_set>

#include "ops/ops.h"

namespace cleave {
namespace {

// An operator that looks one input up in the first axis of another.
struct Lookup {
  std::string_view op;
  size_t indices;
  size_t table;
};

constexpr auto kContribLookups = std::to_array<Lookup>({{"EmbedLayerNormalization", 0, 2},
                                                        {"EmbedLayerNormalization", 1, 4},
                                                        {"EmbedLayerNormalization", 8, 3},
                                                        {"QEmbedLayerNormalization", 0, 2},
                                                        {"QEmbedLayerNormalization", 1, 4},
                                                        {"GatherBlockQuantized", 1, 0}});

int64_t rows_of(const Value* table, int64_t axis) {
  return table != nullptr && table->has_shape() && table->rank() > 0 ? table->dim(axis).constant().value_or(1) : 1;
}

std::optional<int64_t> rows_indexed(const Use& use) {
  const Node& node = *use.user;
  for (const Lookup& lookup : kContribLookups) {
    if (node.op().name == lookup.op && use.index == lookup.indices) return rows_of(node.input(lookup.table), 0);
  }
  if (use.index != 1) return std::nullopt;
  if (node.is(op::GatherND) || node.is(op::ScatterND)) return 1;
  const bool by_axis = node.is(op::Gather) || node.is(op::GatherElements) || node.is(op::ScatterElements);
  return by_axis ? std::optional(rows_of(node.input(0), node.get(attr::kAxis))) : std::nullopt;
}

bool sets_sizes(const Use& use) {
  const Node& node = *use.user;
  if (node.is(op::ConstantOfShape) || node.is(op::Range) || (node.is(op::Loop) && use.index == 0)) return true;
  const bool takes_sizes = node.has(kReshapes) || node.has(kReduces) || node.is(op::Expand) || node.is(op::Tile) ||
                           node.is(op::Resize) || node.is(op::Pad) || node.is(op::TopK) || node.is(op::Split) ||
                           node.is(op::Slice);
  return takes_sizes && use.index > 0;
}

bool passes_values_on(const Node& node) {
  return node.has(kElementwise) || node.has(kReshapes) || node.is(op::Transpose) || node.is(op::Concat) ||
         node.is(op::Slice) || node.is(op::Split) || node.is(op::Expand) || node.is(op::Tile) || node.is(op::Gather);
}

bool is_sinusoid(const Node& node) { return node.is(op::Sin) || node.is(op::Cos); }

// Rotary embeddings multiply positions by frequencies as matrices.
bool leads_to_a_sinusoid(const Use& use) {
  bool leads = is_sinusoid(*use.user);
  if (!use.user->is(op::MatMul) && !use.user->is(op::Einsum)) return leads;
  follow_elements(*use.user->output(), [&](const Use& later) {
    leads |= is_sinusoid(*later.user);
    return !leads;
  });
  return leads;
}

}  // namespace

void follow_elements(const Value& input, const std::function<bool(const Use&)>& visit) {
  std::vector<const Value*> pending{&input};
  std::unordered_set<const Node*> seen;
  while (!pending.empty()) {
    const Value& value = *pending.back();
    pending.pop_back();
    for (const Use& use : value.uses()) {
      if (!visit(use) || !passes_values_on(*use.user) || !seen.insert(use.user).second) continue;
      for (const Value* output : use.user->outputs()) pending.push_back(output);
    }
  }
}

Demands demands_on(const Value& input) {
  Demands demands;
  follow_elements(input, [&](const Use& use) {
    const Node& node = *use.user;
    if (const auto rows = rows_indexed(use)) {
      demands.index_limit = std::min(*rows, demands.index_limit.value_or(INT64_MAX));
      return false;
    }
    if (sets_sizes(use)) {
      demands.sets_sizes = true;
      return false;
    }
    // A remainder of floats is periodic too, and a float above 2^24 has lost the digits that it depends on.
    const bool wraps_a_float = node.is(op::Mod) && use.index == 0 && is_float(node.output()->dtype());
    if (is_integer(input.dtype())) demands.is_angle = demands.is_angle || wraps_a_float || leads_to_a_sinusoid(use);
    const bool divides_integers = (node.is(op::Div) || node.is(op::Mod)) && is_integer(node.output()->dtype());
    if (divides_integers) (use.index == 0 ? demands.is_dividend : demands.is_divisor) = true;
    // A remainder is small, however large the dividend is.
    return !node.is(op::Mod) || use.index != 0;
  });
  return demands;
}

}  // namespace cleave

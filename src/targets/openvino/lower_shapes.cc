// Operators that read shapes, and rearrange, join and index tensors.
#include <algorithm>

#include "formats/common/checks.h"
#include "formats/openvino/types.h"
#include "targets/openvino/lowering.h"

namespace cleave::openvino {
namespace {

Types output_types(const Node& node) {
  Types types;
  for (const Value* output : node.outputs()) types.push_back(output->type());
  return types;
}

Value* axis_of(Lowering& l) { return l.scalar(DType::kI64, l.attributes.get(attr::kAxis)); }

Values shape(Lowering& l) {
  Value* x = l.input(0);
  const int64_t start = l.attributes.get(attr::kStart);
  if (start == 0 && !l.attributes.has(attr::kEnd)) return {l.layer({"ShapeOf", 3}, {x}, {{"output_type", "i64"}})};
  if (!x->has_shape()) throw_decline("its input's rank is not known");
  return {l.gather(l.add(op::Shape, {x}), 0, l.ints(iota(start, l.node.get_or(attr::kEnd, x->rank()))))};
}

Values reshape(Lowering& l) {
  return {
      l.layer({"Reshape"}, l.node.inputs(), {Lowering::truth("special_zero", !l.attributes.get(attr::kAllowzero))})};
}

Values flatten(Lowering& l) {
  Value* x = l.input(0);
  const int64_t axis = l.attributes.get(attr::kAxis);
  const auto width = l.result_type().shape->back().constant();
  if (axis == 1 && width != 0) return {l.add(op::Reshape, {x, l.ints({0, width.value_or(-1)})})};
  const auto product_of = [&](int64_t begin, int64_t end) {
    return l.reduce(op::ReduceProd, l.list({1, l.sizes(x, begin, end)}), {0}, true);
  };
  return {l.reshape(x, {product_of(0, axis), product_of(axis, INT64_MAX)})};
}

Values transpose(Lowering& l) {
  return {l.layer({"Transpose"},
                  {l.input(0), l.ints(l.attributes.has(attr::kPerm) ? l.attributes.get(attr::kPerm) : Ints{})})};
}

bool provably_counts_up(const Values& bounds) {
  const auto start = elements_or_unknowns(bounds[0]);
  const auto limit = elements_or_unknowns(bounds[1]);
  return start && limit && single_element(bounds[2]) > 0.0 && provably_less_equal(start->front(), limit->front());
}

Values range(Lowering& l) {
  Values bounds{l.as_scalar(l.input(0)), l.as_scalar(l.input(1)), l.as_scalar(l.input(2))};
  // The CPU plugin counts the distance to a limit that lies behind the start as if it lay ahead.
  if (!provably_counts_up(bounds)) {
    bounds[1] = l.where(l.apply(op::Greater, bounds[2], 0), l.apply(op::Max, bounds[0], bounds[1]),
                        l.apply(op::Min, bounds[0], bounds[1]));
  }
  return {l.layer({"Range", 4}, bounds, {{"output_type", openvino_format::element_type_name(l.result_type().dtype)}})};
}

Values split(Lowering& l) {
  Value* x = l.input(0);
  const auto count = static_cast<int64_t>(l.node.output_count());
  Value* lengths = l.input(1);
  if (lengths == nullptr) {
    // The last piece takes the rest.
    Terms equal(count - 1, l.over(l.plus(l.size(x, l.attributes.get(attr::kAxis)), count - 1), count));
    equal.emplace_back(-1);
    lengths = l.list(equal);
  }
  return l.layer_giving(output_types(l.node), {"VariadicSplit"}, {x, axis_of(l), lengths});
}

Values slice(Lowering& l) {
  Value* starts = l.as_i64(l.input(1));
  Value* steps = l.input(4) != nullptr ? l.as_i64(l.input(4)) : l.filled(DType::kI64, {l.size(starts, 0)}, 1);
  Value* axes = l.input(3) != nullptr ? l.input(3) : l.range(l.size(starts, 0));
  return {l.layer({"Slice", 8}, {l.input(0), starts, l.as_i64(l.input(2)), steps, axes})};
}

// All beginnings and then all ends, with an entry for every axis.
Value* full_padding(Lowering& l) {
  if (l.input(3) == nullptr) return l.input(1);
  const int64_t rank = l.input(0)->rank();
  const auto axes = known_ints(l.input(3));
  if (!axes) throw_decline("its axes are computed");
  Terms amounts(2 * rank, 0);
  for (int64_t i = 0; i < 2 * std::ssize(*axes); ++i) {
    amounts[i / std::ssize(*axes) * rank + normalise_axis((*axes)[i % axes->size()], rank)] =
        l.slice(l.input(1), 0, i, i + 1);
  }
  return l.list(amounts);
}

// The CPU plugin writes out of bounds for some negative amounts, so those become Slices.
Value* pad_and_crop(Lowering& l, const Ints& amounts) {
  Ints added = amounts;
  for (int64_t& amount : added) amount = std::max<int64_t>(amount, 0);
  const auto crop = [&](Value* x) {
    for (int64_t axis = 0; axis < std::ssize(amounts) / 2; ++axis) {
      const int64_t before = std::max(amounts[axis], -INT64_MAX);
      const int64_t after = amounts[amounts.size() / 2 + axis];
      if (before < 0 || after < 0) x = l.slice(x, axis, added[axis] - before, after < 0 ? after : INT64_MAX);
    }
    return x;
  };
  const auto extend = [&](Value* x) { return l.add(op::Pad, {x, l.ints(added), l.input(2)}, l.attributes); };
  return l.attributes.get(attr::kMode) == "constant" ? crop(extend(l.input(0))) : extend(crop(l.input(0)));
}

Value* wrap_around(Lowering& l, Value* beginnings, Value* ends) {
  Value* x = l.input(0);
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    Value* before = l.slice(beginnings, 0, axis, axis + 1);
    Value* added = l.plus(before, l.slice(ends, 0, axis, axis + 1));
    if (known_ints(before) == Ints{0} && known_ints(added) == Ints{0}) continue;
    x = l.gather(x, axis, l.apply(op::Mod, l.minus(l.range(l.plus(l.size(x, axis), added)), before), l.size(x, axis)));
  }
  return x;
}

Values pad(Lowering& l) {
  Value* x = l.input(0);
  Value* amounts = full_padding(l);
  if (const auto known = known_ints(amounts); known && !known->empty() && std::ranges::min(*known) < 0)
    return {pad_and_crop(l, *known)};
  const std::string& mode = l.attributes.get(attr::kMode);
  if (mode == "constant" && l.input(2) != nullptr && l.input(2)->constant() == nullptr) {
    // The CPU plugin takes a computed value to be 0.
    Value* is_inside = l.cast(l.add(op::Pad, {l.filled(DType::kI32, {l.sizes(x)}, 1), amounts}), DType::kBool);
    return {l.where(is_inside, l.add(op::Pad, {x, amounts}), l.input(2))};
  }
  const Values halves = l.split_evenly(amounts, 0, 2);
  if (mode == "wrap") return {wrap_around(l, halves[0], halves[1])};
  Values inputs{x, l.list({halves[0]}), l.list({halves[1]})};
  if (mode == "constant") inputs.push_back(l.as_scalar(l.input_or(2, l.scalar(x->dtype(), 0))));
  return {l.layer({"Pad", 12}, inputs, {{"pad_mode", mode}})};
}

// For a check, a pair is broadcast to 2 or to 3 elements. That fails before anything is read out of bounds.
Values gather_elements(Lowering& l) {
  if (!is_check(l.node)) return {l.layer({"GatherElements", 6}, l.node.inputs(), l.attributes)};
  const Values inputs{l.constant(Tensor::filled(DType::kF32, {2}, 1)), l.plus(l.input(1), 2)};
  Value* ones =
      l.layer_giving({Type::with_rank(DType::kF32, 1)}, {"Broadcast", 3}, inputs, {{"mode", "numpy"}}).front();
  return {l.reduce(op::ReduceMax, ones, {0}, true)};
}

std::string reduction_of(const Lowering& l) {
  const std::string& name = l.attributes.get(attr::kReduction);
  return name == "add" ? "sum" : name == "mul" ? "prod" : name;
}

Values scatter_elements(Lowering& l) {
  const Values inputs{l.input(0), l.input(1), l.input(2), axis_of(l)};
  return {l.layer({"ScatterElementsUpdate", 12}, inputs, {{"reduction", reduction_of(l)}, {"use_init_val", "true"}})};
}

Values scatter_nd(Lowering& l) {
  if (reduction_of(l) == "none") return {l.layer({"ScatterNDUpdate", 4}, l.node.inputs())};
  return {l.layer({"ScatterNDUpdate", 15}, l.node.inputs(), {{"reduction", reduction_of(l)}})};
}

// Each element's column minus its row.
Value* diagonal_numbers(Lowering& l) {
  return l.minus(l.range(l.size(l.input(0), -1)), l.unsqueeze(l.range(l.size(l.input(0), -2)), {1}));
}

Values triangle(Lowering& l) {
  Value* edge = l.input_or(1, l.scalar(DType::kI64, 0));
  Value* is_kept =
      l.apply(l.attributes.get(attr::kUpper) ? op::GreaterOrEqual : op::LessOrEqual, diagonal_numbers(l), edge);
  return {l.add(op::Where, {is_kept, l.input(0), l.scalar(l.input(0)->dtype(), 0)})};
}

Values one_hot(Lowering& l) {
  Value* depth = l.as_scalar(l.as_i64(l.input(1)));
  Value* indices = l.as_i64(l.input(0));
  indices = l.where(l.apply(op::Less, indices, 0), l.plus(indices, depth), indices);
  return {
      l.one_hot(indices, depth, l.node.get_or(attr::kAxis, -1), l.take(l.input(2), 0, 1), l.take(l.input(2), 0, 0))};
}

Values non_zero(Lowering& l) { return {l.layer({"NonZero", 3}, {l.input(0)}, {{"output_type", "i64"}})}; }

Values compress(Lowering& l) {
  Value* x = l.attributes.has(attr::kAxis) ? l.input(0) : l.reshape(l.input(0), {-1});
  return {l.gather(x, l.node.get_or(attr::kAxis, 0), l.reshape(l.add(op::NonZero, {l.input(1)}), {-1}))};
}

Values unique(Lowering& l) {
  Values inputs{l.input(0)};
  if (l.attributes.has(attr::kAxis)) inputs.push_back(axis_of(l));
  Types types(4, Type::with_rank(DType::kI64, 1));
  types.front() = l.result_type();
  const Settings settings{Lowering::truth("sorted", l.node.get_or(attr::kSorted, true)),
                          {"index_element_type", "i64"},
                          {"count_element_type", "i64"}};
  Values results = l.layer_giving(types, {"Unique", 10}, inputs, settings);
  if (l.node.get_or(attr::kSorted, true) || l.attributes.has(attr::kAxis)) return results;
  // The CPU plugin gets unsorted values wrong if nothing reads the inverse.
  results.front() = l.add(op::ScatterElements, {results[0], results[2], l.reshape(l.input(0), {-1})});
  return results;
}

Values reverse_sequences(Lowering& l) {
  return {
      l.layer({"ReverseSequence"}, l.node.inputs(),
              {{"batch_axis", l.node.get_or(attr::kBatchAxis, 1)}, {"seq_axis", l.node.get_or(attr::kTimeAxis, 0)}})};
}

Values same_layer(Lowering& l) { return {l.layer({l.node.op().name}, l.node.inputs(), l.attributes)}; }

// ONNX Runtime takes an empty list of axes to mean all, as it does a missing one.
Values squeeze(Lowering& l) {
  if (known_ints(l.input(1)) != Ints{}) return same_layer(l);
  return {l.add(op::Squeeze, {l.input(0)})};
}

}  // namespace

void add_shape_lowerings(Lowerings& table) {
  table.add({
      {"Unsqueeze Tile Concat", same_layer},
      {"Squeeze", squeeze},
      {"Shape", shape},
      {"Size",
       [](Lowering& l) -> Values { return {l.reduce(op::ReduceProd, l.list({1, l.sizes(l.input(0))}), {0}, false)}; }},
      {"Reshape", reshape},
      {"Flatten", flatten},
      {"Transpose", transpose},
      {"Expand",
       [](Lowering& l) -> Values { return {l.layer({"Broadcast", 3}, l.node.inputs(), {{"mode", "bidirectional"}})}; }},
      {"Range", range},
      {"Split", split},
      {"Slice", slice},
      {"Pad", pad},
      {"Gather",
       [](Lowering& l) -> Values {
         return {l.layer({"Gather", 8}, {l.input(0), l.input(1), axis_of(l)}, {{"batch_dims", 0}})};
       }},
      {"GatherElements", gather_elements},
      {"GatherND", [](Lowering& l) -> Values { return {l.layer({"GatherND", 8}, l.node.inputs(), l.attributes)}; }},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"Trilu", triangle},
      {"EyeLike",
       [](Lowering& l) -> Values {
         return {l.cast(l.apply(op::Equal, diagonal_numbers(l), l.node.get_or(attr::kK, 0)), l.result_type().dtype)};
       }},
      {"OneHot", one_hot},
      {"NonZero", non_zero},
      {"Compress", compress},
      {"Unique", unique},
      {"ReverseSequence", reverse_sequences},
  });
}

}  // namespace cleave::openvino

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

Expr axis_of(Lowering& l) { return scalar(l, DType::kI64, l.attributes.get(attr::kAxis)); }

Exprs shape(Lowering& l) {
  const Expr x = l.input(0);
  const int64_t start = l.attributes.get(attr::kStart);
  if (start == 0 && !l.attributes.has(attr::kEnd)) return {l.layer({"ShapeOf", 3}, {x}, {{"output_type", "i64"}})};
  if (!x->has_shape()) throw_decline("its input's rank is not known");
  return {gather(apply(op::Shape, x), 0, pack(l, {iota(start, l.node.get_or(attr::kEnd, x->rank()))}))};
}

Exprs reshape(Lowering& l) {
  return {l.layer({"Reshape"}, l.inputs(), {Lowering::truth("special_zero", !l.attributes.get(attr::kAllowzero))})};
}

Exprs flatten(Lowering& l) {
  const Expr x = l.input(0);
  const int64_t axis = l.attributes.get(attr::kAxis);
  const auto width = l.result_type().shape->back().constant();
  if (axis == 1 && width != 0) return {apply(op::Reshape, x, Ints{0, width.value_or(-1)})};
  const auto product_of = [&](int64_t begin, int64_t end) {
    return reduce(op::ReduceProd, pack(l, {1, x.sizes(begin, end)}), {0}, true);
  };
  return {reshape(x, {product_of(0, axis), product_of(axis, INT64_MAX)})};
}

Exprs transpose(Lowering& l) {
  return {l.layer({"Transpose"},
                  {l.input(0), pack(l, {l.attributes.has(attr::kPerm) ? l.attributes.get(attr::kPerm) : Ints{}})})};
}

bool provably_counts_up(const Exprs& bounds) {
  const auto start = elements_or_unknowns(bounds[0]);
  const auto limit = elements_or_unknowns(bounds[1]);
  return start && limit && single_element(bounds[2]) > 0.0 && provably_less_equal(start->front(), limit->front());
}

Exprs range(Lowering& l) {
  Exprs bounds{as_scalar(l.input(0)), as_scalar(l.input(1)), as_scalar(l.input(2))};
  // The CPU plugin counts the distance to a limit that lies behind the start as if it lay ahead.
  if (!provably_counts_up(bounds)) {
    bounds[1] = where(bounds[2] > 0, maximum(bounds[0], bounds[1]), minimum(bounds[0], bounds[1]));
  }
  return {l.layer({"Range", 4}, bounds, {{"output_type", openvino_format::element_type_name(l.result_type().dtype)}})};
}

Exprs split(Lowering& l) {
  const Expr x = l.input(0);
  const auto count = static_cast<int64_t>(l.node.output_count());
  Expr lengths = l.input(1);
  if (lengths == nullptr) {
    // The last piece takes the rest.
    ExprLikes pieces(count - 1, (x.size(l.attributes.get(attr::kAxis)) + (count - 1)) / count);
    pieces.emplace_back(-1);
    lengths = pack(l, pieces);
  }
  return l.layer_giving(output_types(l.node), {"VariadicSplit"}, {x, axis_of(l), lengths});
}

Exprs slice(Lowering& l) {
  const Expr starts = l.input(1).to(DType::kI64);
  const Expr steps = l.input(4) != nullptr ? l.input(4).to(DType::kI64) : full(l, DType::kI64, {starts.size(0)}, 1);
  const Expr axes = l.input(3) != nullptr ? l.input(3) : arange(l, starts.size(0));
  return {l.layer({"Slice", 8}, {l.input(0), starts, l.input(2).to(DType::kI64), steps, axes})};
}

// All beginnings and then all ends, with an entry for every axis.
Expr full_padding(Lowering& l) {
  if (l.input(3) == nullptr) return l.input(1);
  const int64_t rank = l.input(0)->rank();
  const auto axes = known_ints(l.input(3));
  if (!axes) throw_decline("its axes are computed");
  ExprLikes amounts(2 * rank, 0);
  for (int64_t i = 0; i < 2 * std::ssize(*axes); ++i) {
    amounts[i / std::ssize(*axes) * rank + normalise_axis((*axes)[i % axes->size()], rank)] =
        slice(l.input(1), 0, i, i + 1);
  }
  return pack(l, amounts);
}

// The CPU plugin writes out of bounds for some negative amounts, so those become Slices.
Expr pad_and_crop(Lowering& l, const Ints& amounts) {
  Ints added = amounts;
  for (int64_t& amount : added) amount = std::max<int64_t>(amount, 0);
  const auto crop = [&](Expr x) {
    for (int64_t axis = 0; axis < std::ssize(amounts) / 2; ++axis) {
      const int64_t before = std::max(amounts[axis], -INT64_MAX);
      const int64_t after = amounts[amounts.size() / 2 + axis];
      if (before < 0 || after < 0) x = slice(x, axis, added[axis] - before, after < 0 ? after : INT64_MAX);
    }
    return x;
  };
  const auto extend = [&](Expr x) { return emit(l, op::Pad, {x, added, l.input(2)}, l.attributes); };
  return l.attributes.get(attr::kMode) == "constant" ? crop(extend(l.input(0))) : extend(crop(l.input(0)));
}

Expr wrap_around(Lowering& l, Expr beginnings, Expr ends) {
  Expr x = l.input(0);
  for (int64_t axis = 0; axis < x->rank(); ++axis) {
    const Expr before = slice(beginnings, 0, axis, axis + 1);
    const Expr added = before + slice(ends, 0, axis, axis + 1);
    if (known_ints(before) == Ints{0} && known_ints(added) == Ints{0}) continue;
    x = gather(x, axis, apply(op::Mod, arange(l, x.size(axis) + added) - before, x.size(axis)));
  }
  return x;
}

Exprs pad(Lowering& l) {
  const Expr x = l.input(0);
  const Expr amounts = full_padding(l);
  if (const auto known = known_ints(amounts); known && !known->empty() && std::ranges::min(*known) < 0)
    return {pad_and_crop(l, *known)};
  const std::string& mode = l.attributes.get(attr::kMode);
  if (mode == "constant" && l.input(2) != nullptr && l.input(2)->constant() == nullptr) {
    // The CPU plugin takes a computed value to be 0.
    const Expr is_inside = apply(op::Pad, full(l, DType::kI32, {x.sizes()}, 1), amounts).to(DType::kBool);
    return {where(is_inside, apply(op::Pad, x, amounts), l.input(2))};
  }
  const Exprs halves = split_evenly(amounts, 0, 2);
  if (mode == "wrap") return {wrap_around(l, halves[0], halves[1])};
  Exprs inputs{x, pack(l, {halves[0]}), pack(l, {halves[1]})};
  if (mode == "constant") inputs.push_back(as_scalar(l.input_or(2, scalar(l, x->dtype(), 0))));
  return {l.layer({"Pad", 12}, inputs, {{"pad_mode", mode}})};
}

// For a check, a pair is broadcast to 2 or to 3 elements. That fails before anything is read out of bounds.
Exprs gather_elements(Lowering& l) {
  if (!is_check(l.node)) return {l.layer({"GatherElements", 6}, l.inputs(), l.attributes)};
  const Exprs inputs{constant(l, Tensor::filled(DType::kF32, {2}, 1)), l.input(1) + 2};
  const Expr ones =
      l.layer_giving({Type::with_rank(DType::kF32, 1)}, {"Broadcast", 3}, inputs, {{"mode", "numpy"}}).front();
  return {reduce(op::ReduceMax, ones, {0}, true)};
}

std::string reduction_of(const Lowering& l) {
  const std::string& name = l.attributes.get(attr::kReduction);
  return name == "add" ? "sum" : name == "mul" ? "prod" : name;
}

Exprs scatter_elements(Lowering& l) {
  const Exprs inputs{l.input(0), l.input(1), l.input(2), axis_of(l)};
  return {l.layer({"ScatterElementsUpdate", 12}, inputs, {{"reduction", reduction_of(l)}, {"use_init_val", "true"}})};
}

Exprs scatter_nd(Lowering& l) {
  if (reduction_of(l) == "none") return {l.layer({"ScatterNDUpdate", 4}, l.inputs())};
  return {l.layer({"ScatterNDUpdate", 15}, l.inputs(), {{"reduction", reduction_of(l)}})};
}

// Each element's column minus its row.
Expr diagonal_numbers(Lowering& l) {
  return arange(l, l.input(0).size(-1)) - unsqueeze(arange(l, l.input(0).size(-2)), {1});
}

Exprs triangle(Lowering& l) {
  const Expr edge = l.input_or(1, scalar(l, DType::kI64, 0));
  const Expr is_kept =
      apply(l.attributes.get(attr::kUpper) ? op::GreaterOrEqual : op::LessOrEqual, diagonal_numbers(l), edge);
  return {where(is_kept, l.input(0), scalar(l, l.input(0)->dtype(), 0))};
}

Exprs one_hot(Lowering& l) {
  const Expr depth = as_scalar(l.input(1).to(DType::kI64));
  Expr indices = l.input(0).to(DType::kI64);
  indices = where(indices < 0, indices + depth, indices);
  return {one_hot(indices, depth, l.node.get_or(attr::kAxis, -1), gather(l.input(2), 0, 1), gather(l.input(2), 0, 0))};
}

Exprs non_zero(Lowering& l) { return {l.layer({"NonZero", 3}, {l.input(0)}, {{"output_type", "i64"}})}; }

Exprs compress(Lowering& l) {
  const Expr x = l.attributes.has(attr::kAxis) ? l.input(0) : reshape(l.input(0), {-1});
  return {gather(x, l.node.get_or(attr::kAxis, 0), reshape(apply(op::NonZero, l.input(1)), {-1}))};
}

Exprs unique(Lowering& l) {
  Exprs inputs{l.input(0)};
  if (l.attributes.has(attr::kAxis)) inputs.push_back(axis_of(l));
  Types types(4, Type::with_rank(DType::kI64, 1));
  types.front() = l.result_type();
  const Settings settings{Lowering::truth("sorted", l.node.get_or(attr::kSorted, true)),
                          {"index_element_type", "i64"},
                          {"count_element_type", "i64"}};
  Exprs results = l.layer_giving(types, {"Unique", 10}, inputs, settings);
  if (l.node.get_or(attr::kSorted, true) || l.attributes.has(attr::kAxis)) return results;
  // The CPU plugin gets unsorted values wrong if nothing reads the inverse.
  results.front() = apply(op::ScatterElements, results[0], results[2], reshape(l.input(0), {-1}));
  return results;
}

Exprs reverse_sequences(Lowering& l) {
  return {
      l.layer({"ReverseSequence"}, l.inputs(),
              {{"batch_axis", l.node.get_or(attr::kBatchAxis, 1)}, {"seq_axis", l.node.get_or(attr::kTimeAxis, 0)}})};
}

Exprs same_layer(Lowering& l) { return {l.layer({l.node.op().name}, l.inputs(), l.attributes)}; }

// ONNX Runtime takes an empty list of axes to mean all, as it does a missing one.
Exprs squeeze(Lowering& l) {
  if (known_ints(l.input(1)) != Ints{}) return same_layer(l);
  return {apply(op::Squeeze, l.input(0))};
}

}  // namespace

void add_shape_lowerings(Lowerings& table) {
  table.add({
      {"Unsqueeze Tile Concat", same_layer},
      {"Squeeze", squeeze},
      {"Shape", shape},
      {"Size",
       [](Lowering& l) -> Exprs { return {reduce(op::ReduceProd, pack(l, {1, l.input(0).sizes()}), {0}, false)}; }},
      {"Reshape", reshape},
      {"Flatten", flatten},
      {"Transpose", transpose},
      {"Expand",
       [](Lowering& l) -> Exprs { return {l.layer({"Broadcast", 3}, l.inputs(), {{"mode", "bidirectional"}})}; }},
      {"Range", range},
      {"Split", split},
      {"Slice", slice},
      {"Pad", pad},
      {"Gather",
       [](Lowering& l) -> Exprs {
         return {l.layer({"Gather", 8}, {l.input(0), l.input(1), axis_of(l)}, {{"batch_dims", 0}})};
       }},
      {"GatherElements", gather_elements},
      {"GatherND", [](Lowering& l) -> Exprs { return {l.layer({"GatherND", 8}, l.inputs(), l.attributes)}; }},
      {"ScatterElements", scatter_elements},
      {"ScatterND", scatter_nd},
      {"Trilu", triangle},
      {"EyeLike",
       [](Lowering& l) -> Exprs {
         return {equal(diagonal_numbers(l), l.node.get_or(attr::kK, 0)).to(l.result_type().dtype)};
       }},
      {"OneHot", one_hot},
      {"NonZero", non_zero},
      {"Compress", compress},
      {"Unique", unique},
      {"ReverseSequence", reverse_sequences},
  });
}

}  // namespace cleave::openvino

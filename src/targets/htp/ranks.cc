// Operators on tensors of rank above 5, on views of lower rank. The Reshapes between them then merge.
#include <algorithm>

#include "targets/htp/htp.h"

namespace cleave::htp {
namespace {

bool is_too_high(const Value* value) { return value->has_shape() && value->rank() > kHighestRank; }

Ints fixed_shape_at_rank(const Value* value, int64_t rank = 0) {
  auto shape = to_ints(value->shape());
  if (!shape || contains(*shape, 0)) throw_decline("the shape {} is not fixed", to_string(value->shape()));
  shape->insert(shape->begin(), std::max<int64_t>(rank - value->rank(), 0), 1);
  return *shape;
}

Value* viewed(Patch& patch, Value* x, const Ints& shape) {
  if (x->constant() != nullptr) return patch.constant(x->constant()->reshaped(shape));
  while (x->producer() != nullptr && x->producer()->has(kReshapes) && is_too_high(x)) x = x->producer()->input(0);
  return x->type().shape == to_shape(shape) ? x : patch.add(op::Reshape, {x, patch.ints(shape)});
}

Outcome finish(const Node& root, Patch& patch, const Node& lower) {
  if (is_too_high(lower.output())) return decline("its axes do not merge into {}", kHighestRank);
  for (Value* output : root.outputs()) {
    patch.replace(output, viewed(patch, lower.output(output->output_index()), fixed_shape_at_rank(output)));
  }
  return {Outcome::kRewritten};
}

// Merges neighbouring axes with the same role, in several shapes at once. Returns the roles that remain.
Ints merge_axes(std::vector<Ints>& shapes, const Ints& roles) {
  Ints merged;
  std::vector<Ints> results(shapes.size());
  for (size_t axis = 0; axis < roles.size(); ++axis) {
    const bool joins = !merged.empty() && merged.back() == roles[axis];
    if (!joins) merged.push_back(roles[axis]);
    for (size_t i = 0; i < shapes.size(); ++i) {
      if (!joins) results[i].push_back(1);
      results[i].back() *= shapes[i][axis];
    }
  }
  shapes = std::move(results);
  return merged;
}

// Reshape(Reshape(x))  =>  Reshape(x), where the inner result's rank is too high
Outcome skip_high_rank(const Node& root, Patch& patch) {
  const Node* before = root.input(0)->producer();
  if (!is_too_high(root.input(0)) || before == nullptr || !before->has(kReshapes)) return no_match();
  return patch.replace(root, viewed(patch, root.input(0), fixed_shape_at_rank(root.output())));
}

// Axes merge where the same operands broadcast along them.
Outcome lower_broadcast(const Node& root, Patch& patch) {
  const int64_t rank = root.output()->rank();
  Values inputs = root.inputs();
  std::vector<Ints> shapes;
  const size_t count = root.is(op::Expand) || root.is(op::Clip) ? 1 : inputs.size();
  for (size_t i = 0; i < count; ++i) shapes.push_back(fixed_shape_at_rank(inputs[i], rank));
  const Ints& result = shapes.emplace_back(fixed_shape_at_rank(root.output()));
  Ints roles(rank, 0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    for (size_t i = 0; i < count; ++i) roles[axis] = roles[axis] * 2 % INT32_MAX + (shapes[i][axis] == 1 ? 1 : 0);
    if (result[axis] == 1 && axis > 0) roles[axis] = roles[axis - 1];
    if (root.is(op::MatMul) && axis >= rank - 2) roles[axis] = -axis;
  }
  merge_axes(shapes, roles);
  for (size_t i = 0; i < count; ++i) inputs[i] = viewed(patch, inputs[i], shapes[i]);
  if (root.is(op::Expand)) inputs[1] = patch.ints(shapes.back());
  return finish(root, patch, patch.add_like(root, inputs));
}

// Each step brings the next run of axes forward, past those that are not yet placed: a Transpose of rank 4.
Outcome lower_transpose(const Node& root, Patch& patch) {
  const Ints shape = fixed_shape_at_rank(root.input(0));
  Ints wanted = root.get(attr::kPerm);
  std::erase_if(wanted, [&](int64_t axis) { return shape[axis] == 1; });
  Ints order = wanted;
  std::ranges::sort(order);
  const auto size_of = [&](auto begin, auto end) { return product(pick(shape, Ints(begin, end))); };
  Value* y = root.input(0);
  while (order != wanted) {
    const auto [place, next] = std::ranges::mismatch(order, wanted);
    const auto run = std::find(place, order.end(), *next);
    const auto run_end = std::mismatch(run, order.end(), next, wanted.end()).first;
    const Ints blocks{size_of(order.begin(), place), size_of(place, run), size_of(run, run_end),
                      size_of(run_end, order.end())};
    y = patch.add(op::Transpose, {viewed(patch, y, blocks)}, {{attr::kPerm, Ints{0, 2, 1, 3}}});
    std::rotate(place, run, run_end);
  }
  return patch.replace(root, viewed(patch, y, fixed_shape_at_rank(root.output())));
}

// The axes before the operator's own merge, and so do those after it.
Outcome lower_along_axis(const Node& root, Patch& patch) {
  const int64_t axis = root.get(attr::kAxis);
  Values inputs = root.inputs();
  for (size_t i = 0; i < (root.is(op::Concat) ? inputs.size() : 1); ++i) {
    const Ints shape = fixed_shape_at_rank(inputs[i]);
    Ints merged{product(std::span(shape).first(axis)), shape[axis], product(std::span(shape).subspan(axis + 1))};
    if (merged.back() == 1) merged.pop_back();
    inputs[i] = viewed(patch, inputs[i], merged);
  }
  return finish(root, patch,
                patch.add_node({root.op(), inputs, root.attributes().with({{attr::kAxis, 1}}), root.output_count()}));
}

// Axes merge where both are reduced, or both kept.
Outcome lower_reduction(const Node& root, Patch& patch) {
  const auto reduced = reduced_axes(root);
  if (!reduced || reduced->empty()) return decline("its axes are not known");
  std::vector<Ints> shapes{fixed_shape_at_rank(root.input(0))};
  Ints roles;
  for (int64_t axis = 0; axis < root.input(0)->rank(); ++axis) roles.push_back(contains(*reduced, axis) ? 1 : 0);
  roles = merge_axes(shapes, roles);
  if (std::ssize(roles) > kHighestRank) return decline("its axes do not merge into {}", kHighestRank);
  Ints axes = iota(0, std::ssize(roles));
  std::erase_if(axes, [&](int64_t axis) { return roles[axis] == 0; });
  return finish(root, patch, patch.add_like(root, {viewed(patch, root.input(0), shapes[0]), patch.ints(axes)}));
}

// One Gather for each axis that it cuts, which is then lowered in turn.
Outcome lower_slice(const Node& root, Patch& patch) {
  const Ints shape = fixed_shape_at_rank(root.input(0));
  Value* y = root.input(0);
  for (const SlicedAxis& slice : sliced_axes(root).value_or(std::vector<SlicedAxis>{})) {
    const SliceRange range = resolve(slice, shape[slice.axis]);
    if (!range.first.is_constant() || !range.count.is_constant()) return decline("its bounds are not fixed");
    Ints indices;
    for (int64_t i = 0; i < range.count.value(); ++i) indices.push_back(range.first.value() + i * slice.step);
    y = patch.add(op::Gather, {y, patch.ints(indices)}, {{attr::kAxis, slice.axis}});
  }
  return y == root.input(0) ? decline("its axes are not known") : patch.replace(root, y);
}

Outcome lower_rank(const Node& root, Patch& patch) {
  if (root.input(0) == nullptr || (!is_too_high(root.input(0)) && !is_too_high(root.output()))) return no_match();
  if (root.has(kReshapes)) return skip_high_rank(root, patch);
  if (root.is(op::Transpose)) return lower_transpose(root, patch);
  if (root.is(op::Slice)) return lower_slice(root, patch);
  if (root.has(kReduces)) return lower_reduction(root, patch);
  const bool has_matrices = root.is(op::MatMul) && root.input(0)->rank() > 1 && root.input(1)->rank() > 1;
  if (root.has(kElementwise) || root.is(op::Expand) || has_matrices) return lower_broadcast(root, patch);
  const bool has_one_axis = root.is(op::Concat) || root.is(op::Split) || root.is(op::Gather) || root.is(op::Softmax);
  return has_one_axis ? lower_along_axis(root, patch) : decline("there is no form of it for a lower rank");
}

}  // namespace

Rules rank_rules() {
  return {{"lower-rank",
           "htp: a rank above 5 is lowered by merging axes",
           {},
           lower_rank,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

}  // namespace cleave::htp

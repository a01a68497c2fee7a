// Other spellings, with the same meaning, of what the HTP refuses or computes wrongly.
#include <algorithm>

#include "targets/htp/htp.h"

namespace cleave::htp {
namespace {

Ints fixed_shape(const Value* value) {
  const auto shape = to_ints(value->shape());
  if (!shape) throw_decline("the shape {} is not fixed", to_string(value->shape()));
  return *shape;
}

Value* reshaped(Patch& patch, Value* x, const Ints& shape) { return patch.add(op::Reshape, {x, patch.ints(shape)}); }
Value* transposed(Patch& patch, Value* x, const Ints& perm) {
  return patch.add(op::Transpose, {x}, {{attr::kPerm, perm}});
}

// A result without elements  =>  an empty constant
Outcome remove_empty_result(const Node& root, Patch& patch) {
  Outcome outcome = no_match();
  for (Value* output : root.outputs()) {
    const auto shape = output->has_shape() ? to_ints(output->shape()) : std::nullopt;
    if (!shape || !contains(*shape, 0) || output->uses().empty() || !is_numeric(output->dtype())) continue;
    outcome = patch.replace(output, patch.constant(Tensor::filled(output->dtype(), *shape, 0)));
  }
  return outcome;
}

// Conv3d with a kernel of depth 1  =>  Conv2d, with the depth in the batch
Outcome flatten_conv3d(const Node& root, Patch& patch) {
  const Attributes& attributes = root.attributes();
  if (!root.input(1)->has_rank(5) || root.input(1)->dim(2) != 1) return no_match();
  if (!attributes.has(attr::kPads)) return decline("it pads automatically");
  const Ints& pads = attributes.get(attr::kPads);
  if (attributes.get(attr::kStrides)[0] != 1 || pads[0] != 0 || pads[3] != 0)
    return decline("it pads or strides the depth");
  const Ints in = fixed_shape(root.input(0));
  const Ints kernel = fixed_shape(root.input(1));
  const Ints out = fixed_shape(root.output());
  Attributes planar = attributes.with({{attr::kPads, pick(pads, Ints{1, 2, 4, 5})}});
  for (const Attr<Ints> key : {attr::kKernelShape, attr::kStrides, attr::kDilations})
    planar.set({key, pick(attributes.get(key), Ints{1, 2})});
  const Ints swap{0, 2, 1, 3, 4};
  Value* images = reshaped(patch, transposed(patch, root.input(0), swap), {in[0] * in[2], in[1], in[3], in[4]});
  Value* weights = reshaped(patch, root.input(1), pick(kernel, Ints{0, 1, 3, 4}));
  Value* y = patch.add(op::Conv, {images, weights, root.input(2)}, planar);
  return patch.replace(root, transposed(patch, reshaped(patch, y, pick(out, swap)), swap));
}

// A normalisation over several last axes, or any RMSNormalization  =>  one over the rows of a matrix, between reshapes
Outcome flatten_norm(const Node& root, Patch& patch) {
  const int64_t axis = root.get(attr::kAxis);
  const bool is_safe = root.is(op::LayerNormalization) || root.input(0)->rank() <= 2;
  if ((is_safe && axis == root.input(0)->rank() - 1) || !root.uses_only_first_output()) return no_match();
  const Ints shape = fixed_shape(root.input(0));
  const Ints inner(shape.begin() + axis, shape.end());
  Values inputs{reshaped(patch, root.input(0), {-1, product(inner)})};
  for (Value* parameter : std::span(root.inputs()).subspan(1)) {
    if (!broadcasts_into(parameter->shape(), to_shape(inner)))
      return decline("{} varies along other axes", parameter->type());
    inputs.push_back(reshaped(patch, patch.add(op::Expand, {parameter, patch.ints(inner)}), {-1}));
  }
  return patch.replace(
      root, reshaped(patch, patch.add(root.op(), inputs, root.attributes().with({{attr::kAxis, 1}})), shape));
}

// x / sqrt(mean(x * x, one inner axis) + eps)  =>  Transpose(RMSNormalization(Transpose(x))), and LayerNormalization if
// x is centred. Spelled out, the squares overflow.
Outcome transpose_norm(const Node& root, Patch& patch) {
  m::Any x;
  m::Scalar epsilon;
  m::Op mean{op::ReduceMean};
  if (!patch.match(root, m::Div(x, m::Sqrt(m::Add(mean(m::Mul(x, x)), epsilon))))) return no_match();
  const auto axes = reduced_axes(*mean);
  if (!axes || axes->size() != 1 || !mean->get(attr::kKeepdims) || x->dtype() != DType::kF32) {
    return decline("the mean must be of float32, keep dims, and cover one axis");
  }
  m::Any uncentred;
  m::Op centre{op::ReduceMean};
  const bool is_centred = Patch::match_shared(x, m::Sub(uncentred, centre(uncentred))) &&
                          reduced_axes(*centre) == axes && centre->get(attr::kKeepdims);
  Ints perm = iota(0, x->rank());
  std::rotate(perm.begin() + axes->front(), perm.begin() + axes->front() + 1, perm.end());
  Value* gain = patch.constant(Tensor::filled(DType::kF32, {fixed_shape(x)[axes->front()]}, 1));
  Value* y =
      patch.add(is_centred ? op::LayerNormalization : op::RMSNormalization,
                {transposed(patch, is_centred ? uncentred : x, perm), gain}, {{attr::kEpsilon, epsilon.value()}});
  return patch.replace(root, transposed(patch, y, inverse_permutation(perm)));
}

// [to, from]: how the node mixes one axis. The runtime itself is asked, so every mode's rounding is kept.
std::vector<double> resize_weights(const Node& root, Patch& patch, Executor& executor, int64_t axis) {
  const Attributes& attributes = root.attributes();
  const int64_t rank = root.input(0)->rank();
  const int64_t from = root.input(0)->dim(axis).value();
  const int64_t to = root.output()->dim(axis).value();
  const Ints axes = attributes.has(attr::kAxes) ? attributes.get(attr::kAxes) : iota(0, rank);
  const auto listed = std::ranges::find_if(axes, [&](int64_t entry) { return normalise_axis(entry, rank) == axis; });
  const bool has_scale = root.input(2) != nullptr && listed != axes.end();
  const double scale = has_scale ? root.input(2)->constant()->to_doubles().at(listed - axes.begin()) : 1;
  if (from == to && scale == 1) return {};

  std::vector<double> identity(from * from, 0);
  for (int64_t i = 0; i < from; ++i) identity[i * from + i] = 1;
  // The last axis doubles, since a runtime copies a tensor whose shape stays.
  const std::vector<Tensor> inputs{Tensor::of_doubles(DType::kF32, {1, from, from, 1}, identity),
                                   has_scale ? Tensor::of_doubles(DType::kF32, {4}, std::vector<double>{1, 1, scale, 2})
                                             : Tensor::list(Ints{1, from, to, 2})};
  Values operands(has_scale ? 3 : 4, nullptr);
  operands.front() = patch.constant(inputs[0]);
  operands.back() = patch.constant(inputs[1]);
  Attributes settings = attributes;
  settings.erase(attr::kAxes);
  const std::vector<double> response =
      executor.prepare(patch.add_node({op::Resize, operands, settings}))(inputs)[0].to_doubles();
  std::vector<double> weights(to * from);
  for (int64_t i = 0; i < to * from; ++i) weights[i] = response.at((i % from * to + i / from) * 2);
  return weights;
}

// Resize  =>  for each axis, a Gather (nearest) or a product with a fixed matrix
Outcome respell_resize(const Node& root, Patch& patch, Executor& executor) {
  constexpr int64_t kLongestAxis = 4096;
  const Ints from = fixed_shape(root.input(0));
  const Ints to = fixed_shape(root.output());
  if (is_safe_resize(root)) return no_match();
  const bool has_fixed_scales = root.input(2) == nullptr || root.input(2)->constant() != nullptr;
  if (root.get(attr::kCoordinateTransformationMode) == "tf_crop_and_resize" || !has_fixed_scales ||
      !is_float(root.input(0)->dtype()) || from == to) {
    return decline("it is not a plain resampling of floats");
  }
  const auto rank = std::ssize(from);
  std::vector<double> repeats(rank, 1);
  bool only_repeats = rank == 4 && from[0] == to[0] && from[1] == to[1];
  Value* y = root.input(0);
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (from[axis] != to[axis] && std::max(from[axis], to[axis]) > kLongestAxis)
      return decline("axis {} is too long", axis);
    const std::vector<double> weights = resize_weights(root, patch, executor, axis);
    if (weights.empty()) continue;
    if (root.get(attr::kMode) == "nearest") {
      Ints sources;
      for (auto row = weights.begin(); row != weights.end(); row += from[axis]) {
        sources.push_back(std::max_element(row, row + from[axis]) - row);
        only_repeats &=
            to[axis] % from[axis] == 0 && sources.back() == (std::ssize(sources) - 1) * from[axis] / to[axis];
      }
      repeats[axis] = static_cast<double>(to[axis]) / static_cast<double>(from[axis]);
      y = patch.add(op::Gather, {y, patch.ints(sources)}, {{attr::kAxis, axis}});
      continue;
    }
    only_repeats = false;
    Ints swap = iota(0, rank);
    std::swap(swap[axis], swap.back());
    Value* matrix = patch.constant(Tensor::of_doubles(y->dtype(), {to[axis], from[axis]}, weights));
    y = transposed(patch, patch.add(op::MatMul, {transposed(patch, y, swap), transposed(patch, matrix, {1, 0})}), swap);
  }
  if (!only_repeats) return patch.replace(root, y);
  Value* scales = patch.constant(Tensor::of_doubles(DType::kF32, {rank}, repeats));
  return patch.replace(root,
                       patch.add(op::Resize, {root.input(0), nullptr, scales},
                                 {{attr::kCoordinateTransformationMode, "asymmetric"}, {attr::kNearestMode, "floor"}}));
}

// AveragePool with ceil_mode  =>  one with more padding at the end, which does not count
Outcome respell_average_pool(const Node& root, Patch& patch) {
  const Attributes& attributes = root.attributes();
  if (!attributes.get(attr::kCeilMode)) return no_match();
  if (!all_equal_to(attributes.get(attr::kDilations), 1)) return decline("it is dilated");
  if (!attributes.has(attr::kPads)) return decline("it pads automatically");
  const Ints to = fixed_shape(root.output());
  const size_t rank = to.size() - 2;
  Ints pads = attributes.get(attr::kPads);
  Value* x = root.input(0);
  if (attributes.get(attr::kCountIncludePad) && !all_equal_to(pads, 0)) {
    Ints amounts(2 * to.size(), 0);
    for (size_t i = 0; i < pads.size(); ++i) amounts[i + 2 + i / rank * 2] = std::exchange(pads[i], 0);
    x = patch.add(op::Pad, {x, patch.ints(amounts)});
  }
  const Ints from = fixed_shape(x);
  Ints ends = from;
  for (size_t axis = 0; axis < rank; ++axis) {
    ends[axis + 2] = (to[axis + 2] - 1) * attributes.get(attr::kStrides)[axis] +
                     attributes.get(attr::kKernelShape)[axis] - pads[axis];
    pads[rank + axis] = std::max<int64_t>(ends[axis + 2] - from[axis + 2], 0);
  }
  // Explicit padding may leave room for a window that the source drops.
  x = patch.add(op::Slice, {x, patch.ints(Ints(from.size(), 0)), patch.ints(ends)});
  const Attributes settings =
      attributes.with({{attr::kCeilMode, false}, {attr::kCountIncludePad, false}, {attr::kPads, pads}});
  return patch.replace(root, patch.add(op::AveragePool, {x}, settings));
}

// Pad by edge or wrap  =>  a Gather for each axis. A list of axes  =>  amounts for all
Outcome respell_pad(const Node& root, Patch& patch) {
  const std::string& mode = root.get(attr::kMode);
  const bool gathers = mode == "edge" || mode == "wrap";
  if (!gathers && root.input(3) == nullptr) return no_match();
  const auto known = pad_amounts(root);
  const auto amounts = known ? to_ints(*known) : std::nullopt;
  if (!amounts) return decline("its amounts are not fixed");
  Value* y = root.input(0);
  if (!gathers) return patch.replace(root, patch.add_like(root, {y, patch.ints(*amounts), root.input(2)}).output());
  const Ints from = fixed_shape(y);
  if (std::ranges::min(*amounts) < 0 || contains(from, 0)) return decline("it crops too");
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const int64_t size = from[axis];
    Ints sources = iota(-(*amounts)[axis], size + (*amounts)[from.size() + axis]);
    for (int64_t& index : sources)
      index = mode == "wrap" ? index - floor_div(index, size) * size : std::clamp<int64_t>(index, 0, size - 1);
    if (std::ssize(sources) != size) y = patch.add(op::Gather, {y, patch.ints(sources)}, {{attr::kAxis, axis}});
  }
  return patch.replace(root, y);
}

// Gemm with factors  =>  Gemm and Mul
Outcome respell_gemm(const Node& root, Patch& patch) {
  const double alpha = root.get(attr::kAlpha);
  const double beta = root.get(attr::kBeta);
  if (alpha == 1 && beta == 1) return no_match();
  const auto scaled = [&](Value* x, double factor) {
    return x == nullptr || factor == 1 ? x : patch.add(op::Mul, {x, patch.scalar(x->dtype(), factor)});
  };
  const Values inputs{root.input(0), scaled(root.input(1), alpha), beta == 0 ? nullptr : scaled(root.input(2), beta)};
  return patch.replace(root,
                       patch.add(op::Gemm, inputs, root.attributes().with({{attr::kAlpha, 1.0}, {attr::kBeta, 1.0}})));
}

// Trilu(x)  =>  Where(a fixed triangle, x, 0)
Outcome respell_triangle(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  if (is_fixed(x)) return no_match();
  if (!is_fixed(root.input(1)) || !is_float(x->dtype())) return decline("it needs floats and a fixed diagonal");
  const Ints shape = fixed_shape(x);
  Value* ones = patch.add(op::ConstantOfShape, {patch.ints({shape.end() - 2, shape.end()})},
                          {{attr::kValue, Tensor::filled(DType::kBool, {1}, 1)}});
  Value* triangle = patch.add_like(root, {ones, root.input(1)}).output();
  return patch.replace(root, patch.add(op::Where, {triangle, x, patch.scalar(x->dtype(), 0)}));
}

}  // namespace

Rules spelling_rules(Executor& executor) {
  const auto resize = [&executor](const Node& root, Patch& patch) { return respell_resize(root, patch, executor); };
  return {
      {"remove-empty-result", "htp: a result without elements is a constant", {}, remove_empty_result},
      {"flatten-conv3d", "htp: a Conv3d of depth 1 is a Conv2d", {&op::Conv}, flatten_conv3d, RuleKind::kLowering},
      {"flatten-norm",
       "htp: a normalisation covers one axis",
       {&op::LayerNormalization, &op::RMSNormalization},
       flatten_norm,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"transpose-norm",
       "htp: a normalisation of an inner axis goes between Transposes",
       {&op::Div},
       transpose_norm,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"respell-resize",
       "htp: a Resize that would come out wrong is Gathers or products",
       {&op::Resize},
       resize,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"respell-average-pool",
       "htp: ceil_mode is padding at the end",
       {&op::AveragePool},
       respell_average_pool,
       RuleKind::kLowering},
      {"respell-pad",
       "htp: edge and wrap padding are Gathers",
       {&op::Pad},
       respell_pad,
       RuleKind::kLowering,
       /*may_grow_file=*/true},
      {"respell-gemm", "htp: Gemm's factors go into its operands", {&op::Gemm}, respell_gemm, RuleKind::kLowering},
      {"respell-triangle",
       "htp: Trilu is a Where with a fixed mask",
       {&op::Trilu},
       respell_triangle,
       RuleKind::kLowering},
  };
}

}  // namespace cleave::htp

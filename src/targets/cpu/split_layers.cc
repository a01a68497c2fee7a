// A layer whose channels are only read in parts becomes a layer for each part. The parts are then never copied, and
// what follows each can join its kernel.
#include <algorithm>

#include "analysis/pieces.h"
#include "analysis/view.h"
#include "targets/cpu/families.h"
#include "targets/cpu/packing.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

struct Part {
  int64_t width() const { return end - begin; }

  Value* value;
  int64_t begin;
  int64_t end;
};

// The parts that are read, in order. Empty unless every reader cuts fixed ones out of the last axis.
std::vector<Part> parts_of(const Value& whole) {
  std::vector<Part> parts;
  for (const Use& use : whole.uses()) {
    const bool cuts =
        is_one_of(*use.user, {&op::Slice, &op::Split}) && &use.user->graph() == &whole.producer()->graph();
    if (!cuts) return {};
    const auto pieces = pieces_made_by(*use.user, whole.rank() - 1);
    if (pieces.size() != use.user->output_count()) return {};
    for (const auto& [value, piece] : pieces) {
      if (!piece.begin.is_constant() || !piece.end.is_constant()) return {};
      if (!value->uses().empty()) parts.push_back({value, piece.begin.value(), piece.end.value()});
    }
  }
  std::ranges::sort(parts, {}, &Part::begin);
  return parts;
}

// Whether it has constant weights, and at most a constant bias and an activation besides.
bool is_plain(const Node& layer) {
  const auto is_constant = [](const Value* input) { return input != nullptr && input->constant() != nullptr; };
  return layer.inputs().size() <= abi::epilogue::kResidual && !has_program(layer) &&
         !(layer.is(op::Convolution) && has_prologue(layer)) &&
         std::ranges::all_of(std::span(layer.inputs()).subspan(1), is_constant);
}

// A Linear or a Convolution, and the depthwise convolutions from there to `whole`. Empty if there is none.
std::vector<const Node*> layers_before(const Value& whole) {
  std::vector<const Node*> layers{whole.producer()};
  while (layers.front() != nullptr && layers.front()->is(op::DepthwiseConvolution) &&
         all_equal_to(layers.front()->get(attr::kStrides), 1)) {
    layers.insert(layers.begin(), layers.front()->input(abi::kInput)->producer());
  }
  if (layers.front() == nullptr || !is_one_of(*layers.front(), {&op::Linear, &op::Convolution})) return {};
  return layers;
}

// Empty if a product for each part costs clearly less than the copy.
std::string why_no_gain(const Node& layer, const std::vector<Part>& parts) {
  // A narrower product does not fill the registers.
  constexpr int64_t kNarrowest = 2 * abi::kPanel;
  if (std::ranges::any_of(parts, [](const Part& part) { return part.width() < kNarrowest; }))
    return format("a part has fewer than {} channels", kNarrowest);

  // With few rows the calls count, and a Linear of a free length may be a decoder's with one row.
  constexpr int64_t kFewestRows = 48;
  const Shape& shape = layer.output()->shape();
  const Dim rows = product(std::span(shape).first(shape.size() - 1));
  const Dim free_size = layer.is(op::Linear) ? 1 : kTypicalSize;
  if (rows.substitute([&](Dim /*symbol*/) { return free_size; }).constant().value_or(0) < kFewestRows)
    return "it may have too few rows to gain";

  // In floats that are moved for each row. A window's patches or tiles are prepared anew for each part, and the unused
  // columns of a panel cost one float for each of its rows.
  constexpr int64_t kPassesForAWindow = 6;
  const Ints& packed = layer.input(abi::kWeights.values)->constant()->shape();
  const int64_t inputs = packed[packed.size() - 2];
  const int64_t k = product(Ints(packed.begin() + 1, packed.end() - 1));
  int64_t copied = 0;
  int64_t added_panels = -packed.front();
  for (const Part& part : parts) {
    copied += part.width();
    added_panels += (part.width() + abi::kPanel - 1) / abi::kPanel;
  }
  const int64_t read_again = (std::ssize(parts) - 1) * inputs * (k > inputs ? kPassesForAWindow : 1);
  return read_again + added_panels * k > copied ? "the further products would cost more than the copy" : "";
}

Value* add_part(Patch& patch, const Node& layer, Value* x, const Part& part) {
  const Tensor& weights = *layer.input(abi::kWeights.values)->constant();
  const Value* bias = layer.input(abi::epilogue::kBias);
  const bool is_depthwise = layer.is(op::DepthwiseConvolution);
  const Tensor own_weights = is_depthwise ? sliced(weights, weights.rank() - 1, part.begin, part.end)
                                          : packed_columns(weights, part.begin, part.end);
  const Values inputs{x, patch.constant(own_weights),
                      bias != nullptr ? patch.constant(sliced(*bias->constant(), 0, part.begin, part.end)) : nullptr};
  const Attributes& attributes = layer.attributes();
  return patch.add(layer.op(), inputs, is_depthwise ? attributes : attributes.with({{abi::kChannels, part.width()}}));
}

// Split(Layer(x, weights))  =>  Layer(x, the first part's weights), Layer(x, the second's), ...
Outcome split_layer(const Node& root, Patch& patch) {
  const Value& whole = *root.input(0);
  const std::vector<const Node*> layers = whole.has_shape() ? layers_before(whole) : std::vector<const Node*>{};
  if (layers.empty() || pieces_made_by(root, whole.rank() - 1).empty()) return no_match();
  const std::vector<Part> parts = parts_of(whole);
  if (parts.empty()) return decline("the layer's result is not only read in fixed parts");
  if (std::ranges::adjacent_find(parts, [](const Part& a, const Part& b) { return a.end > b.begin; }) != parts.end())
    return decline("the parts overlap");
  for (const Node* layer : layers) {
    if (!is_plain(*layer)) return decline("{} has more than constant weights and a bias", layer->describe());
    patch.consume(*layer);
  }
  if (const std::string reason = why_no_gain(*layers.front(), parts); !reason.empty()) return decline("{}", reason);

  for (const Part& part : parts) {
    Value* x = layers.front()->input(abi::kInput);
    for (const Node* layer : layers) x = add_part(patch, *layer, x, part);
    patch.replace(part.value, x);
  }
  return {Outcome::kRewritten};
}

}  // namespace

Rules split_layer_rules() {
  return {{"split-layer",
           "a layer whose channels are only read in parts computes each part alone",
           {&op::Split, &op::Slice},
           split_layer,
           RuleKind::kSimplification,
           /*may_grow_file=*/true}};
}

}  // namespace cleave

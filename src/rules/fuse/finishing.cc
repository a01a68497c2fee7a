// Spellings that are shorter or that runtimes prefer, but that would hide a pattern from the other rules.
#include <algorithm>
#include <map>

#include "analysis/operands.h"
#include "analysis/pieces.h"
#include "rules/fuse/fuse.h"

namespace cleave {
namespace {

constexpr int64_t kHighestPooledRank = 5;

// Pools refuse an image without channels or pixels, and so does the convolution that usually comes before.
bool has_pixels(const Value* image) {
  constexpr int kLongestWalk = 8;
  const auto is_positive = [](Dim size) { return size.lower_bound() > 0; };
  if (std::ranges::all_of(std::span(image->shape()).subspan(1), is_positive)) return true;
  const Node* node = image->producer();
  for (int step = 0; step < kLongestWalk && node != nullptr && node->has(kElementwise); ++step) {
    node = node->input(0)->producer();
  }
  return node != nullptr && node->is(op::Conv) && have_same_shape(node->output(), image) &&
         product(image->shape()) != 0;
}

// ReduceMean(x) over all the pixels of an image  =>  GlobalAveragePool(x)
Outcome use_global_pool(const Node& root, Patch& patch) {
  Value* x = root.input(0);
  if (!x->has_shape() || x->rank() < 4 || reduced_axes(root) != iota(2, x->rank())) return no_match();
  if (!is_f32_or_f16(x->dtype())) return decline("runtimes have no pool for {}", x->dtype());
  if (x->rank() > kHighestPooledRank) return decline("runtimes pool over at most three axes");
  if (!has_pixels(x)) return decline("the image may be empty");
  Value* pooled = patch.add(op::GlobalAveragePool, {x});
  if (root.get(attr::kKeepdims)) return patch.replace(root, pooled);
  const Node* reader = sole_reader(root.output());
  if (reader == nullptr || !reader->has(kReshapes)) return decline("dropping the axes would take another node");
  return patch.replace(root, patch.add(op::Flatten, {pooled}));
}

// x[0:2], x[2:5], which make up x  =>  Split(x)
Outcome use_split_for_slices(const Node& root, Patch& patch) {
  const auto axis = only_sliced_axis(root);
  if (!axis || root.output()->type().contents || root.input(0)->constant() != nullptr) return no_match();
  const Piece first = piece_of(root.output(), *axis).value();
  const auto size = first.whole->dim(*axis).constant();
  if (first.begin != 0 || !size) return no_match();

  std::map<int64_t, Value*> by_begin;
  for (const auto& [reader, index] : first.whole->uses()) {
    if (index != 0 || !reader->is(op::Slice) || &reader->graph() != &root.graph()) continue;
    const auto piece = piece_of(reader->output(), *axis);
    if (!piece || !piece->begin.is_constant() || !piece->end.is_constant() || piece->begin == piece->end) continue;
    if (piece->begin != 0 || reader == &root) by_begin.emplace(piece->begin.value(), reader->output());
  }
  Values pieces;
  Ints sizes;
  for (int64_t begin = 0; begin < *size; begin += sizes.back()) {
    if (!by_begin.contains(begin)) return no_match();
    pieces.push_back(by_begin.at(begin));
    sizes.push_back(pieces.back()->dim(*axis).value());
  }
  const Node& split =
      patch.add_node({op::Split, {first.whole, patch.ints(sizes)}, {{attr::kAxis, *axis}}, pieces.size()});
  for (size_t i = 0; i < pieces.size(); ++i) patch.replace(pieces[i], split.output(i));
  return {Outcome::kRewritten};
}

// ReduceMean(x * x)  =>  ReduceMean(x ^ 2), the spelling in which runtimes recognise a normalisation
Outcome restore_square(const Node& root, Patch& patch) {
  m::Any x;
  if (!patch.match(root, m::ReduceMean(m::Mul(x, x))) || !is_f32_or_f16(x->dtype())) return no_match();
  Value* square = patch.add(op::Pow, {x, patch.scalar(x->dtype(), 2)});
  return patch.replace(root, patch.add_like(root, {square, root.input(1)}).output());
}

}  // namespace

Rules pooling_rules() {
  return {{"use-global-pool", "the mean of an image's pixels is a pool", {&op::ReduceMean}, use_global_pool}};
}

Rule use_split_for_slices_rule() {
  return {"use-split-for-slices", "Slices that make up a tensor are one Split", {&op::Slice}, use_split_for_slices};
}

Rules finishing_rules() {
  return {
      use_split_for_slices_rule(),
      {"restore-square", "a normalisation that stays spelled out has its Pow", {&op::ReduceMean}, restore_square},
  };
}

}  // namespace cleave

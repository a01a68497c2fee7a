#include "passes/shape_arithmetic.h"

#include <algorithm>
#include <unordered_set>

#include "passes/size_sources.h"
#include "sym/polynomial.h"

namespace cleave {
namespace {

using Sizes = std::span<const Dim>;

// Spells sizes as nodes, always in the same way, and reuses the nodes that are there. Throws Decline for a size that no
// value has.
class SizeBuilder {
 public:
  SizeBuilder(const Node& root, Patch& patch) : root_(root), patch_(patch) {}

  Value* list(Sizes sizes) {
    if (Value* whole = from_one_source(sizes)) return whole;
    Values pieces;
    while (!sizes.empty()) {
      pieces.push_back(leading_piece(sizes));
      sizes = sizes.subspan(pieces.back()->dim(0).value());
    }
    return pieces.size() == 1 ? pieces.front() : share(op::Concat, pieces, {{attr::kAxis, 0}});
  }

  // A tensor of rank 0 or 1 with this one element.
  Value* element(Dim size, int64_t rank) {
    if (size.is_constant()) return patch_.constant(Tensor::list(Ints{size.value()}).reshaped({}));
    const auto source = source_of(size);
    if (!source) return compute(size, rank);
    return rank == 1 ? window(*source, 1) : share(op::Gather, {shape_of(source->value), element(source->axis, 0)});
  }

  const std::vector<const Node*>& added() const { return added_; }
  bool reuses(const Node* node) const { return reused_.contains(node); }

 private:
  // A product is multiplied out even where some value has it as a size: that value may lie inside a pattern.
  std::optional<SizeSource> source_of(Dim size) const {
    const std::vector<sym::Term>& terms = size.polynomial()->terms;
    const bool is_product = terms.size() == 1 && (terms.front().factors.size() > 1 || terms.front().coefficient != 1);
    return is_product ? input_with_size(root_, size) : earliest_with_size(root_, size);
  }

  Value* share(const OpDef& op, const Values& inputs, const Attributes& attributes = {}) {
    const Node& fresh = patch_.add_node({op, inputs, attributes});
    const Value* computed = inputs[inputs.front()->constant() != nullptr && inputs.size() > 1 ? 1 : 0];
    for (const auto& [twin, index] : computed->uses()) {
      if (twin == &fresh || !twin->is(op) || twin->inputs() != inputs) continue;
      if (twin->attributes() != fresh.attributes()) continue;
      if (twin != &root_ && !Graph::is_visible_at(*twin->output(), root_)) continue;
      reused_.insert(twin);
      return twin->output();
    }
    added_.push_back(&fresh);
    return fresh.output();
  }

  Value* shape_of(Value* value) { return share(op::Shape, {value}); }

  bool shape_takes_bounds() {
    return Patch::is_writable(patch_.add_node({op::Shape, {patch_.ints({0})}, {{attr::kStart, 1}}}));
  }

  Value* window(const SizeSource& source, int64_t length) {
    if (length == source.value->rank()) return shape_of(source.value);
    if (shape_takes_bounds())
      return share(op::Shape, {source.value}, {{attr::kStart, source.axis}, {attr::kEnd, source.axis + length}});
    return share(op::Slice, {shape_of(source.value), patch_.ints({source.axis}), patch_.ints({source.axis + length})});
  }

  // Null unless the source of one of the sizes has them all.
  Value* from_one_source(Sizes sizes) {
    for (const Dim size : sizes) {
      const auto source = size.is_constant() ? std::nullopt : source_of(size);
      if (!source) continue;
      const Shape& shape = source->value->shape();
      if (const auto run = std::ranges::search(shape, sizes); !run.empty()) {
        return window({source->value, run.begin() - shape.begin()}, std::ssize(sizes));
      }
      Ints axes;
      for (const Dim wanted : sizes) axes.push_back(std::ranges::find(shape, wanted) - shape.begin());
      if (!contains(axes, std::ssize(shape))) return share(op::Gather, {shape_of(source->value), patch_.ints(axes)});
    }
    return nullptr;
  }

  // As many of the first sizes as one constant or one node can give.
  Value* leading_piece(Sizes sizes) {
    const auto constants = std::ranges::find_if_not(sizes, &Dim::is_constant) - sizes.begin();
    if (constants > 0) return patch_.ints(to_ints(sizes.first(constants)).value());
    const auto source = source_of(sizes.front());
    if (!source) return compute(sizes.front(), 1);
    int64_t length =
        std::ranges::mismatch(sizes, Sizes(source->value->shape()).subspan(source->axis)).in1 - sizes.begin();
    while (sizes[length - 1].is_constant()) --length;
    return window(*source, length);
  }

  Value* combine(const OpDef& op, Dim a, Dim b, int64_t rank) {
    return share(op, {element(a, rank), element(b, rank)});
  }

  Value* compute(Dim size, int64_t rank) {
    const std::vector<sym::Term> terms = sym::terms_of(size);
    const sym::Term& last = terms.back();
    if (terms.size() > 1) return combine(op::Add, size - sym::sum_of({last}), sym::sum_of({last}), rank);
    if (last.coefficient != 1) return combine(op::Mul, sym::sum_of({{1, last.factors}}), last.coefficient, rank);
    if (last.factors.size() > 1) {
      const Dim factor = sym::sum_of({{1, {last.factors.back()}}});
      return combine(op::Mul, exact_div(size, factor).value(), factor, rank);
    }
    // Div rounds towards zero.
    const sym::Atom& atom = *last.factors.front();
    if (atom.kind == sym::Atom::Kind::kFloorDiv && atom.arguments[0].lower_bound() >= 0 &&
        atom.arguments[1].lower_bound() > 0) {
      return combine(op::Div, atom.arguments[0], atom.arguments[1], rank);
    }
    throw_decline("no value has the size {}", size);
  }

  const Node& root_;
  Patch& patch_;
  std::vector<const Node*> added_;
  std::unordered_set<const Node*> reused_;
};

bool holds_sizes(const Value* value) { return value->type().contents.has_value(); }

// The arithmetic that goes when `root` does. Shape nodes are left out on both sides of the account: once they read the
// earliest values, a whole graph has only a few.
int64_t arithmetic_freed(const Node& root, const SizeBuilder& builder) {
  std::vector<const Node*> freed{&root};
  const auto is_freed = [&](const Use& use) { return std::ranges::count(freed, use.user) > 0; };
  for (size_t next = 0; next < freed.size(); ++next) {
    for (const Value* input : freed[next]->inputs()) {
      if (input == nullptr || !holds_sizes(input)) continue;
      const Node* node = input->producer();
      if (node == nullptr || node->is(op::Shape) || builder.reuses(node) || std::ranges::count(freed, node) > 0)
        continue;
      if (std::ranges::all_of(input->uses(), is_freed)) freed.push_back(node);
    }
  }
  return std::ssize(freed);
}

// Whether Shape nodes are all that keeps the value from having a single reader.
bool is_held_by_shapes(const Value& value) {
  const auto reads_elements = [](const Use& use) { return !use.user->is(op::Shape); };
  return value.producer() != nullptr && std::ranges::count_if(value.uses(), reads_elements) <= 1;
}

// A computed tensor of sizes  =>  the same sizes, from the earliest values that have them
Outcome rebuild_shape_arithmetic(const Node& root, Patch& patch) {
  if (root.output_count() != 1) return no_match();
  const Value& old = *root.output();
  if (!holds_sizes(&old) || old.dtype() != DType::kI64 || old.rank() > 1 || known_ints(&old)) return no_match();
  // A Shape that only feeds more arithmetic goes when that is rebuilt.
  const auto is_arithmetic = [](const Use& use) { return !use.user->is_return() && holds_sizes(use.user->output()); };
  if (root.is(op::Shape) && std::ranges::all_of(old.uses(), is_arithmetic)) return no_match();
  const bool counts_shapes = root.is(op::Shape) && !is_held_by_shapes(*root.input(0));

  SizeBuilder builder(root, patch);
  const Sizes sizes = *old.type().contents;
  Value* rebuilt = old.rank() == 0 ? builder.element(sizes.front(), 0) : builder.list(sizes);
  if (builder.reuses(&root)) return no_match();
  const auto is_counted = [&](const Node* node) { return counts_shapes || !node->is(op::Shape); };
  if (std::ranges::count_if(builder.added(), is_counted) > arithmetic_freed(root, builder)) {
    return decline("{} would take more nodes", to_string(sizes));
  }
  return patch.replace(root, rebuilt);
}

}  // namespace

Rules shape_arithmetic_rules() {
  return {{"rebuild-shape-arithmetic",
           "sizes are read from the earliest value that has them, in the fewest nodes",
           {},
           rebuild_shape_arithmetic}};
}

}  // namespace cleave

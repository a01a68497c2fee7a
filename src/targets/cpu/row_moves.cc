// Swin rolls its image along two axes and then cuts it into windows, which is five copies of it. Such moves keep each
// pixel's channels together, so they add up to one Gather of rows.
#include <algorithm>
#include <ranges>

#include "analysis/operands.h"
#include "analysis/pieces.h"
#include "analysis/reshaping.h"
#include "targets/cpu/families.h"
#include "tensor/recipes.h"

namespace cleave {
namespace {

// The file grows by a table of indices, which this keeps within 64 KB.
constexpr int64_t kMostRows = 1 << 14;

// A move that reorders the rows within each entry of the first axis alike. A row runs along the last axis.
struct RowMove {
  Value* input;
  // For each row of an entry of the result, its number in that of the input.
  Ints sources;
  std::vector<const Node*> copies;
};

// The rows' numbers, shaped like the axes between the first and the last.
std::optional<Tensor> numbered_rows(const Value& value) {
  if (value.rank() < 3) return std::nullopt;
  const Shape middle(value.shape().begin() + 1, value.shape().end() - 1);
  const int64_t count = product(middle).constant().value_or(0);
  if (count < 1 || count > kMostRows) return std::nullopt;
  return Tensor::of_ints(DType::kI64, to_ints(middle).value(), iota(0, count));
}

std::optional<RowMove> as_transpose_of_rows(const Node& node, const Tensor& rows) {
  const Ints perm = node.get_or(attr::kPerm, {});
  if (perm.empty() || perm.front() != 0 || perm.back() != std::ssize(perm) - 1) return std::nullopt;
  Ints middle(perm.begin() + 1, perm.end() - 1);
  for (int64_t& axis : middle) --axis;
  return RowMove{node.input(0), transposed(rows, middle).to_ints(), {&node}};
}

// Concat(x[n:], x[:n])
std::optional<RowMove> as_roll(const Node& node, const Tensor& rows) {
  const int64_t axis = node.get(attr::kAxis);
  if (node.inputs().size() != 2 || axis < 1 || axis > rows.rank()) return std::nullopt;
  const auto tail = piece_of(node.input(0), axis);
  const auto head = piece_of(node.input(1), axis);
  const int64_t size = rows.shape()[axis - 1];
  if (!head || !tail || !head->is_followed_by(*tail) || head->begin != 0 || !head->end.is_constant() ||
      tail->end != size || !have_same_shape(head->whole, node.output())) {
    return std::nullopt;
  }
  const std::array parts{sliced(rows, axis - 1, head->end.value(), size), sliced(rows, axis - 1, 0, head->end.value())};
  return RowMove{head->whole,
                 concatenated(parts, axis - 1).to_ints(),
                 {&node, node.input(0)->producer(), node.input(1)->producer()}};
}

// A Gather that this rule made earlier.
std::optional<RowMove> as_gather_of_rows(const Node& node, const Tensor& rows) {
  const Tensor* indices = node.input(1)->constant();
  if (indices == nullptr || rows.rank() != 1 || node.get(attr::kAxis) != 1 || indices->shape() != rows.shape())
    return std::nullopt;
  const Ints sources = indices->to_ints();
  return is_permutation(sources) ? std::optional(RowMove{node.input(0), sources, {&node}}) : std::nullopt;
}

std::optional<RowMove> as_row_move(const Node& node) {
  if (!is_one_of(node, {&op::Transpose, &op::Concat, &op::Gather}) || !have_shapes({node.input(0), node.output()}))
    return std::nullopt;
  const auto rows = numbered_rows(node.is(op::Concat) ? *node.output() : *node.input(0));
  if (!rows) return std::nullopt;
  if (node.is(op::Transpose)) return as_transpose_of_rows(node, *rows);
  return node.is(op::Concat) ? as_roll(node, *rows) : as_gather_of_rows(node, *rows);
}

// The move whose result has the value's rows, and which only `later` reads.
std::optional<RowMove> move_before(const RowMove& later) {
  const Value* value = later.input;
  const auto is_later = [&](const Use& use) { return std::ranges::count(later.copies, use.user) > 0; };
  if (!std::ranges::all_of(value->uses(), is_later)) return std::nullopt;
  while (value->producer() != nullptr && value->producer()->has(kReshapes)) {
    value = value->producer()->input(0);
    if (!value->has_one_use()) return std::nullopt;
  }
  if (value->producer() == nullptr || &value->producer()->graph() != &later.copies.front()->graph() ||
      value->rank() < 1 || value->dim(-1) != later.input->dim(-1)) {
    return std::nullopt;
  }
  std::optional<RowMove> earlier = as_row_move(*value->producer());
  if (!earlier) return std::nullopt;
  const auto [fewer, more] = std::minmax({earlier->sources.size(), later.sources.size()});
  return more % fewer == 0 ? earlier : std::nullopt;
}

RowMove compose(RowMove first, const RowMove& second) {
  const auto source_of = [](const RowMove& move, int64_t row) {
    const auto count = std::ssize(move.sources);
    return row / count * count + move.sources[row % count];
  };
  Ints sources = iota(0, std::max(std::ssize(first.sources), std::ssize(second.sources)));
  for (int64_t& row : sources) row = source_of(first, source_of(second, row));
  first.sources = sources;
  first.copies.insert(first.copies.end(), second.copies.begin(), second.copies.end());
  return first;
}

// Rolls and Transposes of whole rows  =>  Reshape(Gather(Reshape(x), their order))
Outcome gather_rows(const Node& root, Patch& patch) {
  // The runtime copies each row by a call of its own.
  constexpr int64_t kShortestRow = 32;
  std::optional<RowMove> move = as_row_move(root);
  if (!move) return no_match();
  if (const auto earlier = move_before(*move)) move = compose(*earlier, *move);
  if (move->copies.size() < 2) return no_match();
  // ONNX Runtime's Gather copies only the first string of each row.
  if (root.output()->dtype() == DType::kString) return decline("it moves strings");
  const int64_t length = root.output()->dim(-1).constant().value_or(0);
  if (length < kShortestRow) return decline("its rows may be shorter than {}", kShortestRow);

  for (const Node* copy : move->copies) patch.consume(*copy);
  Value* rows = patch.add(op::Reshape, {move->input, patch.ints({-1, std::ssize(move->sources), length})});
  Value* order = patch.constant(Tensor::of_ints(DType::kI32, {std::ssize(move->sources)}, move->sources));
  Value* gathered = patch.add(op::Gather, {rows, order}, {{attr::kAxis, 1}});
  Value* result = add_reshape(patch, gathered, root.output()->shape());
  return result != nullptr ? patch.replace(root, result) : decline("its shape would have to be computed");
}

}  // namespace

Rules row_move_rules() {
  return {{"gather-rows",
           "rolls and Transposes that move whole rows are one Gather",
           {&op::Concat, &op::Transpose},
           gather_rows,
           RuleKind::kLowering,
           /*may_grow_file=*/true}};
}

}  // namespace cleave
